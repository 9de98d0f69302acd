//! The reports of a server's links, each kept a while after it breaks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use grainline_session::ThrottledLog;
use parking_lot::Mutex;

use crate::Status;
use crate::link_report::LinkReport;

/// How long a broken link stays listed, so that its counts go on if the puller returns.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 1024;

type Reports = BTreeMap<String, Arc<Mutex<LinkReport>>>;

pub(crate) struct Links {
    by_peer: Mutex<Reports>,
    log: Arc<ThrottledLog>,
}

impl Links {
    pub fn new() -> Self {
        Self {
            by_peer: Mutex::default(),
            log: Arc::new(ThrottledLog::with_burst(30)),
        }
    }

    /// The report for a new session, in place of any earlier one of `peer`.
    pub fn add(&self, peer: String) -> Arc<Mutex<LinkReport>> {
        let mut by_peer = self.by_peer.lock();
        forget_old(&mut by_peer);
        let report = Arc::new(Mutex::new(match by_peer.get(&peer) {
            Some(earlier) => earlier.lock().successor(),
            None => LinkReport::new(peer.clone(), Some(self.log.clone())),
        }));
        by_peer.insert(peer, report.clone());
        report
    }

    pub fn status(&self) -> Status {
        let mut by_peer = self.by_peer.lock();
        forget_old(&mut by_peer);
        let links = by_peer.values().map(|link| link.lock().status.clone());
        Status {
            links: links.collect(),
        }
    }

    pub fn any_is_stuck(&self) -> bool {
        (self.by_peer.lock().values()).any(|link| link.lock().is_stuck())
    }
}

fn forget_old(reports: &mut Reports) {
    let keep = match reports.len() {
        ..MAX_REMEMBERED => REMEMBERED_FOR,
        _ => Duration::ZERO,
    };
    reports.retain(|_, link| link.lock().broken_at.is_none_or(|at| at.elapsed() < keep));
}
