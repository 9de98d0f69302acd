//! What keeps an exchange open, and the thread that runs steps while the caller is away.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::os::spawn_without_signals;
use parking_lot::Mutex;

use super::state::State;
use super::waiting::{Blocker, Unfinished, Waiter};
use crate::error::{Error, Result};
use crate::registered_buffers::RegisteredBuffers;
use crate::stop_cause::StopKind;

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
        if let Some(thread) = &*thread {
            thread.thread().unpark();
        } else {
            let state = Arc::clone(&self.state);
            let spawned = spawn_without_signals("grainline-steps", move || progress(&state));
            *thread = Some(spawned.map_err(|error| self.state.fail(Error::Thread(error)))?);
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.state
            .end(StopKind::Left.of(self.state.config.rank()), None);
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
        let in_flight = state.started() > step;
        // While results only drain, a rank that has run the same steps is free to leave.
        let latest = step.saturating_sub(u64::from(!in_flight));
        let outcome = state.wait(latest, Duration::MAX, Waiter::ProgressThread, || {
            let draining = state.retire_drained(&mut state.steps.lock())?;
            let attempt = if in_flight {
                state.advance(step)
            } else {
                Ok(())
            };
            match attempt {
                Err(Unfinished::Blocked(_)) if draining => Err(Blocker::Device.into()),
                Ok(()) if draining && state.started() <= step => Err(Blocker::Device.into()),
                attempt => attempt,
            }
        });
        if outcome.is_ok() && state.started() <= step {
            std::thread::park();
        }
    }
}
