//! Listing a domain's flows, and noticing them come and go.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::interrupt::Interrupt;
use crate::store::directory::FileIdentity;
use crate::store::names;

/// A watch looks at the domain's modification time this often. That takes no inotify instance, of
/// which a user has few, and works on any mount.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// That time moves in ticks, so a change may hide behind one that is this fresh.
const TIMESTAMP_TICK: Duration = Duration::from_millis(20);
/// A change inside a flow's directory does not show in the domain's time at all.
const RESCAN_INTERVAL: Duration = Duration::from_secs(2);

/// With the birth time, since a disk can give a new file a deleted one's inode.
type FlowIdentity = (FileIdentity, Option<SystemTime>);

pub(crate) fn scan(domain: &Path) -> Result<BTreeMap<FlowId, FlowIdentity>> {
    let unreadable = |cause| Error::domain(domain, cause);
    let mut flows = BTreeMap::new();
    for entry in std::fs::read_dir(domain).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if let Some(id) = names::flow_id(&entry.file_name())
            && let Ok(data) = std::fs::metadata(entry.path().join(names::DATA))
        {
            flows.insert(id, (FileIdentity::of(&data), data.created().ok()));
        }
    }
    Ok(flows)
}

/// A change in a domain's set of flows. A flow that is replaced is removed and then added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowChange {
    /// The flow is there.
    Added(FlowId),
    /// The flow is no longer there.
    Removed(FlowId),
}

/// Reports a domain's flows, first those that are there and then each change, within about 20 ms.
/// A flow that lives for less than that may go unseen. Make one with [`Domain::watch`](crate::Domain::watch).
#[derive(Debug)]
#[must_use]
pub struct FlowWatch {
    domain: PathBuf,
    interrupt: Interrupt,
    known: BTreeMap<FlowId, FlowIdentity>,
    pending: VecDeque<FlowChange>,
    /// The domain's modification time at the last scan, if that can be trusted, and when the scan was.
    scanned: Option<(SystemTime, Instant)>,
}

impl FlowWatch {
    pub(crate) fn new(domain: PathBuf) -> Self {
        Self {
            domain,
            interrupt: Interrupt::new(),
            known: BTreeMap::new(),
            pending: VecDeque::new(),
            scanned: None,
        }
    }

    /// Lets `interrupt` end the watch's waits.
    pub fn interrupt(mut self, interrupt: Interrupt) -> Self {
        self.interrupt = interrupt;
        self
    }

    /// Waits up to `timeout` for the next change; `None` if there was none.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<FlowChange>> {
        let began = Instant::now();
        loop {
            if self.pending.is_empty() {
                self.look()?;
            }
            let left = timeout.saturating_sub(began.elapsed());
            if !self.pending.is_empty() || left.is_zero() {
                return Ok(self.pending.pop_front());
            }
            self.interrupt.sleep(left.min(LOOK_INTERVAL))?;
        }
    }

    fn look(&mut self) -> Result<()> {
        let modified = std::fs::metadata(&self.domain)
            .and_then(|metadata| metadata.modified())
            .map_err(|cause| Error::domain(&self.domain, cause))?;
        if self
            .scanned
            .is_some_and(|(seen, at)| seen == modified && at.elapsed() < RESCAN_INTERVAL)
        {
            return Ok(());
        }
        let settled = !modified.elapsed().is_ok_and(|age| age < TIMESTAMP_TICK);
        let found = scan(&self.domain)?;
        let removed = self
            .known
            .iter()
            .filter(|(id, was)| found.get(id) != Some(was));
        self.pending
            .extend(removed.map(|(&id, _)| FlowChange::Removed(id)));
        let added = found
            .iter()
            .filter(|(id, is)| self.known.get(id) != Some(is));
        self.pending
            .extend(added.map(|(&id, _)| FlowChange::Added(id)));
        self.known = found;
        self.scanned = settled.then(|| (modified, Instant::now()));
        Ok(())
    }
}
