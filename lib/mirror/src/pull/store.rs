//! The replicas on disk: making, rejoining, finding and removing them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::payload::Backend;
use grainline::{Definition, Domain, FlowId, Payload, Writer, WriterOptions};
use rustix::fs::Access;

use crate::catalog::{SourceFlow, identity, summarize};
use crate::marker::Marker;
use crate::{Error, Selection, SourceState};

/// Keys of a definition that change what the same bytes mean.
const MEANING: [&str; 2] = ["colorspace", "transfer_characteristic"];
const RELEASE_TIME: Duration = Duration::from_secs(2);
const MAX_HOPS: usize = 64;

pub(super) struct Store {
    domain: Domain,
    identity: String,
    source: String,
    payload: Payload,
}

impl Store {
    /// Refuses a domain or a payload that no replica could be made with.
    pub fn new(domain: Domain, source: String, payload: Payload) -> crate::Result<Self> {
        rustix::fs::access(domain.path(), Access::WRITE_OK).map_err(|errno| {
            Error::io(format!(
                "cannot write replicas to {}",
                domain.path().display()
            ))(errno.into())
        })?;
        if let Some(ordinal) = payload.device_index() {
            Backend::load(&payload.to_string())
                .and_then(|backend| backend.device(ordinal))
                .map_err(grainline::Error::from)?;
        }
        Ok(Self {
            identity: identity(&domain),
            domain,
            source,
            payload,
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
    pub fn open(&self, flow: &SourceFlow) -> Result<Writer, Box<dyn std::error::Error>> {
        let id = flow.summary.id;
        let definition = Definition::parse(&flow.definition)?;
        if definition.id() != id {
            return Err(format!("the source's definition has the id {}", definition.id()).into());
        }
        if flow.via.len() > MAX_HOPS {
            return Err(format!("it has been replicated more than {MAX_HOPS} times").into());
        }
        if self
            .domain
            .definition(id)
            .is_ok_and(|old| !same_meaning(&old, &definition))
        {
            self.domain.collect_flow(id)?;
        }
        // Only grains can live on a device, so that one --payload serves a mixed domain.
        let payload = match definition.media() {
            grainline::Media::Audio { .. } => Payload::host(),
            _ => self.payload.clone(),
        };
        let mut options = WriterOptions::new()
            .replica()
            .exclusive(true)
            .keep_on_release(payload.device_index().is_none())
            .payload(payload);
        // The reference lets a source keep hints that no new flow could be given.
        if flow.commit_batch > 0
            && flow.sync_batch > 0
            && flow.sync_batch.is_multiple_of(flow.commit_batch)
        {
            options = options
                .commit_batch(flow.commit_batch)
                .sync_batch(flow.sync_batch);
        }
        let writer = self.domain.writer(&definition, &options)?;
        if let Err(cause) =
            Marker::new(self.source.clone(), flow.via.clone()).write(&self.domain, id)
        {
            writer.set_keep_on_release(!writer.created());
            return Err(format!("cannot mark it as a replica: {cause}").into());
        }
        Ok(writer)
    }

    /// Drops a writer and waits for its lock to go: a link lets go of its share, and of its loans,
    /// on its own thread, a moment after the transfer is dropped.
    pub fn release(&self, writer: Arc<Writer>) {
        let (id, replaced, start) = (writer.id(), writer.is_gone(), Instant::now());
        drop(writer);
        while !replaced
            && self.domain.is_active(id).unwrap_or(false)
            && start.elapsed() < RELEASE_TIME
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Removes a replica, unless someone else has begun to write it.
    pub fn remove(&self, id: FlowId) -> grainline::Result<bool> {
        match Marker::read(&self.domain, id) {
            Some(_) => self.domain.collect_flow(id),
            None => Ok(false),
        }
    }
}

/// Whether readers of a replica defined as `old` may go on reading media defined as `new`.
fn same_meaning(old: &Definition, new: &Definition) -> bool {
    let keys = |definition: &Definition| {
        let text = definition.json().trim_start_matches('\u{feff}');
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        MEANING.map(|key| json[key].clone())
    };
    old.media() == new.media() && old.rate() == new.rate() && keys(old) == keys(new)
}
