//! Counts the system calls that a piece of code really makes.
//!
//! The code runs on a thread of its own under a seccomp filter that shows each call to a
//! supervisor thread and then lets it proceed. That needs Linux 5.8 and no privilege. Calls that
//! the vDSO answers never enter the kernel and are not counted. Each counted call takes some
//! microseconds longer, so do not time the code in the same pass.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};

/// How often each system call was made.
#[derive(Debug, Clone, Default)]
pub struct SyscallCounts(BTreeMap<libc::c_long, u64>);

impl SyscallCounts {
    /// All calls.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The calls with this number, such as `libc::SYS_futex`.
    pub fn of(&self, number: libc::c_long) -> u64 {
        self.0.get(&number).copied().unwrap_or(0)
    }
}

impl std::fmt::Display for SyscallCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() {
            return f.write_str("none");
        }
        let calls = self.0.iter().map(|(&number, count)| match number {
            libc::SYS_futex => format!("{count} futex"),
            libc::SYS_utimensat => format!("{count} utimensat"),
            libc::SYS_newfstatat => format!("{count} newfstatat"),
            libc::SYS_fstat => format!("{count} fstat"),
            libc::SYS_clock_nanosleep => format!("{count} clock_nanosleep"),
            libc::SYS_clock_gettime => format!("{count} clock_gettime"),
            libc::SYS_sched_yield => format!("{count} sched_yield"),
            _ => format!("{count} of call {number}"),
        });
        f.write_str(&calls.collect::<Vec<_>>().join(", "))
    }
}

const NOT_YET: i32 = -1;
const FAILED: i32 = -2;

/// The filtered thread can make no call until the supervisor has its descriptor, so the two talk
/// through atomics. Each release store pairs with the supervisor's acquire load of that field.
struct Shared {
    listener: AtomicI32,
    counting: AtomicBool,
    counts: Mutex<SyscallCounts>,
}

/// Runs `work` on a new thread and counts its system calls, with those of threads that it starts.
pub fn count<T: Send>(work: impl FnOnce() -> T + Send) -> Result<(T, SyscallCounts)> {
    let shared = Arc::new(Shared {
        listener: AtomicI32::new(NOT_YET),
        counting: AtomicBool::new(false),
        counts: Mutex::default(),
    });
    // Detached, because it must answer for as long as any thread has the filter.
    let supervisor = Arc::clone(&shared);
    std::thread::spawn(move || supervise(&supervisor));

    let filtered = || {
        let listener = install_filter();
        let published = *listener.as_ref().unwrap_or(&FAILED);
        shared.listener.store(published, Ordering::Release);
        listener.context("cannot count system calls: the kernel refused a seccomp listener")?;
        shared.counting.store(true, Ordering::Release);
        let result = work();
        shared.counting.store(false, Ordering::Release);
        anyhow::Ok(result)
    };
    let result = std::thread::scope(|scope| scope.spawn(filtered).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let counts = shared.counts.lock().unwrap_or_else(PoisonError::into_inner);
    Ok((result, counts.clone()))
}

/// Filters the calling thread alone, and returns the listener's descriptor.
fn install_filter() -> io::Result<i32> {
    rustix::thread::set_no_new_privs(true)?;
    let mut notify_always = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_USER_NOTIF,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut notify_always,
    };
    // SAFETY: `program` describes one valid instruction, which the kernel copies during the call.
    let listener = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &raw const program,
        )
    };
    if listener < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(listener as i32)
}

fn supervise(shared: &Shared) {
    let listener = loop {
        match shared.listener.load(Ordering::Acquire) {
            NOT_YET => std::thread::sleep(Duration::from_micros(100)),
            FAILED => return,
            // SAFETY: the filtered thread hands the descriptor over and never uses it.
            descriptor => break unsafe { OwnedFd::from_raw_fd(descriptor) },
        }
    };
    loop {
        let mut watched = [PollFd::new(&listener, PollFlags::IN)];
        if poll(&mut watched, None).is_err() {
            continue;
        }
        if watched[0].revents().contains(PollFlags::HUP) {
            return;
        }
        // SAFETY: the structure holds only integers, and the kernel requires it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let descriptor = listener.as_raw_fd();
        // SAFETY: this request fills in one `seccomp_notif`.
        if unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            continue;
        }
        if shared.counting.load(Ordering::Acquire) {
            let mut counts = shared.counts.lock().unwrap_or_else(PoisonError::into_inner);
            *counts.0.entry(call.data.nr.into()).or_default() += 1;
        }
        let mut proceed = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if a signal has
        // withdrawn the call, which is then shown again.
        unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut proceed) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_counted_and_still_work() {
        let (parents, counts) = count(|| [(); 3].map(|()| rustix::process::getppid())).unwrap();
        assert_eq!(parents, [rustix::process::getppid(); 3]);
        assert_eq!((counts.total(), counts.of(libc::SYS_getppid)), (3, 3));
        assert_eq!(count(|| 1 + 1).unwrap().1.total(), 0);
    }
}
