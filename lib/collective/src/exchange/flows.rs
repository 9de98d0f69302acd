//! The flows under an exchange: those this rank writes, mirrors and reads.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use grainline::payload::Region;
use grainline::{FlowId, GrainReader, GrainWriter, Payload, ReaderOptions, Writer};

use super::config::Config;
use super::joined_mapping::JoinedMapping;
use super::memory::PrivateBuffer;
use crate::error::{Error, Result};
use crate::peers::Peers;
use crate::plan::{PHASES, Routes, Shares, Source};

#[derive(Default)]
pub(super) struct Flows {
    /// By phase.
    pub writers: [Option<Arc<GrainWriter>>; PHASES],
    /// The copies of other nodes' flows that this rank keeps for its node.
    pub replicas: Vec<(Source, Arc<Writer>)>,
    /// Each flow's slots, by [`Source::index`]. Empty if this rank never touches the flow.
    slots: Vec<Vec<Region>>,
    /// If the exchange goes through host memory, the real slots. `slots` are then private copies
    /// on the device.
    host_slots: Vec<Vec<Region>>,
    copies: Vec<PrivateBuffer>,
    readers: Vec<GrainReader>,
    /// By slot, from the first step that lends its shares. `None` if they cannot be mapped.
    mappings: OnceLock<Option<Vec<JoinedMapping>>>,
}

/// A flow has the same id on every node, and one that no other exchange ever has.
pub(super) fn flow_id(peers: &Peers, exchange: u64, source: Source) -> FlowId {
    let (group, flow) = (&peers.id, source.index());
    FlowId::from_name(&format!("grainline-collective/{group}/{exchange}/{flow}"))
}

/// Takes on clearing up the flows that neighbours will make, whether or not this rank takes part.
pub(super) fn watch_neighbours(peers: &Peers, exchange: u64, members: &[usize], routes: &Routes) {
    let neighbours = peers.topology.neighbours(peers.settings.rank);
    for source in Source::all(members.len()).filter(|&source| routes.get(source).exists()) {
        for &member in routes.get(source).receivers.iter().chain([&source.rank]) {
            let rank = members[member];
            if rank != peers.settings.rank && neighbours.contains(&rank) {
                (peers.local).watch_flow(rank, flow_id(peers, exchange, source));
            }
        }
    }
}

impl Flows {
    /// Makes the flows that this rank publishes on its node.
    pub fn create(peers: &Peers, config: &Config) -> Result<Self> {
        let ranks = config.members.len();
        let mut flows = Self {
            slots: vec![Vec::new(); ranks * PHASES],
            ..Self::default()
        };
        let payload = (config.flow_device()).map_or_else(Payload::host, Payload::from);
        let (routes, operation, number) = (&config.routes, config.spec.operation, config.number);
        let is_own = |&source: &Source| routes.publisher(source, config.me) == Some(config.me);
        for source in Source::all(ranks).filter(is_own) {
            let (id, rank) = (flow_id(peers, number, source), config.members[source.rank]);
            let role = format!("{operation} {number} rank {rank} phase {}", source.phase);
            let ring = (config.spec.depth, routes.get(source).capacity);
            let writer = (peers.settings).create_flow(id, &role, ring, payload.clone())?;
            if source.rank == config.me {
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
    pub fn open(&mut self, peers: &Peers, config: &Config) -> Result<()> {
        let options = ReaderOptions::new().record_reads(false);
        let ordinal = config.flow_device().map(|device| device.ordinal());
        let options = ordinal.into_iter().fold(options, ReaderOptions::device);
        let is_read = |source: &Source| config.routes.get(*source).consumers.contains(&config.me);
        for source in Source::all(config.members.len()).filter(is_read) {
            let (id, rank) = (
                flow_id(peers, config.number, source),
                config.members[source.rank],
            );
            let reader = (peers.settings.domain.reader_with(id, &options)?).into_grains()?;
            let slots = (0..reader.layout().slots).map(|slot| reader.payload_region(slot));
            let slots = slots.collect::<Result<Vec<_>, _>>()?;
            let fits = |slot: &Region| slot.len() >= config.routes.get(source).capacity;
            if slots.len() != config.spec.depth || !slots.iter().all(fits) {
                let detail = format!("its flow {id} has another size than was agreed");
                return Err(Error::Mismatch { rank, detail });
            }
            self.slots[source.index()] = slots;
            self.readers.push(reader);
        }
        if let Some(device) = config.callers_device {
            // Without this, copies to and from the device block. A failure has been logged.
            (self.writers.iter().flatten()).for_each(|flow| drop(flow.register_with(device)));
            (self.readers.iter()).for_each(|flow| drop(flow.register_with(device)));
        }
        if config.through_host {
            self.host_slots = self.slots.clone();
            for slot in self.slots.iter_mut().flatten() {
                let copy = PrivateBuffer::new(config.spec.device, slot.len())?;
                *slot = copy.region();
                self.copies.push(copy);
            }
        }
        Ok(())
    }

    /// A range of a slot in host memory and its copy on the device, if there are such copies.
    pub fn copied(&self, source: Source, slot: usize, range: Range<usize>) -> Option<[Region; 2]> {
        let host = self.host_slots.get(source.index())?.get(slot)?;
        let both = [host, &self.slots[source.index()][slot]];
        Some(both.map(|whole| whole.slice(range.start, range.len())))
    }

    /// The shares in one slot as a single region, if they are as far apart as in the largest step.
    pub fn joined(&self, routes: &Routes, shares: &Shares, slot: usize) -> Option<Region> {
        let first = *shares.sources.first()?;
        if shares.stride != routes.get(first).capacity {
            return None;
        }
        let mapping = |slot| {
            let tile = |&source| self.region(source, slot, 0, shares.stride);
            // SAFETY: only flows in host memory lend shares, and those are shared mappings.
            unsafe { JoinedMapping::new(&shares.sources.iter().map(tile).collect::<Vec<_>>()) }
        };
        let mappings = self.mappings.get_or_init(|| {
            (0..self.slots[first.index()].len())
                .map(mapping)
                .collect::<Result<_, _>>()
                .inspect_err(|error| tracing::debug!("shares are copied, not mapped: {error}"))
                .ok()
        });
        Some(mappings.as_ref()?[slot].region())
    }

    /// A range of one slot. An empty one needs no flow.
    pub fn region(&self, source: Source, slot: usize, offset: usize, len: usize) -> Region {
        match self.slots[source.index()].get(slot) {
            Some(slot) if len > 0 => slot.slice(offset, len),
            _ => super::memory::nothing(),
        }
    }
}
