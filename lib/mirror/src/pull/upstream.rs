//! What is known of the source: written by whoever talks to it, read by the keeper of replicas.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use grainline::Writer;

use crate::LinkStatus;
use crate::catalog::Catalog;
use crate::sync::lock;
use crate::tally::Progress;

/// Moves media from the source: a fabric link that is up, or a local copier.
pub(super) trait Carrier: Send + Sync {
    /// Starts to fill `replica` after its head; an empty one from the source's head, or from the
    /// oldest that the source has. The error is the reason for a refusal.
    fn carry(&self, replica: Arc<Writer>, from_oldest: bool) -> Result<Box<dyn Transfer>, String>;

    /// Fills in the provider, the lanes and what is known of the peer's clock.
    fn describe(&self, link: &mut LinkStatus);
}

/// One flow being carried. Once it is dropped, nothing more reaches the replica.
pub(super) trait Transfer: Send {
    fn progress(&self) -> Progress;

    /// Ends it, with counts that cover all that reaches the replica.
    fn stop(self: Box<Self>) -> Progress;
}

#[derive(Clone, Default)]
pub(super) struct View {
    /// Absent while the source cannot be reached.
    pub carrier: Option<Arc<dyn Carrier>>,
    /// Why there is no carrier; absent until the first attempt has failed.
    pub fault: Option<String>,
    /// The selected flows, as last heard.
    pub catalog: Catalog,
    pub stopping: bool,
}

#[derive(Default)]
pub(super) struct Upstream {
    /// The view, and whether the keeper has yet to look at it.
    state: Mutex<(View, bool)>,
    changed: Condvar,
}

impl Upstream {
    pub fn update<T>(&self, change: impl FnOnce(&mut View) -> T) -> T {
        let mut state = lock(&self.state);
        // Dropping a carrier joins threads that may be waiting for this lock, so it outlives the lock.
        let _carrier = state.0.carrier.clone();
        let outcome = change(&mut state.0);
        state.1 = true;
        drop(state);
        self.changed.notify_one();
        outcome
    }

    /// Makes the keeper look at its transfers now.
    pub fn nudge(&self) {
        self.update(|_| {});
    }

    /// The view if it changes within `limit`, or has changed since the last call.
    pub fn wait(&self, limit: Duration) -> Option<View> {
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.state), limit, |state| !state.1);
        let (view, unseen) = &mut *waited.unwrap_or_else(PoisonError::into_inner).0;
        std::mem::take(unseen).then(|| view.clone())
    }

    /// Whether the puller runs on, with this carrier or this lack of one.
    pub fn still_has(&self, carrier: Option<&Arc<dyn Carrier>>) -> bool {
        let view = &lock(&self.state).0;
        let address = |carrier: &Arc<dyn Carrier>| Arc::as_ptr(carrier).cast::<()>();
        !view.stopping && view.carrier.as_ref().map(address) == carrier.map(address)
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.state).0.stopping
    }

    /// Empty while the source cannot be reached, since what was last heard may no longer hold.
    pub fn catalog(&self) -> Catalog {
        let view = &lock(&self.state).0;
        view.carrier
            .as_ref()
            .map(|_| view.catalog.clone())
            .unwrap_or_default()
    }
}
