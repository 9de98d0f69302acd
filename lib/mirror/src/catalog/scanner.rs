//! Keeps a catalog current as flows and their writers come and go.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{
    Definition, Domain, FlowChange, FlowId, FlowState, FlowWatch, Reader, ReaderOptions,
};
use grainline_session::ThrottledLog;

use super::{Catalog, SourceFlow, identity, quiet_after, summarize};
use crate::SourceState;
use crate::replica_marker::Marker;
use crate::status::printable;

/// How often [`Scanner::poll`] is to be called. A new flow, or a writer's return, is seen so soon.
pub(crate) const SCAN_INTERVAL: Duration = Duration::from_millis(50);
/// How often the head of a flow that has a writer is read. Each is a page that has left the cache.
const HEAD_INTERVAL: Duration = Duration::from_millis(250);
/// How often a flow's files are checked: for damage, an edit, and the lock of a quiet writer.
const FILES_INTERVAL: Duration = Duration::from_secs(2);
/// How often a flow that cannot be read is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// Follows a domain and keeps its catalog.
pub(crate) struct Scanner {
    domain: Domain,
    identity: String,
    watch: FlowWatch,
    catalog: Catalog,
    flows: BTreeMap<FlowId, ScannedFlow>,
    /// Flows that could not be read, and when that was last tried.
    unreadable: BTreeMap<FlowId, Instant>,
    heads_due_at: Instant,
    changed: bool,
    log: ThrottledLog,
}

/// A listed flow, and what tells whether it has changed.
struct ScannedFlow {
    listed: Arc<SourceFlow>,
    /// As `listed` says, whose memory a poll should not have to touch.
    is_writerless: bool,
    reader: Arc<Reader>,
    definition: Definition,
    /// The head as well as the time, because stock MXL's audio writer moves only the head.
    last_commit: (Option<u64>, u64),
    moved_at: Instant,
    files_checked_at: Instant,
}

impl ScannedFlow {
    fn open(domain: &Domain, id: FlowId, identity: &str) -> grainline::Result<Self> {
        let reader = Arc::new(domain.reader_with(id, &ReaderOptions::new().fetch(false))?);
        let (definition, status) = (reader.definition()?, domain.status(id)?);
        let state = match status.state {
            FlowState::Live => SourceState::Live,
            FlowState::Writerless => SourceState::Writerless,
            _ => SourceState::Stalled,
        };
        let data = std::fs::metadata(domain.flow_path(id).join("data"));
        let data = data.map(|data| (data.ino(), data.created().ok())).ok();
        let generation = FlowId::from_name(&format!("{data:?}")).to_bytes();
        let now = Instant::now();
        Ok(Self {
            listed: Arc::new(SourceFlow {
                summary: summarize(&definition, state),
                generation: u128::from_le_bytes(generation) as u64,
                definition: definition.json().into(),
                commit_batch: status.info.commit_batch,
                sync_batch: status.info.sync_batch,
                head: status.runtime.head,
                intermittent: status.intermittent,
                via: hops(domain, id, state, identity),
                mapped: Arc::downgrade(&reader),
            }),
            last_commit: (status.runtime.head, status.runtime.last_write),
            is_writerless: state == SourceState::Writerless,
            reader,
            definition,
            moved_at: now,
            files_checked_at: now,
        })
    }

    /// Brings `listed` up to date, and says whether it changed. `None` if the flow is gone or cut.
    fn update(&mut self, domain: &Domain, identity: &str, now: Instant) -> Option<bool> {
        let (id, was) = (self.reader.id(), self.listed.summary.state);
        let files_are_due = now - self.files_checked_at >= FILES_INTERVAL;
        let state = self.state(domain, files_are_due, now);
        if state == was && !files_are_due {
            return Some(false);
        }
        (self.files_checked_at, self.is_writerless) = (now, state == SourceState::Writerless);
        if self.reader.is_gone() {
            return None;
        }
        let edited = domain.edited_definition(&self.definition);
        let edited = edited.filter(|definition| definition.id() == id);
        let via = hops(domain, id, state, identity);
        let has_changed = state != was || edited.is_some() || via != self.listed.via;
        if let Some(definition) = edited {
            self.definition = definition;
        }
        if has_changed {
            self.listed = Arc::new(SourceFlow {
                summary: summarize(&self.definition, state),
                definition: self.definition.json().into(),
                head: self.last_commit.0,
                via,
                ..SourceFlow::clone(&self.listed)
            });
        }
        Some(has_changed)
    }

    fn state(&mut self, domain: &Domain, files_are_due: bool, now: Instant) -> SourceState {
        let (runtime, was) = (self.reader.runtime(), self.listed.summary.state);
        let last_commit = (runtime.head, runtime.last_write);
        if std::mem::replace(&mut self.last_commit, last_commit) != last_commit {
            self.moved_at = now;
            return SourceState::Live;
        }
        let tests_lock = match was {
            // Testing the lock of a writerless flow takes it for a moment, which would make a
            // stock writer fail to join. A writer that joins shows by its first commit.
            SourceState::Writerless => false,
            SourceState::Live if !self.listed.intermittent => {
                now - self.moved_at >= quiet_after(self.reader.info().rate)
            }
            _ => files_are_due,
        };
        match tests_lock.then(|| domain.is_active(self.reader.id())) {
            Some(Ok(true)) if !self.listed.intermittent => SourceState::Stalled,
            Some(Ok(false)) => SourceState::Writerless,
            // An error, such as a lack of descriptors, says nothing of the writer.
            _ => was,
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
            flows: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            heads_due_at: Instant::now(),
            changed: false,
            log: ThrottledLog::with_burst(10),
        };
        scanner.poll()?;
        Ok(scanner)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Says whether the catalog has changed. It may have if the directory cannot be read, too.
    pub fn poll(&mut self) -> grainline::Result<bool> {
        let (listed, now) = (self.read_directory(), Instant::now());
        let retries = (self.unreadable.iter()).filter(|(_, tried)| now - **tried >= RETRY);
        let mut to_open: Vec<_> = retries.map(|(id, _)| *id).collect();
        let all_are_due = now >= self.heads_due_at;
        if all_are_due {
            self.heads_due_at = now + HEAD_INTERVAL;
        }
        for (id, flow) in &mut self.flows {
            if !all_are_due && !flow.is_writerless {
                continue;
            }
            match flow.update(&self.domain, &self.identity, now) {
                Some(false) => {}
                Some(true) if self.catalog.insert(flow.listed.clone()).is_ok() => {
                    self.changed = true;
                }
                _ => to_open.push(*id),
            }
        }
        to_open.into_iter().for_each(|id| self.open(id));
        listed.map(|()| std::mem::take(&mut self.changed))
    }

    fn read_directory(&mut self) -> grainline::Result<()> {
        while let Some(change) = self.watch.next(Duration::ZERO)? {
            match change {
                FlowChange::Added(id) => self.open(id),
                FlowChange::Removed(id) => self.forget(id),
            }
        }
        Ok(())
    }

    fn forget(&mut self, id: FlowId) {
        self.flows.remove(&id);
        self.unreadable.remove(&id);
        self.changed |= self.catalog.remove(id);
    }

    fn open(&mut self, id: FlowId) {
        let is_news = !self.unreadable.contains_key(&id);
        self.forget(id);
        let (cause, fate) = match ScannedFlow::open(&self.domain, id, &self.identity) {
            Ok(flow) if flow.definition.id() != id => {
                let cause = format!("its definition has the id {}", flow.definition.id());
                (cause, "left out")
            }
            Ok(flow) => match self.catalog.insert(flow.listed.clone()) {
                Ok(()) => {
                    self.changed = true;
                    return drop(self.flows.insert(id, flow));
                }
                Err(cause) => (cause, "left out"),
            },
            Err(_) if !self.domain.flow_path(id).exists() => return,
            Err(cause @ grainline::Error::Damaged { .. }) if self.list_as_damaged(id) => {
                (cause.to_string(), "damaged")
            }
            Err(cause) => (cause.to_string(), "left out"),
        };
        self.unreadable.insert(id, Instant::now());
        if is_news {
            (self.log).warn(format!("flow {id} is {fate}: {}", printable(&cause)));
        }
    }

    /// Without its definition, nothing says who has selected a flow.
    fn list_as_damaged(&mut self, id: FlowId) -> bool {
        let Some(definition) = self.domain.definition(id).ok().filter(|d| d.id() == id) else {
            return false;
        };
        let flow = SourceFlow {
            via: hops(&self.domain, id, SourceState::Damaged, &self.identity),
            ..SourceFlow::damaged(&definition)
        };
        self.changed = true;
        self.catalog.insert(Arc::new(flow)).is_ok()
    }
}

/// The domains that a flow's media has been through. A marker that no puller holds says nothing of
/// a flow that has a writer.
fn hops(domain: &Domain, id: FlowId, state: SourceState, identity: &str) -> Vec<String> {
    let has_writer = || state != SourceState::Writerless && domain.is_active(id).unwrap_or(false);
    let marker = Marker::read(domain, id).filter(|marker| marker.is_locked || !has_writer());
    let mut via = marker.map(|marker| marker.via).unwrap_or_default();
    via.push(identity.into());
    via
}
