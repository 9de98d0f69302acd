//! A running puller, and what its API shows.

use std::sync::{Arc, Mutex};

use super::upstream::Upstream;
use crate::http::Service;
use crate::sync::{ControlThread, lock};
use crate::{FlowSummary, LinkState, LinkStatus, Result, Selection, Status, TransferState};

/// A running puller. It stops when dropped, and leaves its host replicas for the next one.
pub struct Puller {
    pub(super) thread: ControlThread,
    pub(super) api: Arc<PullerApi>,
    pub(super) url: Option<String>,
}

impl Puller {
    /// The root of its API, if it has one.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Its link, and the flows on it.
    pub fn status(&self) -> LinkStatus {
        lock(&self.api.link).clone()
    }

    /// Whether it has given up; [`stop`](Self::stop) then says why. That happens only when the
    /// two ends' settings do not fit, and only before the link has first been up.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Closes the link and releases the replicas, waiting for no peer.
    pub fn stop(self) -> Result<()> {
        self.thread.stop()
    }
}

impl std::fmt::Debug for Puller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Puller")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}

pub(super) struct PullerApi {
    pub link: Mutex<LinkStatus>,
    pub upstream: Arc<Upstream>,
    pub selection: Selection,
}

impl Service for PullerApi {
    fn unready(&self) -> Option<&'static str> {
        let link = lock(&self.link);
        let mut named = link
            .flows
            .iter()
            .filter(|flow| self.selection.ids().contains(&flow.id));
        if link.state != LinkState::Up {
            Some("the link to the source is down")
        } else if !named
            .all(|flow| matches!(flow.state, TransferState::Flowing | TransferState::Idle))
        {
            Some("a flow that was asked for by id is not being replicated")
        } else {
            None
        }
    }

    fn status(&self) -> Status {
        Status {
            links: vec![lock(&self.link).clone()],
        }
    }

    fn flows(&self) -> Vec<FlowSummary> {
        let catalog = self.upstream.catalog();
        let flows = catalog.values().map(|flow| &flow.summary);
        flows
            .filter(|flow| self.selection.includes(flow))
            .cloned()
            .collect()
    }
}
