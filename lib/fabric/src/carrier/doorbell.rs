//! Wakes a thread that sleeps on descriptors.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::{EventfdFlags, eventfd};

use crate::{Error, Result};

/// Costs the ringer a system call only while the thread sleeps or is about to.
pub(crate) struct Doorbell {
    fd: OwnedFd,
    is_rung: AtomicBool,
    is_asleep: AtomicBool,
}

impl Doorbell {
    pub fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let fd = fd.map_err(|error| Error::System {
            action: "create an eventfd",
            source: error.into(),
        })?;
        Ok(Self {
            fd,
            is_rung: AtomicBool::new(false),
            is_asleep: AtomicBool::new(false),
        })
    }

    pub fn ring(&self) {
        // Each side stores its flag and then loads the other's, so at least one sees the other.
        if !self.is_rung.swap(true, SeqCst) && self.is_asleep.load(SeqCst) {
            // It can only fail when the counter is full, which wakes the thread as well.
            let _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
        }
    }

    /// Calls `sleep` unless the bell has rung since the last call. `sleep` says whether the
    /// descriptor became readable.
    pub fn sleep_with(&self, sleep: impl FnOnce(BorrowedFd<'_>) -> Result<bool>) -> Result<()> {
        self.is_asleep.store(true, SeqCst);
        let is_readable = if self.is_rung.load(SeqCst) {
            Ok(false)
        } else {
            sleep(self.fd.as_fd())
        };
        self.is_asleep.store(false, SeqCst);
        self.is_rung.swap(false, SeqCst);
        if is_readable? {
            let _ = rustix::io::read(&self.fd, &mut [0; 8]);
        }
        Ok(())
    }
}
