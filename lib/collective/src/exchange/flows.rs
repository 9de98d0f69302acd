//! The flows under an exchange: those this rank writes, mirrors and reads.

use std::sync::{Arc, OnceLock};

use grainline::payload::Region;
use grainline::{FlowId, GrainReader, GrainWriter, Payload, ReaderOptions, Writer, WriterOptions};

use super::mosaic::Mosaic;
use super::terms::Terms;
use crate::error::{Error, Result};
use crate::peers::{Peers, define};
use crate::plan::{PHASES, Routes, Shares, Source};

pub(super) struct Flows {
    /// By phase.
    pub writers: [Option<Arc<GrainWriter>>; PHASES],
    /// The copies of other nodes' flows that this rank keeps for its node.
    pub replicas: Vec<(Source, Arc<Writer>)>,
    /// Each flow's slots, by [`Source::index`]. Empty if this rank never touches the flow.
    slots: Vec<Vec<Region>>,
    readers: Vec<GrainReader>,
    /// By slot, from the first step that lends its shares. `None` if they cannot be mapped.
    mosaics: OnceLock<Option<Vec<Mosaic>>>,
}

/// A flow has the same id on every node, and one that no other exchange ever has.
pub(super) fn flow_id(peers: &Peers, exchange: u64, source: Source) -> FlowId {
    FlowId::from_name(&format!(
        "grainline-collective/{}/{exchange}/{}",
        peers.session,
        source.index()
    ))
}

/// Takes on clearing up the flows that neighbours will make, whether or not this rank takes part.
pub(super) fn inherit(peers: &Peers, exchange: u64, members: &[usize], routes: &Routes) {
    let neighbours = peers.topology.neighbours(peers.rank());
    for source in Source::all(members.len()).filter(|&source| routes.get(source).exists()) {
        let publishers = [source.rank]
            .into_iter()
            .chain(routes.get(source).keepers.iter().copied());
        let ranks = publishers
            .map(|member| members[member])
            .filter(|rank| *rank != peers.rank() && neighbours.contains(rank));
        peers
            .node
            .inherit(ranks.map(|rank| (rank, flow_id(peers, exchange, source))));
    }
}

impl Flows {
    /// Makes the flows that this rank publishes on its node.
    pub fn create(peers: &Peers, terms: &Terms) -> Result<Self> {
        let ranks = terms.members.len();
        let mut flows = Self {
            writers: Default::default(),
            replicas: Vec::new(),
            slots: vec![Vec::new(); ranks * PHASES],
            readers: Vec::new(),
            mosaics: OnceLock::new(),
        };
        let payload = terms.spec.device.map_or_else(Payload::host, Payload::from);
        let options = WriterOptions::new()
            .slots(terms.spec.depth as u32)
            .exclusive(true)
            .payload(payload);
        for source in Source::all(ranks)
            .filter(|&source| terms.routes.publisher(source, terms.me) == Some(terms.me))
        {
            let id = flow_id(peers, terms.number, source);
            let (operation, rank) = (terms.spec.operation, terms.members[source.rank]);
            let role = format!(
                "{operation} {} rank {rank} phase {}",
                terms.number, source.phase
            );
            let definition = define(
                &peers.settings.identity,
                id,
                &role,
                terms.routes.get(source).capacity,
            )?;
            let writer = peers.node.domain.writer(&definition, &options)?;
            if source.rank == terms.me {
                let writer = writer.into_grains()?;
                flows.slots[source.index()] = (0..writer.layout().slots)
                    .map(|slot| writer.payload_region(slot))
                    .collect::<Result<_, _>>()?;
                flows.writers[source.phase] = Some(Arc::new(writer));
            } else {
                flows.replicas.push((source, Arc::new(writer)));
            }
        }
        Ok(flows)
    }

    /// Keeps the flows in the domain for as long as the result lives.
    pub fn hold(&self) -> impl Sized + use<> {
        (self.writers.clone(), self.replicas.clone())
    }

    /// Maps every flow that this rank reads, so that no step has to, and so that their memory
    /// outlives their writers.
    pub fn open(&mut self, peers: &Peers, terms: &Terms) -> Result<()> {
        let options = ReaderOptions::new().record_reads(false);
        let options = terms
            .spec
            .device
            .map(|device| device.ordinal())
            .into_iter()
            .fold(options, ReaderOptions::device);
        let is_read = |source: &Source| terms.routes.get(*source).consumers.contains(&terms.me);
        for source in Source::all(terms.members.len()).filter(is_read) {
            let reader = peers
                .node
                .domain
                .reader_with(flow_id(peers, terms.number, source), &options)?
                .into_grains()?;
            let slots = (0..reader.layout().slots)
                .map(|slot| reader.payload_region(slot))
                .collect::<Result<Vec<_>, _>>()?;
            let fits = |slot: &Region| slot.len() >= terms.routes.get(source).capacity;
            if slots.len() != terms.spec.depth || !slots.iter().all(fits) {
                let detail = format!("its flow {} has another size than was agreed", reader.id());
                return Err(Error::Mismatch {
                    rank: terms.members[source.rank],
                    detail,
                });
            }
            self.slots[source.index()] = slots;
            self.readers.push(reader);
        }
        Ok(())
    }

    /// The shares in one slot as a single region, if they are as far apart as in the largest step.
    pub fn joined(&self, routes: &Routes, shares: &Shares, slot: usize) -> Option<Region> {
        let first = *shares.sources.first()?;
        if shares.stride != routes.get(first).capacity {
            return None;
        }
        let mosaic = |slot| {
            let tile = |&source| self.region(source, slot, 0, shares.stride);
            // SAFETY: only flows in host memory lend shares, and those are shared mappings.
            unsafe { Mosaic::new(&shares.sources.iter().map(tile).collect::<Vec<_>>()) }
        };
        let mosaics = self.mosaics.get_or_init(|| {
            (0..self.slots[first.index()].len())
                .map(mosaic)
                .collect::<Result<_, _>>()
                .inspect_err(|error| tracing::debug!("shares are copied, not mapped: {error}"))
                .ok()
        });
        Some(mosaics.as_ref()?[slot].region())
    }

    /// A range of one slot. An empty one needs no flow.
    pub fn region(&self, source: Source, slot: usize, offset: usize, len: usize) -> Region {
        match self.slots[source.index()].get(slot) {
            Some(slot) if len > 0 => slot.slice(offset, len),
            _ => super::memory::nothing(),
        }
    }
}
