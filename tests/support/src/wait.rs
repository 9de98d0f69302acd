//! Waiting for a condition instead of sleeping.

use std::time::{Duration, Instant};

/// How long a test waits for something that should happen at once.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds, and panics naming `what` after [`DEADLINE`].
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Waits until `attempt` gives a value, and panics naming `what` after [`DEADLINE`].
#[track_caller]
pub fn eventually_some<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    eventually_within(DEADLINE, what, attempt)
}

/// Waits until `attempt` gives a value, and panics naming `what` after `limit`.
#[track_caller]
pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Option<T>,
) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_micros(250);
    loop {
        // Read the clock first, so that a thread that was descheduled still gets a last attempt.
        let expired = start.elapsed() > limit;
        if let Some(value) = attempt() {
            return value;
        }
        assert!(!expired, "gave up after {limit:?} waiting for: {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "waiting for: the impossible")]
    fn a_condition_that_never_holds_fails_the_test() {
        eventually_within(Duration::from_millis(5), "the impossible", || None::<()>);
    }
}
