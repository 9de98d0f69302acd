//! Sleeping on a word that other processes can wake.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Wait, WaitFlags, WaitPtr, WaitvFlags};
use rustix::time::ClockId;

use crate::time::{monotonic, saturating_nanos, timespec};

/// A futex word that can be watched but not changed, as in a reader's read-only mapping.
#[derive(Clone, Copy, Debug)]
pub struct Word<'a>(&'a AtomicU32);

impl<'a> From<&'a AtomicU32> for Word<'a> {
    fn from(word: &'a AtomicU32) -> Self {
        Self(word)
    }
}

impl Word<'_> {
    /// Its value, with acquire ordering.
    pub fn load(self) -> u32 {
        self.0.load(Acquire)
    }

    /// Sleeps while it holds `seen`, for at most `timeout`. It may return early for no reason.
    pub fn wait(self, seen: u32, timeout: Duration) {
        let timeout = timespec(saturating_nanos(timeout));
        // Every outcome (woken, changed, signalled, timed out) sends the caller back to its own test.
        let _ = futex::wait(self.0, Flags::empty(), seen, Some(&timeout));
    }
}

/// Sleeps while each of up to 128 words holds the value given with it, for at most `timeout`. It may
/// return early for no reason.
///
/// Without `futex_waitv` (before Linux 5.16, or under an older seccomp profile) it sleeps on the
/// first word alone, for a millisecond at most.
pub fn wait_any<'a>(words: impl IntoIterator<Item = (Word<'a>, u32)>, timeout: Duration) {
    let mut words = words.into_iter().peekable();
    let Some(&(first, first_seen)) = words.peek() else {
        return;
    };
    let mut waits = [Wait::new(); 128];
    let mut count = 0;
    for (wait, (word, seen)) in waits.iter_mut().zip(words.by_ref()) {
        wait.val = seen.into();
        wait.uaddr = WaitPtr::new(word.0.as_ptr().cast());
        wait.flags = WaitFlags::SIZE_U32;
        count += 1;
    }
    assert!(words.next().is_none(), "futex_waitv takes 128 words");
    let deadline = timespec(monotonic().saturating_add(saturating_nanos(timeout)));
    match futex::waitv(
        &waits[..count],
        WaitvFlags::empty(),
        Some(&deadline),
        ClockId::Monotonic,
    ) {
        Ok(_) | Err(Errno::AGAIN | Errno::TIMEDOUT | Errno::INTR) => {}
        Err(_) => first.wait(first_seen, timeout.min(Duration::from_millis(1))),
    }
}

/// Wakes every sleeper on `word`, in any process. A read-only mapping is enough.
#[inline]
pub fn wake(word: &AtomicU32) {
    // It fails only for a bad address, which a reference rules out.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_wake_of_the_last_word_ends_a_wait_on_many() {
        let words = [const { AtomicU32::new(7) }; 128];
        let (start, long) = (Instant::now(), Duration::from_secs(60));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(10));
                words[127].store(8, Relaxed);
                wake(&words[127]);
            });
            while words[127].load(Relaxed) == 7 {
                wait_any(words.iter().map(|word| (word.into(), 7)), long);
            }
        });
        assert!(start.elapsed() < long);
    }
}
