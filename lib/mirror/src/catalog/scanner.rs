//! Keeping a catalog current as flows and their writers come and go.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Domain, FlowChange, FlowId, FlowWatch, Reader};

use super::{Catalog, SourceFlow, identity, quiet_after, summarize};
use crate::SourceState;
use crate::marker::Marker;
use crate::rate::Log;

/// How often the directory and the flows' mapped headers are looked at.
const LOOK: Duration = Duration::from_millis(50);
/// Only a writerless flow's return is urgent. While there is none, headers are read at every so
/// many looks, since each is a page of its own that has left the cache.
const LOOKS_PER_ROUND: u32 = 5;
/// A flow's lock is tested when it falls quiet, and this often while it stays so.
const PROBE: Duration = Duration::from_secs(3);
/// How often an unreadable flow is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// Follows a domain and keeps its catalog.
pub(crate) struct Scanner {
    domain: Domain,
    identity: String,
    watch: FlowWatch,
    catalog: Catalog,
    pulses: BTreeMap<FlowId, Pulse>,
    /// Flows that could not be listed, and when that was last tried.
    unreadable: BTreeMap<FlowId, Instant>,
    changed: bool,
    looks: u32,
    any_writerless: bool,
    log: Log,
}

/// What tells whether a flow is being written.
struct Pulse {
    reader: Arc<Reader>,
    /// The head as well as the time, because the reference's audio writer moves only the head.
    seen: (Option<u64>, u64),
    moved_at: Instant,
    probed_at: Option<Instant>,
    routed_at: Instant,
}

impl Pulse {
    fn sample(reader: &Reader) -> (Option<u64>, u64) {
        let runtime = reader.runtime();
        (runtime.head, runtime.last_write)
    }

    fn state(&mut self, domain: &Domain, was: SourceState, now: Instant) -> SourceState {
        let sample = Self::sample(&self.reader);
        if std::mem::replace(&mut self.seen, sample) != sample {
            (self.moved_at, self.probed_at) = (now, None);
            return SourceState::Live;
        }
        let recent = now - self.moved_at < quiet_after(self.reader.info().rate);
        // Testing the lock of a writerless flow takes it for a moment, which would make a
        // reference writer fail to join. A writer that joins shows by its first commit.
        if was == SourceState::Writerless
            || (was == SourceState::Live && recent)
            || self.probed_at.is_some_and(|at| now - at < PROBE)
        {
            return was;
        }
        self.probed_at = Some(now);
        match domain.is_active(self.reader.id()) {
            Ok(true) => SourceState::Stalled,
            Ok(false) | Err(_) => SourceState::Writerless,
        }
    }
}

impl Scanner {
    /// Lists what is there now.
    pub fn new(domain: Domain) -> grainline::Result<Self> {
        let mut scanner = Self {
            identity: identity(&domain),
            watch: domain.watch(),
            domain,
            catalog: Catalog::default(),
            pulses: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            changed: false,
            looks: 0,
            any_writerless: true,
            log: Log::with_burst(10),
        };
        scanner.take_changes()?;
        Ok(scanner)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Waits a moment, and says whether the catalog has changed. It may have if the directory
    /// cannot be read, too.
    pub fn poll(&mut self) -> grainline::Result<bool> {
        std::thread::sleep(LOOK);
        let listed = self.take_changes();
        let now = Instant::now();
        let due = self
            .unreadable
            .iter()
            .filter(|(_, tried)| now - **tried >= RETRY);
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.add(id);
        }
        self.looks = (self.looks + 1) % LOOKS_PER_ROUND;
        if self.looks == 0 || self.any_writerless {
            self.take_pulses(now);
        }
        listed.map(|()| std::mem::take(&mut self.changed))
    }

    fn take_pulses(&mut self, now: Instant) {
        self.any_writerless = false;
        let mut news = Vec::new();
        for (pulse, flow) in self.pulses.values_mut().zip(self.catalog.values()) {
            let state = pulse.state(&self.domain, flow.summary.state, now);
            self.any_writerless |= state == SourceState::Writerless;
            // A puller marks its replica after creating it, but before the first commit. A producer
            // can take a replica over too quickly for its state to change.
            if state == flow.summary.state && (flow.via.len() == 1 || now - pulse.routed_at < PROBE)
            {
                continue;
            }
            pulse.routed_at = now;
            let via = route(&self.domain, flow.summary.id, &self.identity);
            if state != flow.summary.state || via != flow.via {
                let mut changed = SourceFlow::clone(flow);
                (changed.summary.state, changed.via) = (state, via);
                news.push(changed);
            }
        }
        for flow in news {
            let id = flow.summary.id;
            self.changed = true;
            if let Err(cause) = self.catalog.insert(Arc::new(flow)) {
                self.remove(id);
                self.leave_out(id, &cause);
            }
        }
    }

    fn take_changes(&mut self) -> grainline::Result<()> {
        while let Some(change) = self.watch.next(Duration::ZERO)? {
            match change {
                FlowChange::Added(id) => self.add(id),
                FlowChange::Removed(id) => {
                    self.unreadable.remove(&id);
                    self.remove(id);
                }
            }
        }
        Ok(())
    }

    fn remove(&mut self, id: FlowId) {
        self.pulses.remove(&id);
        self.changed |= self.catalog.remove(id);
    }

    fn add(&mut self, id: FlowId) {
        self.remove(id);
        let listed = self.describe(id).and_then(|(flow, pulse)| {
            self.catalog.insert(Arc::new(flow))?;
            Ok(pulse)
        });
        match listed {
            Ok(pulse) => {
                self.unreadable.remove(&id);
                self.pulses.insert(id, pulse);
                self.changed = true;
            }
            Err(cause) => self.leave_out(id, &cause.to_string()),
        }
    }

    fn leave_out(&mut self, id: FlowId, cause: &str) {
        let first = self.unreadable.insert(id, Instant::now()).is_none();
        if first && self.domain.flow_path(id).exists() {
            self.log.warn(format!("flow {id} is left out: {cause}"));
        }
    }

    fn describe(&self, id: FlowId) -> Result<(SourceFlow, Pulse), Box<dyn std::error::Error>> {
        let reader = Arc::new(self.domain.reader(id)?);
        let definition = reader.definition()?;
        if definition.id() != id {
            return Err(format!("its definition has the id {}", definition.id()).into());
        }
        let file = std::fs::metadata(self.domain.flow_path(id).join("flow_def.json"))?;
        let seen = Pulse::sample(&reader);
        let age = Duration::from_nanos(grainline::time::now().saturating_sub(seen.1));
        let state = if !self.domain.is_active(id)? {
            SourceState::Writerless
        } else if seen.0.is_some() && age < quiet_after(reader.info().rate) {
            SourceState::Live
        } else {
            SourceState::Stalled
        };
        let flow = SourceFlow {
            summary: summarize(&definition, state),
            generation: file.ino().rotate_left(32) ^ file.mtime_nsec() as u64,
            definition: definition.json().into(),
            commit_batch: reader.info().commit_batch,
            sync_batch: reader.info().sync_batch,
            via: route(&self.domain, id, &self.identity),
            mapped: Arc::downgrade(&reader),
        };
        let now = Instant::now();
        Ok((
            flow,
            Pulse {
                reader,
                seen,
                moved_at: now,
                routed_at: now,
                probed_at: (state != SourceState::Live).then_some(now),
            },
        ))
    }
}

fn route(domain: &Domain, id: FlowId, identity: &str) -> Vec<String> {
    let mut via = Marker::read(domain, id)
        .map(|marker| marker.via)
        .unwrap_or_default();
    via.push(identity.into());
    via
}
