//! Sleeping until a queue has work.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use crate::error::{check, failure};
use crate::handle::dispatch;
use crate::{CompletionQueue, EventQueue, Result, sys};

/// After work, a queue that cannot be slept on is polled without pause for this long.
const BUSY_POLL: Duration = Duration::from_micros(100);
/// After that each nap is this fraction of the time without work, which bounds the added latency.
const NAP_FRACTION: u32 = 16;
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Why a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// A queue may have work: read them all.
    Ready,
    /// The caller's own descriptor is readable. The queues may have work too.
    Descriptor,
    /// The time ran out.
    TimedOut,
    /// A signal handler ran.
    Interrupted,
}

/// Sleeps on queues. Those that can only be polled are polled ever less often while nothing happens.
pub struct Waiter {
    completions: Vec<CompletionQueue>,
    events: Vec<EventQueue>,
    /// The caller's descriptor, then those of the queues.
    descriptors: Vec<libc::pollfd>,
    must_poll: bool,
    last_progress: Instant,
}

impl Default for Waiter {
    fn default() -> Self {
        Self {
            completions: Vec::new(),
            events: Vec::new(),
            descriptors: vec![readable(-1)],
            must_poll: false,
            last_progress: Instant::now(),
        }
    }
}

impl Waiter {
    /// Lets go of all queues.
    pub fn clear(&mut self) {
        self.completions.clear();
        self.events.clear();
        self.descriptors.truncate(1);
        self.must_poll = false;
    }

    /// Also waits for this queue.
    pub fn add_completions(&mut self, queue: &CompletionQueue) {
        if self.add_descriptor(queue.0.descriptor) {
            self.completions.push(queue.clone());
        }
    }

    /// Also waits for this queue.
    pub fn add_events(&mut self, queue: &EventQueue) {
        if self.add_descriptor(queue.0.descriptor) {
            self.events.push(queue.clone());
        }
    }

    fn add_descriptor(&mut self, descriptor: Option<i32>) -> bool {
        self.descriptors.extend(descriptor.map(readable));
        self.must_poll |= descriptor.is_none();
        descriptor.is_some()
    }

    /// Notes that there was work, so that polled queues are polled eagerly again.
    pub fn progressed(&mut self) {
        self.last_progress = Instant::now();
    }

    /// Sleeps until a queue may have work, `descriptor` is readable, or `timeout` has passed.
    pub fn wait(&mut self, descriptor: Option<BorrowedFd<'_>>, timeout: Duration) -> Result<Wake> {
        let completions = (self.completions.iter()).map(|one| (&one.0.domain, one.0.handle.fid()));
        let events = (self.events.iter()).map(|one| (&one.0.domain, one.0.handle.fid()));
        // One at a time: `verbs` refuses a mixed list.
        for (domain, mut queue) in completions.chain(events) {
            let fabric = domain.fabric().0.get();
            // SAFETY: the fabric and the queue are open.
            let status = unsafe { dispatch!(fabric, ops.trywait(fabric, &mut queue, 1)) };
            if matches!(-status, sys::FI_EAGAIN | sys::FI_EINTR) {
                return Ok(Wake::Ready);
            }
            check("fi_trywait", status)?;
        }

        let mut sleep = timeout;
        if self.must_poll {
            let idle = self.last_progress.elapsed();
            if idle < BUSY_POLL {
                thread::yield_now();
                sleep = Duration::ZERO;
            }
            sleep = sleep.min(idle / NAP_FRACTION).min(LONGEST_NAP);
        }
        self.descriptors[0] = readable(descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd()));
        let limit = libc::timespec {
            tv_sec: sleep.as_secs().min(i32::MAX as u64) as libc::time_t,
            tv_nsec: sleep.subsec_nanos().into(),
        };
        // SAFETY: the array is as long as we say.
        let ready = unsafe {
            libc::ppoll(
                self.descriptors.as_mut_ptr(),
                self.descriptors.len() as _,
                &limit,
                ptr::null(),
            )
        };
        match ready {
            0 if sleep == timeout => Ok(Wake::TimedOut),
            1.. if self.descriptors[0].revents != 0 => Ok(Wake::Descriptor),
            0.. => Ok(Wake::Ready),
            _ => match io::Error::last_os_error().raw_os_error() {
                Some(libc::EINTR) => Ok(Wake::Interrupted),
                code => Err(failure("ppoll", code.unwrap_or(sys::FI_EOTHER))),
            },
        }
    }
}

fn readable(fd: i32) -> libc::pollfd {
    libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    }
}
