//! Keeps replicas of a source's flows in a domain.
//!
//! One thread does it all. `local` or `remote` keeps a link and a catalog of the source, and
//! `replicas` brings each replica in step with those two.

mod builder;
mod client;
mod local;
mod options;
mod remote;
mod replica;
mod replicas;
mod source;
mod store;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::control_thread::ControlThread;
use crate::http::StatusSource;
use crate::link_report::LinkReport;
use crate::{LinkState, LinkStatus, Result, Selection, Status, TransferState};
pub use builder::PullerBuilder;
pub(crate) use client::Client;
#[cfg(any(test, fuzzing))]
pub(crate) use client::Listing;
pub use options::PullOptions;
pub use source::Source;

/// A running puller. It stops when dropped, and leaves its host replicas for the next one.
pub struct Puller {
    thread: ControlThread,
    state: Arc<State>,
    url: Option<String>,
}

impl Puller {
    /// The root of its API, if it has one.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Its link, and the flows on it.
    pub fn status(&self) -> LinkStatus {
        self.state.report.lock().status.clone()
    }

    /// Replicates these flows from now on, of those that it was built for. It lets go of the other
    /// replicas, and leaves them in the domain.
    pub fn select(&self, selection: Selection) {
        *self.state.selection.lock() = Arc::new(selection);
        if let Some(wake) = &*self.state.wake.lock() {
            wake();
        }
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
        write!(f, "Puller({:?})", self.url)
    }
}

/// What a puller's thread shows to others.
struct State {
    selection: Mutex<Arc<Selection>>,
    /// Ends the wait of the puller's thread for its server.
    wake: Mutex<Option<Box<dyn Fn() + Send>>>,
    report: Mutex<LinkReport>,
    /// The selected flows. It is empty while the link is down, since they may no longer be there.
    catalog: Mutex<Arc<Catalog>>,
}

impl StatusSource for State {
    fn is_stuck(&self) -> bool {
        self.report.lock().is_stuck()
    }

    fn unready(&self) -> Option<&'static str> {
        let selection = self.selection.lock().clone();
        let link = &self.report.lock().status;
        let mut named = (link.flows.iter()).filter(|flow| selection.ids().contains(&flow.id));
        if link.state != LinkState::Up {
            Some("the link to the source is down")
        } else if (link.flows.iter()).any(|flow| flow.state == TransferState::Losing) {
            Some("media is being lost")
        } else if !named
            .all(|flow| matches!(flow.state, TransferState::Flowing | TransferState::Idle))
        {
            Some("a flow that was asked for by id is not being replicated")
        } else if selection.unmatched_name(&self.catalog()).is_some() {
            Some("no flow has a label or group that was asked for")
        } else {
            None
        }
    }

    fn status(&self) -> Status {
        Status {
            links: vec![self.report.lock().status.clone()],
        }
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.lock().clone()
    }
}
