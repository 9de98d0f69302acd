//! Background threads that stay out of the host program's way.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::file_lock::fork_count;

/// Starts a thread with every signal blocked, so that the program's signals reach its own threads.
/// Only a [guard against truncation](crate::os::guard_against_truncation) keeps SIGBUS open.
pub fn spawn_without_signals<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        if crate::os::truncation::is_guarded() {
            libc::sigdelset(all.as_mut_ptr(), libc::SIGBUS);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    // A new thread inherits the mask.
    let spawned = Builder::new().name(name.into()).spawn(work);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned
}

/// A thread that serves one descriptor until this is dropped.
#[derive(Debug)]
pub(crate) struct PollThread {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
    fork_count: u64,
}

impl PollThread {
    /// Calls `serve` whenever `source` is readable.
    pub(crate) fn spawn<S: AsFd + Send + 'static>(
        name: &str,
        source: S,
        mut serve: impl FnMut(&S) + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let stopped = Arc::clone(&stop);
        let thread = spawn_without_signals(name, move || {
            let mut ready = [stopped.as_fd(), source.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            while rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_ok()
                && ready[0].revents().is_empty()
                && ready[1].revents() == PollFlags::IN
            {
                serve(&source);
            }
        })?;
        Ok(Self {
            stop,
            thread: Some(thread),
            fork_count: fork_count(),
        })
    }

    /// A forked child has the descriptors, which its parent still uses, but not the thread.
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork_count != fork_count()
    }
}

impl Drop for PollThread {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.thread.take());
        } else if rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
