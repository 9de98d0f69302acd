//! What grain and sample readers have in common: waiting, and noticing that the flow has gone.

use std::ffi::CString;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::info::Layout;
use crate::interrupt::Interrupt;
use crate::reader_options::{ReaderOptions, WaitPolicy};
use crate::store::directory::{FlowDirectory, c_path};
use crate::store::names;
use crate::store::open::OpenFlow;
use crate::time::{self, saturating_nanos};

const MILLISECOND: u64 = 1_000_000;
/// How often misses may look for a deletion that nobody marked.
const MISS_LOOK_INTERVAL: u64 = MILLISECOND;
/// How often a long wait looks for one.
const WAIT_LOOK_INTERVAL: u64 = 50 * MILLISECOND;
/// Stock audio writers do not wake on every commit, and old ones stop waking altogether.
const LONGEST_AUDIO_SLEEP: u64 = 10 * MILLISECOND;
const READ_NOTE_INTERVAL: u64 = 100 * MILLISECOND;
/// How long a read leaves a note that is due to the next wait.
const READ_NOTE_GRACE: u64 = 50 * MILLISECOND;
/// A paced wait spins from this share of the interval before a commit is due until as long after,
/// so for at most 4% of the time.
const PACED_SHARE: u64 = 50;
/// Enough for the jitter of a timer on the writer's side and on ours.
const LONGEST_PACED_MARGIN: u64 = 400_000;

/// Why an attempt to read gave nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Miss {
    Early,
    Late,
}

#[derive(Debug)]
pub(crate) struct Attachment {
    pub flow: OpenFlow,
    pub interrupt: Interrupt,
    policy: AtomicU8,
    gone: AtomicBool,
    next_look: AtomicU64,
    next_read_note: AtomicU64,
    has_unnoted_reads: AtomicBool,
    access_path: CString,
}

impl Attachment {
    pub(crate) fn new(flow: OpenFlow, options: &ReaderOptions) -> Self {
        Self {
            access_path: c_path(&flow.path.join(names::ACCESS)),
            flow,
            interrupt: options.interrupt.clone().unwrap_or_default(),
            policy: AtomicU8::new(options.wait as u8),
            gone: AtomicBool::new(false),
            next_look: AtomicU64::new(0),
            has_unnoted_reads: AtomicBool::new(false),
            next_read_note: AtomicU64::new(if options.record_reads { 0 } else { u64::MAX }),
        }
    }

    pub(crate) fn set_policy(&self, policy: WaitPolicy) {
        self.policy.store(policy as u8, Relaxed);
    }

    /// Repeats `attempt`, which wants `index`, for as long as it is early and `timeout` allows.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        index: u64,
        timeout: Duration,
        attempt: impl Fn() -> Result<T, Miss>,
    ) -> Result<T> {
        self.wait_warming(index, timeout, attempt, || {})
    }

    /// As [`Self::wait`], and calls `warm` now and then while it spins.
    #[inline]
    pub(crate) fn wait_warming<T>(
        &self,
        index: u64,
        timeout: Duration,
        attempt: impl Fn() -> Result<T, Miss>,
        warm: impl Fn(),
    ) -> Result<T> {
        match attempt() {
            Ok(found) => Ok(found),
            Err(Miss::Early) if !timeout.is_zero() => self.block(index, timeout, attempt, &warm),
            Err(miss) => self.give_up(miss, index, attempt),
        }
    }

    /// Ends a wait. A writer's last commit and its deletion of the flow can both follow the miss.
    #[inline]
    fn give_up<T>(
        &self,
        miss: Miss,
        index: u64,
        attempt: impl Fn() -> Result<T, Miss>,
    ) -> Result<T> {
        match self.explain(miss, index) {
            Error::Gone { .. } => attempt().map_err(|miss| self.explain(miss, index)),
            error => Err(error),
        }
    }

    #[inline]
    fn block<T>(
        &self,
        index: u64,
        timeout: Duration,
        attempt: impl Fn() -> Result<T, Miss>,
        warm: &dyn Fn(),
    ) -> Result<T> {
        self.note_earlier_reads();
        let header = &self.flow.header;
        let start = time::monotonic();
        let deadline = start.saturating_add(saturating_nanos(timeout));
        let mut next_look = start + WAIT_LOOK_INTERVAL;
        let spin = self.spin_period(index, start);
        let longest_sleep = match self.flow.info.layout {
            Layout::Samples(_) => LONGEST_AUDIO_SLEEP,
            Layout::Grains(_) => WAIT_LOOK_INTERVAL,
        };
        loop {
            // Sampled before the attempt, so that a commit in between ends the sleep at once.
            let (commits, head) = (header.fields().commits.load(Acquire), header.head());
            let was_gone = self.is_known_gone();
            match attempt() {
                Ok(found) => return Ok(found),
                Err(Miss::Early) if !was_gone => {}
                Err(miss) => return Err(self.explain(miss, index)),
            }
            self.interrupt.check()?;
            let now = time::monotonic();
            if now >= deadline {
                return self.give_up(Miss::Early, index, attempt);
            }
            if now >= next_look {
                next_look = now + WAIT_LOOK_INTERVAL;
                self.is_gone();
                continue;
            }
            let until = deadline.min(next_look).min(now + longest_sleep);
            if spin.contains(&now) {
                self.spin(commits, head, until.min(spin.end), warm);
                // At once: the counter is on another cache line, which the writer has yet to let go.
                if let Ok(found) = attempt() {
                    return Ok(found);
                }
            } else {
                let until = if now < spin.start {
                    until.min(spin.start)
                } else {
                    until
                };
                self.interrupt.sleep_on(
                    &header.fields().commits,
                    commits,
                    Duration::from_nanos(until - now),
                );
            }
        }
    }

    fn spin(&self, commits: u32, head: u64, until: u64, warm: &dyn Fn()) {
        let header = self.flow.header.fields();
        while time::monotonic() < until && !self.interrupt.is_raised() {
            warm();
            // No `spin_loop` hint: a hypervisor takes a run of them as a reason to stop this core.
            for _ in 0..4096 {
                if header.head.load(Relaxed) != head || header.commits.load(Relaxed) != commits {
                    return;
                }
            }
        }
    }

    /// The monotonic times between which a wait for `index` spins.
    fn spin_period(&self, index: u64, now: u64) -> std::ops::Range<u64> {
        match WaitPolicy::ALL[usize::from(self.policy.load(Relaxed))] {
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

    #[inline]
    fn explain(&self, miss: Miss, index: u64) -> Error {
        let (flow, head) = (self.flow.info.id, self.flow.header.head());
        match miss {
            Miss::Late => Error::TooLate { flow, index, head },
            Miss::Early if self.is_known_gone() || (self.is_look_due() && self.is_gone()) => {
                Error::Gone { flow }
            }
            Miss::Early => Error::TooEarly { flow, index, head },
        }
    }

    #[inline]
    fn is_look_due(&self) -> bool {
        let now = time::monotonic();
        let due = now >= self.next_look.load(Relaxed);
        if due {
            self.next_look.store(now + MISS_LOOK_INTERVAL, Relaxed);
        }
        due
    }

    #[inline]
    pub(crate) fn is_known_gone(&self) -> bool {
        self.gone.load(Relaxed) || self.flow.header.is_marked_deleted()
    }

    /// Asks the file system, unless the answer is known. A device flow goes with its last writer.
    pub(crate) fn is_gone(&self) -> bool {
        let gone = self.gone.load(Relaxed) || self.flow.has_ended();
        if gone {
            self.gone.store(true, Relaxed);
        }
        gone
    }

    /// Lets the writer know that someone is reading.
    #[inline]
    pub(crate) fn note_read(&self) {
        let now = time::monotonic_coarse();
        if now.saturating_sub(READ_NOTE_GRACE) >= self.next_read_note.load(Relaxed) {
            self.touch_access(now);
        } else if !self.has_unnoted_reads.load(Relaxed) {
            self.has_unnoted_reads.store(true, Relaxed);
        }
    }

    /// Makes the system call before a wait, where it delays no grain.
    fn note_earlier_reads(&self) {
        let now = time::monotonic_coarse();
        if self.has_unnoted_reads.load(Relaxed) && now >= self.next_read_note.load(Relaxed) {
            self.touch_access(now);
        }
    }

    #[cold]
    fn touch_access(&self, now: u64) {
        self.has_unnoted_reads.store(false, Relaxed);
        // Setting both times to now needs only write permission, where setting one needs ownership.
        let stamp = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        let times = Timestamps {
            last_access: stamp,
            last_modification: stamp,
        };
        let touched = !self.is_known_gone()
            && rustix::fs::utimensat(CWD, &*self.access_path, &times, AtFlags::empty()).is_ok();
        // On a read-only mount it would fail every time.
        self.next_read_note.store(
            if touched {
                now + READ_NOTE_INTERVAL
            } else {
                u64::MAX
            },
            Relaxed,
        );
    }

    pub(crate) fn definition(&self) -> Result<Definition> {
        let json = FlowDirectory::open(&self.flow.path)
            .and_then(|directory| directory.read_json(names::DEFINITION));
        // What we read may be the definition of a flow that has taken this one's place.
        if !self.flow.is_current() {
            return Err(Error::Gone {
                flow: self.flow.info.id,
            });
        }
        Definition::parse(
            json.map_err(|error| {
                Error::io("read", &self.flow.path.join(names::DEFINITION), error)
            })?,
        )
    }
}
