//! A lock for the few nanoseconds that an open or a commit takes.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// Outlasts any holder that is running.
const SPINS: u32 = 200;
const NAP: Duration = Duration::from_micros(20);

/// A mutex that is released by a plain store, which halves its cost and does not wait for the
/// holder's other stores to reach memory.
///
/// Nobody is woken, so a waiter spins briefly and then naps, which lets a holder of lower priority
/// run. It suits only locks that threads rarely meet at. A panic does not poison it.
#[derive(Default)]
pub struct Latch<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Latch<T> {}

// As for a `Mutex` whose poison is ignored, so that what holds a latch keeps these traits.
impl<T> std::panic::RefUnwindSafe for Latch<T> {}

impl<T> Latch<T> {
    /// A latch that nobody holds.
    pub const fn new(value: T) -> Self {
        Self {
            held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits until no other thread holds the latch, and takes it.
    #[inline]
    pub fn lock(&self) -> Latched<'_, T> {
        // Pairs with the release in `drop`.
        if self.held.swap(true, Acquire) {
            take_when_free(&self.held);
        }
        Latched(self, PhantomData)
    }
}

#[cold]
fn take_when_free(held: &AtomicBool) {
    loop {
        for _ in 0..SPINS {
            if !held.load(Relaxed) && !held.swap(true, Acquire) {
                return;
            }
            std::hint::spin_loop();
        }
        std::thread::sleep(NAP);
    }
}

impl<T> fmt::Debug for Latch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latch").finish_non_exhaustive()
    }
}

/// Holds a [`Latch`] until it is dropped.
pub struct Latched<'a, T>(&'a Latch<T>, PhantomData<&'a mut T>);

impl<T> Deref for Latched<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the latch is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Latched<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the latch is held, and this borrows its only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Latched<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_even_when_a_holder_sleeps_or_panics() {
        let latch = Latch::new(0);
        let add = || {
            for turn in 0..20_000 {
                let mut count = latch.lock();
                let before = *count;
                if turn % 5_000 == 0 {
                    std::thread::sleep(10 * NAP);
                }
                *count = before + 1;
            }
        };
        let panicked = std::panic::catch_unwind(|| {
            let _held = latch.lock();
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(panicked.is_err());
        std::thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(add))));
        assert_eq!(*latch.lock(), 60_000);
    }
}
