//! What keeps an exchange open, and the thread that runs steps while the caller is away.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::state::{Attempt, Blocker, State};
use super::waiting::Waiter;
use crate::cause::Kind;
use crate::error::{Error, Result};
use crate::registered_buffers::RegisteredBuffers;

/// Shared by an exchange's clones, loans and results. The rank leaves with the last of them.
pub(super) struct Handle {
    pub state: Arc<State>,
    pub registered: Arc<RegisteredBuffers>,
    /// Started by the first step that is left to run on its own.
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Handle {
    pub fn new(state: State, registered: Arc<RegisteredBuffers>) -> Self {
        Self {
            state: Arc::new(state),
            registered,
            thread: Mutex::new(None),
        }
    }

    /// Has the progress thread finish whatever is in flight.
    pub fn delegate(&self) -> Result<()> {
        let mut thread = self.thread.lock();
        match &*thread {
            Some(thread) => thread.thread().unpark(),
            None => {
                let state = Arc::clone(&self.state);
                let spawned = grainline::os::spawn_without_signals("grainline-steps", move || {
                    progress(&state)
                });
                *thread = Some(spawned.map_err(|error| self.state.fail(Error::Thread(error)))?);
            }
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.state
            .end(Kind::Left.of(self.state.config.rank()), None);
        if let Some(thread) = self.thread.lock().take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
        // The caller's streams may still be reading results.
        for event in self.state.gpu.iter().flat_map(|gpu| &gpu.read) {
            let _ = event.wait(self.state.peers.settings.timeout);
        }
        self.state.peers.local.remove_dead_flows();
    }
}

fn progress(state: &State) {
    while state.check().is_ok() {
        let step = state.completed();
        let in_flight = state.control.own().started.load(Ordering::Relaxed) > step;
        // While results only drain, a rank that has run the same steps is free to leave.
        let latest = step.saturating_sub(u64::from(!in_flight));
        let outcome = state.wait(latest, Duration::MAX, Waiter::ProgressThread, || {
            let draining = state.retire_drained(&mut state.steps.lock())?;
            let attempt = if in_flight {
                state.advance(step)?
            } else {
                Attempt::Ready(())
            };
            let idle = state.control.own().started.load(Ordering::Relaxed) <= step;
            Ok(match attempt {
                Attempt::Blocked(_) if draining => Attempt::Blocked(Blocker::Device),
                Attempt::Ready(()) if draining && idle => Attempt::Blocked(Blocker::Device),
                attempt => attempt,
            })
        });
        if outcome.is_ok() && state.control.own().started.load(Ordering::Relaxed) <= step {
            std::thread::park();
        }
    }
}
