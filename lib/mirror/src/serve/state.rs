//! What a server's sessions share: the domain, its catalog, and the record of each link.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use grainline::Domain;
use grainline_fabric::LinkOptions;
use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::rate::Log;
use crate::sync::lock;
use crate::{LinkState, LinkStatus, Status, TransferState};

/// How long a broken link stays listed, so that its counts go on if the puller returns.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 1024;

pub(super) struct State {
    pub domain: Domain,
    pub link: LinkOptions,
    pub catalog: watch::Receiver<Catalog>,
    pub log: Arc<Log>,
    entries: Mutex<BTreeMap<String, Arc<Mutex<Entry>>>>,
}

#[derive(Default)]
struct Entry {
    status: LinkStatus,
    /// The newest session of this puller. An older one may linger, and must not report.
    session: u64,
    was_up: bool,
    broken_at: Option<Instant>,
}

impl State {
    pub fn new(domain: Domain, link: LinkOptions, catalog: watch::Receiver<Catalog>) -> Self {
        Self {
            domain,
            link,
            catalog,
            log: Arc::new(Log::with_burst(30)),
            entries: Mutex::default(),
        }
    }

    /// Takes over the record of `peer` for a new session.
    pub fn claim(&self, peer: String) -> Record {
        let mut entries = lock(&self.entries);
        forget_old(&mut entries);
        let shared = entries.entry(peer.clone()).or_default().clone();
        let mut entry = lock(&shared);
        entry.session += 1;
        entry.broken_at = None;
        entry.status.peer = peer;
        entry.status.state = LinkState::Connecting;
        Record {
            entry: shared.clone(),
            session: entry.session,
            log: self.log.clone(),
        }
    }

    pub fn status(&self) -> Status {
        let mut entries = lock(&self.entries);
        forget_old(&mut entries);
        Status {
            links: entries
                .values()
                .map(|entry| lock(entry).status.clone())
                .collect(),
        }
    }
}

fn forget_old(entries: &mut BTreeMap<String, Arc<Mutex<Entry>>>) {
    let keep = if entries.len() < MAX_REMEMBERED {
        REMEMBERED_FOR
    } else {
        Duration::ZERO
    };
    entries.retain(|_, entry| lock(entry).broken_at.is_none_or(|at| at.elapsed() < keep));
}

/// One session's right to report on its link.
#[derive(Clone)]
pub(super) struct Record {
    entry: Arc<Mutex<Entry>>,
    session: u64,
    log: Arc<Log>,
}

impl Record {
    pub fn status(&self) -> LinkStatus {
        lock(&self.entry).status.clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut LinkStatus)) {
        self.if_current(|entry| change(&mut entry.status));
    }

    pub fn up(&self, provider: String, lanes: usize) {
        self.if_current(|entry| {
            let link = &mut entry.status;
            self.log.info(format!(
                "link to {} is up: {provider}, {lanes} lane(s)",
                link.peer
            ));
            link.reconnects += u64::from(std::mem::replace(&mut entry.was_up, true));
            (link.state, link.reason) = (LinkState::Up, None);
            (link.provider, link.lanes) = (Some(provider), lanes);
        });
    }

    /// Only the first reason counts: later ones are its consequences.
    pub fn broken(&self, reason: &str) {
        self.if_current(|entry| {
            entry.broken_at = Some(Instant::now());
            let link = &mut entry.status;
            let reason = crate::text::printable(reason);
            if link.reason.as_ref() != Some(&reason) {
                self.log
                    .warn(format!("link to {} is down: {reason}", link.peer));
            }
            (link.state, link.reason) = (LinkState::Broken, Some(reason));
            link.flows
                .iter_mut()
                .for_each(|flow| flow.state = TransferState::Broken);
        });
    }

    fn if_current(&self, change: impl FnOnce(&mut Entry)) {
        let mut entry = lock(&self.entry);
        if entry.session == self.session && entry.broken_at.is_none() {
            change(&mut entry);
        }
    }
}
