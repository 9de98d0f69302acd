//! Wakes a thread that sleeps on descriptors.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::{EventfdFlags, eventfd};

use crate::{Error, Result};

/// Costs its caller a system call only while the thread sleeps or is about to.
pub(crate) struct Waker {
    fd: OwnedFd,
    is_woken: AtomicBool,
    is_asleep: AtomicBool,
}

impl Waker {
    pub fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let fd = fd.map_err(Error::system("create an eventfd"))?;
        Ok(Self {
            fd,
            is_woken: AtomicBool::new(false),
            is_asleep: AtomicBool::new(false),
        })
    }

    pub fn wake(&self) {
        // Each side stores its flag and then loads the other's, so at least one sees the other.
        if !self.is_woken.swap(true, SeqCst) && self.is_asleep.load(SeqCst) {
            // It can only fail when the counter is full, which wakes the thread as well.
            let _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
        }
    }

    /// Calls `sleep` unless it has been woken since the last call. `sleep` says whether the
    /// descriptor became readable.
    pub fn sleep_with(&self, sleep: impl FnOnce(BorrowedFd<'_>) -> Result<bool>) -> Result<()> {
        self.is_asleep.store(true, SeqCst);
        let is_readable = if self.is_woken.load(SeqCst) {
            Ok(false)
        } else {
            sleep(self.fd.as_fd())
        };
        self.is_asleep.store(false, SeqCst);
        self.is_woken.swap(false, SeqCst);
        if is_readable? {
            let _ = rustix::io::read(&self.fd, &mut [0; 8]);
        }
        Ok(())
    }
}
