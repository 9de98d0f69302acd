//! File locks that end with their process, even if it has forked.

use std::cell::Cell;
use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

/// Every descriptor that may hold a lock. A forked child closes them all. The standard mutex can be
/// released in the child, which one with a process-wide table of waiters cannot.
static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static HELD_ACROSS_FORK: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

fn descriptors() -> MutexGuard<'static, Vec<RawFd>> {
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let _ = HELD_ACROSS_FORK.try_with(|held| held.set(Some(descriptors())));
}

extern "C" fn after_fork_in_parent() {
    let _ = HELD_ACROSS_FORK.try_with(Cell::take);
}

extern "C" fn after_fork_in_child() {
    if let Ok(Some(mut descriptors)) = HELD_ACROSS_FORK.try_with(Cell::take) {
        FORKS.fetch_add(1, Relaxed);
        for descriptor in descriptors.drain(..) {
            // SAFETY: its owner sees the changed fork count and never uses the number again.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// A number that differs between a process and the children that it forks from now on.
pub(crate) fn fork_count() -> u64 {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers only take and release a mutex and close descriptors.
        unsafe {
            libc::pthread_atfork(
                Some(before_fork),
                Some(after_fork_in_parent),
                Some(after_fork_in_child),
            )
        };
    });
    FORKS.load(Relaxed)
}

/// A descriptor that exists only to hold locks on a file.
///
/// A lock lives on in mappings and in forked children, so this descriptor is never mapped and is
/// closed in a child. Dropping it releases the lock.
#[derive(Debug)]
pub struct FileLock {
    descriptor: RawFd,
    fork_count: u64,
}

impl FileLock {
    /// Opens an existing file or directory, with no lock yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_at(rustix::fs::CWD, path)
    }

    pub(crate) fn open_at(directory: impl AsFd, path: impl AsRef<Path>) -> io::Result<Self> {
        let fork_count = fork_count();
        // Held over the open, so that no fork can copy a descriptor that is not yet listed.
        let mut descriptors = descriptors();
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let descriptor =
            rustix::fs::openat(directory, path.as_ref(), flags, Mode::empty())?.into_raw_fd();
        descriptors.push(descriptor);
        Ok(Self {
            descriptor,
            fork_count,
        })
    }

    /// Takes or converts to an exclusive lock. A conversion that fails loses the shared lock too.
    pub fn try_exclusive(&self) -> io::Result<bool> {
        self.apply(FlockOperation::NonBlockingLockExclusive)
    }

    /// Takes or converts to a shared lock.
    pub(crate) fn try_shared(&self) -> io::Result<bool> {
        self.apply(FlockOperation::NonBlockingLockShared)
    }

    /// Whether this is a forked child's copy, which holds nothing.
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork_count != FORKS.load(Relaxed)
    }

    /// Takes a shared lock on one byte, which may lie past the end. It is independent of the `flock`.
    pub(crate) fn lock_byte(&self, offset: u64) -> io::Result<()> {
        self.on_byte(libc::F_OFD_SETLK, libc::F_RDLCK, offset)
            .map(drop)
    }

    /// Whether another descriptor has locked that byte.
    pub(crate) fn is_byte_locked(&self, offset: u64) -> io::Result<bool> {
        Ok(self.on_byte(libc::F_OFD_GETLK, libc::F_WRLCK, offset)? != libc::F_UNLCK)
    }

    fn on_byte(&self, command: c_int, kind: c_int, offset: u64) -> io::Result<c_int> {
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: (offset & i64::MAX as u64) as _,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(self.descriptor()?.as_raw_fd(), command, &mut lock) } {
            0 => Ok(lock.l_type.into()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        if self.is_inherited() {
            return Err(Errno::BADF.into());
        }
        // SAFETY: the descriptor is ours and stays open until drop.
        Ok(unsafe { BorrowedFd::borrow_raw(self.descriptor) })
    }

    fn apply(&self, operation: FlockOperation) -> io::Result<bool> {
        match rustix::fs::flock(self.descriptor()?, operation) {
            Ok(()) => Ok(true),
            Err(Errno::WOULDBLOCK) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        // Closing is not enough: a child between `vfork` and `exec` shares the descriptor.
        let _ = self.apply(FlockOperation::Unlock);
        let mut descriptors = descriptors();
        // From the end, since most locks are held for a moment among those of many writers.
        if let Some(position) = descriptors
            .iter()
            .rposition(|&listed| listed == self.descriptor)
        {
            descriptors.swap_remove(position);
        }
        if descriptors.is_empty() {
            descriptors.shrink_to_fit();
        }
        // SAFETY: the descriptor is ours, and this is its last use.
        unsafe { libc::close(self.descriptor) };
    }
}

/// Repeats a non-blocking attempt until it succeeds or `timeout` has passed.
pub(crate) fn retry(
    timeout: Duration,
    mut attempt: impl FnMut() -> io::Result<bool>,
) -> io::Result<bool> {
    let start = Instant::now();
    let mut pause = Duration::from_micros(50);
    while !attempt()? {
        if start.elapsed() >= timeout {
            return Ok(false);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(2));
    }
    Ok(true)
}
