//! A reader's wait for a commit: asleep, spinning, or each in its turn.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::info::Layout;
use crate::reader::options::WaitPolicy;
use crate::reader::state::{MILLISECOND, Miss, ReaderState};
use crate::time::{self, saturating_nanos};

/// How often a long wait looks for a deletion that nobody marked.
const DELETION_CHECK_INTERVAL: u64 = 50 * MILLISECOND;
/// Stock audio writers do not wake on every commit, and old ones stop waking altogether.
const LONGEST_AUDIO_SLEEP: u64 = 10 * MILLISECOND;
/// A paced wait spins from this share of the interval before a commit is due until as long after,
/// so for at most 4% of the time.
const PACED_SHARE: u64 = 50;
/// Enough for the jitter of a timer on the writer's side and on ours.
const LONGEST_PACED_MARGIN: u64 = 400_000;
/// Looks at the head between two looks at the clock: a few microseconds' worth.
const POLLS: u32 = 8192;

/// A wait that is under way. Its times are monotonic.
struct Wait {
    deadline: u64,
    next_deletion_check: u64,
    spin: Range<u64>,
    /// The commit count and the head from before the last attempt, unless they have moved since.
    seen: Option<(u32, u64)>,
}

impl ReaderState {
    /// Repeats `attempt`, which wants `index`, for as long as it is early and `timeout` allows.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        index: u64,
        timeout: Duration,
        attempt: impl Fn() -> Result<T, Miss>,
    ) -> Result<T> {
        let mut wait = None;
        let miss = loop {
            match attempt() {
                Ok(found) => return self.flow.check_truncation().map(|()| found),
                Err(Miss::Early) if !timeout.is_zero() => {}
                Err(miss) => break miss,
            }
            let wait = wait.get_or_insert_with(|| self.begin(index, timeout));
            if !self.pause(wait)? {
                break Miss::Early;
            }
        };
        match self.explain(miss, index) {
            // A writer's last commit and its deletion of the flow can both follow a miss.
            Error::Gone { .. } => {
                let found = attempt().map_err(|miss| self.explain(miss, index))?;
                self.flow.check_truncation().map(|()| found)
            }
            error => Err(error),
        }
    }

    fn begin(&self, index: u64, timeout: Duration) -> Wait {
        self.record_earlier_reads();
        let now = time::monotonic();
        Wait {
            deadline: now.saturating_add(saturating_nanos(timeout)),
            next_deletion_check: now + DELETION_CHECK_INTERVAL,
            spin: self.spin_period(index, now),
            seen: None,
        }
    }

    /// Passes the time between two attempts, or gives `false` if the wait is over.
    fn pause(&self, wait: &mut Wait) -> Result<bool> {
        let header = self.flow.header.fields();
        let Some((commits, head)) = wait.seen.take() else {
            // Sampled before an attempt, so that a commit after it ends the pause at once.
            wait.seen = Some((header.commits.load(Acquire), header.head.load(Acquire)));
            return Ok(true);
        };
        if self.is_known_gone() {
            return Ok(false);
        }
        self.interrupt.check()?;
        let now = time::monotonic();
        if now >= wait.deadline {
            return Ok(false);
        }
        if now >= wait.next_deletion_check {
            wait.next_deletion_check = now + DELETION_CHECK_INTERVAL;
            self.is_gone();
        } else if wait.spin.contains(&now) {
            // No `spin_loop` hint: a hypervisor takes a run of them as a reason to stop this core.
            let is_still =
                |_| header.head.load(Relaxed) == head && header.commits.load(Relaxed) == commits;
            wait.seen = (0..POLLS).all(is_still).then_some((commits, head));
        } else {
            self.sleep(wait, commits, now);
        }
        Ok(true)
    }

    fn sleep(&self, wait: &Wait, commits: u32, now: u64) {
        let mut until = wait.deadline.min(wait.next_deletion_check);
        if matches!(self.flow.info.layout, Layout::Samples(_)) {
            until = until.min(now + LONGEST_AUDIO_SLEEP);
        }
        if now < wait.spin.start {
            until = until.min(wait.spin.start);
        }
        self.interrupt.sleep_on(
            &self.flow.header.fields().commits,
            commits,
            Duration::from_nanos(until - now),
        );
    }

    /// The monotonic times between which a wait for `index` spins.
    fn spin_period(&self, index: u64, now: u64) -> Range<u64> {
        match self.policy() {
            WaitPolicy::Sleep => 0..0,
            WaitPolicy::Poll => 0..u64::MAX,
            WaitPolicy::Paced => {
                let (info, runtime) = (&self.flow.info, self.flow.header.runtime());
                let Some(head) = runtime.head else {
                    return 0..0;
                };
                let interval = match info.layout {
                    // The grain is under way, so the next commit is its next batch of slices.
                    Layout::Grains(ring) if index <= head => {
                        let total = u64::from(ring.total_slices);
                        info.rate.time_of(1) / total * u64::from(info.commit_batch).min(total)
                    }
                    _ => info.rate.time_of(index.saturating_sub(head)),
                };
                let margin = (interval / PACED_SHARE).min(LONGEST_PACED_MARGIN);
                let since_commit = time::now().saturating_sub(runtime.last_write);
                let due = now.saturating_add(interval).saturating_sub(since_commit);
                due.saturating_sub(margin)..due.saturating_add(margin)
            }
        }
    }
}
