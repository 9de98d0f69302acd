//! The replicas on disk: making, rejoining, finding and removing them.

use std::error::Error;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Definition, Domain, FlowId, Writer};
use rustix::fs::Access;
use rustix::process::{Resource, getrlimit};

use crate::catalog::{SourceFlow, identity, summarize};
use crate::replica_marker::{Marker, MarkerLock};
use crate::{PullOptions, Selection, SourceState};

const RELEASE_TIME: Duration = Duration::from_secs(2);
const MAX_HOPS: usize = 64;
/// Descriptors that replicas leave to the link, its successors and the API's clients.
const SPARE_DESCRIPTORS: u64 = 128;

/// A replica of which this puller is the writer.
pub(super) struct HeldReplica {
    pub writer: Arc<Writer>,
    marker: MarkerLock,
}

pub(super) struct Store {
    domain: Domain,
    identity: String,
    source: String,
    options: PullOptions,
}

impl Store {
    /// Refuses a domain that no replica could be made in.
    pub fn new(domain: Domain, source: String, options: PullOptions) -> crate::Result<Self> {
        let action = format!("cannot write replicas to {}", domain.path().display());
        rustix::fs::access(domain.path(), Access::WRITE_OK)
            .map_err(|errno| crate::Error::io(action)(errno.into()))?;
        Ok(Self {
            identity: identity(&domain),
            domain,
            source,
            options,
        })
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The writerless replicas that an earlier run left for the same job.
    pub fn left_behind(&self, selection: &Selection) -> grainline::Result<Vec<FlowId>> {
        let mut ids = self.domain.flows()?;
        ids.retain(|&id| {
            let Some(marker) = Marker::read(&self.domain, id) else {
                return false;
            };
            let selected = |found| selection.includes(&summarize(&found, SourceState::Writerless));
            selection.ids().contains(&id)
                || (marker.source == self.source && self.domain.definition(id).is_ok_and(selected))
        });
        Ok(ids)
    }

    /// Becomes the only writer of the replica of `flow`, rejoining it if it fits.
    pub fn open(&self, flow: &SourceFlow) -> Result<HeldReplica, Box<dyn Error>> {
        let definition = checked_definition(flow)?;
        let batches = [flow.commit_batch, flow.sync_batch];
        self.write(&definition, flow.intermittent, batches, &flow.via)
    }

    /// Becomes the only writer of a replica as it is stored. One on a device went with its puller.
    pub fn hold(&self, id: FlowId) -> Option<HeldReplica> {
        let status = self.domain.status(id).ok()?;
        let marker = Marker::read(&self.domain, id)?;
        let (definition, info) = (self.domain.definition(id).ok()?, &status.info);
        let wanted = self.options.writer_options(&definition);
        if (info.device_index.or(wanted.chosen_payload().device_index())).is_some() {
            return None;
        }
        let batches = [info.commit_batch, info.sync_batch];
        (self.write(&definition, status.intermittent, batches, &marker.via)).ok()
    }

    fn write(
        &self,
        definition: &Definition,
        intermittent: bool,
        [commit_batch, sync_batch]: [u32; 2],
        via: &[String],
    ) -> Result<HeldReplica, Box<dyn Error>> {
        self.check_descriptors()?;
        let options = self.options.writer_options(definition).replica();
        let mut options = options.intermittent(intermittent);
        // The reference lets a source keep hints that no new flow could be given.
        if commit_batch > 0 && sync_batch > 0 && sync_batch.is_multiple_of(commit_batch) {
            options = options.commit_batch(commit_batch).sync_batch(sync_batch);
        }
        let writer = self.domain.writer(definition, &options)?;
        let marked = MarkerLock::take(&self.domain, writer.id())
            .and_then(|marker| marker.write(&self.source, via).map(|()| marker));
        match marked {
            Ok(marker) => Ok(HeldReplica {
                writer: writer.into(),
                marker,
            }),
            Err(cause) => {
                writer.set_keep_on_release(!writer.created());
                Err(format!("cannot mark it as a replica: {cause}").into())
            }
        }
    }

    /// Gives a replica its source's new label, tags and hops. Fails if the media's meaning differs.
    pub fn update(&self, held: &HeldReplica, flow: &SourceFlow) -> Result<(), Box<dyn Error>> {
        let definition = checked_definition(flow)?;
        let stored = self.domain.definition(definition.id())?;
        if let Some(difference) = stored.difference(&definition) {
            return Err(difference.into());
        }
        held.writer.set_definition(&definition)?;
        Ok(held.marker.write(&self.source, &flow.via)?)
    }

    fn check_descriptors(&self) -> Result<(), Box<dyn Error>> {
        // The system hands out the lowest number that is free, so the highest stay spare.
        let lowest_free = std::fs::File::open(self.domain.path())?.as_raw_fd() as u64;
        match getrlimit(Resource::Nofile).current {
            Some(limit) if lowest_free + SPARE_DESCRIPTORS.min(limit / 4) > limit => Err(format!(
                "the limit of {limit} open files is reached; raise it with \
                 `ulimit -n` or LimitNOFILE"
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// Drops a writer and waits for its lock to go: a link lets go of its share, and of its loans,
    /// on its own thread, a moment after the transfer is dropped.
    pub fn release(&self, HeldReplica { writer, marker }: HeldReplica) {
        let (id, replaced, start) = (writer.id(), writer.is_gone(), Instant::now());
        drop(writer);
        while !replaced
            && self.domain.is_active(id).unwrap_or(false)
            && start.elapsed() < RELEASE_TIME
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        drop(marker);
    }

    /// Removes a replica, unless someone else has begun to write it.
    pub fn remove(&self, id: FlowId) -> grainline::Result<bool> {
        match Marker::read(&self.domain, id) {
            Some(_) => self.domain.collect_flow(id),
            None => Ok(false),
        }
    }
}

fn checked_definition(flow: &SourceFlow) -> Result<Definition, Box<dyn Error>> {
    let definition = Definition::parse(&flow.definition)?;
    if definition.id() != flow.summary.id {
        return Err(format!("the source's definition has the id {}", definition.id()).into());
    }
    if flow.via.len() > MAX_HOPS {
        return Err(format!("it has been replicated more than {MAX_HOPS} times").into());
    }
    Ok(definition)
}
