//! Sleeping on a word that other processes can wake.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Wait, WaitFlags, WaitPtr, WaitvFlags};
use rustix::time::{ClockId, clock_gettime};

use crate::time::{saturating_nanos, timespec};

/// Sleeps while `word` holds `seen`, for at most `timeout`. It may return early for no reason.
pub fn futex_wait(word: &AtomicU32, seen: u32, timeout: Duration) {
    // Every outcome (woken, changed, signalled, timed out) sends the caller back to its own test.
    let _ = futex::wait(
        word,
        Flags::empty(),
        seen,
        Some(&timespec(saturating_nanos(timeout))),
    );
}

/// Sleeps while each of up to 128 words holds the value given with it, for at most `timeout`. It may
/// return early for no reason.
///
/// Without `futex_waitv` (before Linux 5.16, or under an older seccomp profile) it sleeps on the
/// first word alone, for a millisecond at most.
pub fn futex_wait_any<'a>(
    words: impl IntoIterator<Item = (&'a AtomicU32, u32)>,
    timeout: Duration,
) {
    let mut words = words.into_iter().peekable();
    let Some(&(first, first_seen)) = words.peek() else {
        return;
    };
    let mut waits = [Wait::new(); 128];
    let mut count = 0;
    for (wait, (word, seen)) in waits.iter_mut().zip(words.by_ref()) {
        wait.val = seen.into();
        wait.uaddr = WaitPtr::new(word.as_ptr().cast());
        wait.flags = WaitFlags::SIZE_U32;
        count += 1;
    }
    assert!(words.next().is_none(), "futex_waitv takes 128 words");
    let now = clock_gettime(ClockId::Monotonic);
    let now = Duration::new(now.tv_sec as u64, now.tv_nsec as u32);
    let deadline = timespec(saturating_nanos(now.saturating_add(timeout)));
    match futex::waitv(
        &waits[..count],
        WaitvFlags::empty(),
        Some(&deadline),
        ClockId::Monotonic,
    ) {
        Ok(_) | Err(Errno::AGAIN | Errno::TIMEDOUT | Errno::INTR) => {}
        Err(_) => futex_wait(first, first_seen, timeout.min(Duration::from_millis(1))),
    }
}

/// Wakes every sleeper on `word`, in any process. A read-only mapping is enough.
#[inline]
pub fn futex_wake(word: &AtomicU32) {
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
                futex_wake(&words[127]);
            });
            while words[127].load(Relaxed) == 7 {
                futex_wait_any(words.iter().map(|word| (word, 7)), long);
            }
        });
        assert!(start.elapsed() < long);
    }
}
