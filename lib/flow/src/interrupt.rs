//! Ending another thread's wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};
use crate::os::futex::{self, Word};

/// A switch that ends waits. Clones share it.
///
/// While it is raised, every call that uses it and would have to wait gives
/// [`Error::Interrupted`] instead. Data that is already there can still be read.
#[derive(Clone, Debug)]
pub struct Interrupt(Arc<State>);

#[derive(Debug)]
struct State {
    raised: AtomicBool,
    /// The addresses of the futex words that threads are sleeping on.
    sleepers: Mutex<Vec<usize>>,
    changed: Condvar,
}

impl std::panic::RefUnwindSafe for State {}

impl Default for Interrupt {
    fn default() -> Self {
        Self::new()
    }
}

impl Interrupt {
    /// A switch that is not raised.
    pub fn new() -> Self {
        let sleepers = Mutex::new(Vec::with_capacity(4));
        Self(Arc::new(State {
            raised: AtomicBool::new(false),
            sleepers,
            changed: Condvar::new(),
        }))
    }

    /// Ends current and future waits, until [`clear`](Self::clear). Not for use in a signal handler.
    pub fn raise(&self) {
        self.0.raised.store(true, SeqCst);
        let mut sleepers = self.0.sleepers.lock();
        self.0.changed.notify_all();
        // We cannot change a reader's futex word, so a thread that is just falling asleep misses
        // one wake-up: repeat until it has left. Its sleep is bounded anyway.
        for _ in 0..20 {
            if sleepers.is_empty() || !self.is_raised() {
                break;
            }
            for &address in sleepers.iter() {
                // SAFETY: a sleeper borrows its word until it has taken it off the list, which we hold.
                futex::wake(unsafe { &*std::ptr::with_exposed_provenance::<AtomicU32>(address) });
            }
            drop(sleepers);
            std::thread::sleep(Duration::from_micros(50));
            sleepers = self.0.sleepers.lock();
        }
    }

    /// Lets waits go on again.
    pub fn clear(&self) {
        self.0.raised.store(false, SeqCst);
    }

    /// Whether the switch is raised.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.raised.load(SeqCst)
    }

    /// Sleeps for `duration`, or until the switch is raised, which gives [`Error::Interrupted`].
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let mut sleepers = self.0.sleepers.lock();
        (self.0.changed).wait_while_for(&mut sleepers, |_| !self.is_raised(), duration);
        self.check()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_raised() {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }

    /// Sleeps on a shared futex word that holds `seen`, unless or until the switch is raised.
    pub(crate) fn sleep_on(&self, word: &AtomicU32, seen: u32, timeout: Duration) {
        let address = std::ptr::from_ref(word).expose_provenance();
        self.0.sleepers.lock().push(address);
        if !self.is_raised() {
            Word::from(word).wait(seen, timeout);
        }
        let mut sleepers = self.0.sleepers.lock();
        if let Some(position) = sleepers.iter().position(|&listed| listed == address) {
            sleepers.swap_remove(position);
        }
    }
}
