//! What keeps an exchange open, and the thread that runs steps while the caller is away.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use super::rank::{Attempt, Obstacle, Rank};
use super::waiting::Waiter;
use crate::cause::Kind;
use crate::error::{Error, Result};
use crate::registry::Registry;
use crate::sync::lock;

/// Shared by an exchange's clones, loans and results. The rank leaves with the last of them.
pub(super) struct Handle {
    pub rank: Arc<Rank>,
    pub registry: Arc<Registry>,
    /// Started by the first step that is left to run on its own.
    thread: Mutex<Option<JoinHandle<()>>>,
    _sweeper: Sweeper,
}

/// Clears up after dead neighbours whenever an exchange closes.
struct Sweeper(Arc<crate::peers::Peers>);

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.0.node.sweep();
    }
}

impl Handle {
    pub fn new(rank: Rank, registry: Arc<Registry>) -> Self {
        let sweeper = Sweeper(Arc::clone(&rank.peers));
        Self {
            rank: Arc::new(rank),
            registry,
            thread: Mutex::new(None),
            _sweeper: sweeper,
        }
    }

    /// Has the progress thread finish whatever is in flight.
    pub fn delegate(&self) -> Result<()> {
        let mut thread = lock(&self.thread);
        match &*thread {
            Some(thread) => thread.thread().unpark(),
            None => {
                let rank = Arc::clone(&self.rank);
                let spawned = grainline::raw::spawn_without_signals("grainline-steps", move || {
                    progress(&rank)
                });
                *thread = Some(spawned.map_err(|error| self.rank.fail(Error::Thread(error)))?);
            }
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.rank.end(Kind::Left.of(self.rank.terms.rank()), None);
        if let Some(thread) = lock(&self.thread).take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
        // The caller's streams may still be reading results.
        for event in self.rank.gpu.iter().flat_map(|gpu| &gpu.read) {
            let _ = event.wait(self.rank.peers.settings.timeout);
        }
    }
}

fn progress(rank: &Rank) {
    while rank.check().is_ok() {
        let step = rank.completed();
        let in_flight = rank.board.own().started.load(Ordering::Relaxed) > step;
        // While results only drain, a rank that has run the same steps is free to leave.
        let latest = step.saturating_sub(u64::from(!in_flight));
        let outcome = rank.wait(latest, Duration::MAX, Waiter::ProgressThread, || {
            let draining = rank.retire_drained(&mut lock(&rank.ledger))?;
            let attempt = if in_flight {
                rank.advance(step)?
            } else {
                Attempt::Ready(())
            };
            let idle = rank.board.own().started.load(Ordering::Relaxed) <= step;
            Ok(match attempt {
                Attempt::Blocked(_) if draining => Attempt::Blocked(Obstacle::Device),
                Attempt::Ready(()) if draining && idle => Attempt::Blocked(Obstacle::Device),
                attempt => attempt,
            })
        });
        if outcome.is_ok() && rank.board.own().started.load(Ordering::Relaxed) <= step {
            std::thread::park();
        }
    }
}
