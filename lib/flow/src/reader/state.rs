//! What grain and sample readers have in common: noticing that the flow has gone, and recording reads.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::os::FileLock;
use crate::reader::options::{ReaderOptions, WaitPolicy};
use crate::store::directory::{FlowDirectory, c_path};
use crate::store::open::OpenFlow;
use crate::store::{definition, names};
use crate::time;

pub(crate) const MILLISECOND: u64 = 1_000_000;
/// How often misses may look for a deletion that nobody marked.
const DELETION_CHECK_INTERVAL: u64 = MILLISECOND;
const READ_RECORD_INTERVAL: u64 = 100 * MILLISECOND;
/// How long a read leaves a record that is due to the next wait.
const READ_RECORD_GRACE: u64 = 50 * MILLISECOND;

/// How long a producer may take to save its definition again.
const SAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// Why an attempt to read gave nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Miss {
    Early,
    Late,
}

#[derive(Debug)]
pub(crate) struct ReaderState {
    pub flow: OpenFlow,
    pub interrupt: Interrupt,
    /// Tells the node that a replica is being read.
    pub hold: Option<FileLock>,
    policy: AtomicU8,
    gone: AtomicBool,
    next_deletion_check: AtomicU64,
    next_read_record: AtomicU64,
    has_unrecorded_reads: AtomicBool,
    access_path: CString,
}

impl ReaderState {
    pub(crate) fn new(flow: OpenFlow, options: &ReaderOptions, interrupt: Interrupt) -> Self {
        Self {
            access_path: c_path(&flow.path.join(names::ACCESS)),
            flow,
            interrupt,
            hold: None,
            policy: AtomicU8::new(options.wait as u8),
            gone: AtomicBool::new(false),
            next_deletion_check: AtomicU64::new(0),
            has_unrecorded_reads: AtomicBool::new(false),
            next_read_record: AtomicU64::new(if options.record_reads { 0 } else { u64::MAX }),
        }
    }

    pub(crate) fn set_policy(&self, policy: WaitPolicy) {
        self.policy.store(policy as u8, Relaxed);
    }

    pub(crate) fn policy(&self) -> WaitPolicy {
        WaitPolicy::ALL[usize::from(self.policy.load(Relaxed))]
    }

    #[inline]
    pub(crate) fn explain(&self, miss: Miss, index: u64) -> Error {
        let (flow, head) = (self.flow.info.id, self.flow.header.head());
        if let Err(damaged) = self.flow.check_truncation() {
            return damaged;
        }
        match miss {
            Miss::Late => Error::TooLate { flow, index, head },
            Miss::Early
                if self.is_known_gone() || (self.is_deletion_check_due() && self.is_gone()) =>
            {
                Error::Gone { flow }
            }
            Miss::Early => Error::TooEarly { flow, index, head },
        }
    }

    #[inline]
    fn is_deletion_check_due(&self) -> bool {
        let now = time::monotonic();
        let due = now >= self.next_deletion_check.load(Relaxed);
        if due {
            self.next_deletion_check
                .store(now + DELETION_CHECK_INTERVAL, Relaxed);
        }
        due
    }

    #[inline]
    pub(crate) fn is_known_gone(&self) -> bool {
        self.gone.load(Relaxed)
            || self.flow.header.is_marked_deleted()
            || self.flow.header.is_truncated()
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
    pub(crate) fn record_read(&self) {
        let now = time::monotonic_coarse();
        if now.saturating_sub(READ_RECORD_GRACE) >= self.next_read_record.load(Relaxed) {
            self.touch_access(now);
        } else if !self.has_unrecorded_reads.load(Relaxed) {
            self.has_unrecorded_reads.store(true, Relaxed);
        }
    }

    /// Makes the system call before a wait, where it delays no grain.
    pub(crate) fn record_earlier_reads(&self) {
        let now = time::monotonic_coarse();
        if self.has_unrecorded_reads.load(Relaxed) && now >= self.next_read_record.load(Relaxed) {
            self.touch_access(now);
        }
    }

    #[cold]
    fn touch_access(&self, now: u64) {
        self.has_unrecorded_reads.store(false, Relaxed);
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
        self.next_read_record.store(
            if touched {
                now + READ_RECORD_INTERVAL
            } else {
                u64::MAX
            },
            Relaxed,
        );
    }

    pub(crate) fn definition(&self) -> Result<Definition> {
        let json = FlowDirectory::open(&self.flow.path)
            .and_then(|directory| definition::read(&directory, SAVE_TIMEOUT, &self.interrupt));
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
