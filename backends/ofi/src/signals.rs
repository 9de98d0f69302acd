//! Undoes the signal handlers that libfabric and the libraries it links install unasked.

use std::ffi::c_int;
use std::{mem, ptr};

use parking_lot::Mutex;

use crate::library::{COPIES, object_at};

/// libfabric takes no real-time signals.
const CLASSIC_SIGNALS: std::ops::RangeInclusive<c_int> = 1..=31;

/// Runs `call`, then puts back each handler that libfabric replaced meanwhile. One that the program
/// installs on another thread in that time is kept.
///
/// `libinfinipath` takes SIGTERM and SIGINT as it loads, with a handler that exits. This thread
/// holds them back until the program has them again.
pub(crate) fn preserving_handlers<T>(call: impl FnOnce() -> T) -> T {
    // A second caller would take the first one's foreign handler for the program's own.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let before: Vec<_> = CLASSIC_SIGNALS.map(action).collect();
    // SAFETY: all zeros is an empty set.
    let [mut held, mut mask]: [libc::sigset_t; 2] = unsafe { mem::zeroed() };
    // SAFETY: both sets are ours.
    unsafe {
        libc::sigaddset(&mut held, libc::SIGTERM);
        libc::sigaddset(&mut held, libc::SIGINT);
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut mask);
    }
    let result = call();
    for (signal, before) in CLASSIC_SIGNALS.zip(&before) {
        let handler = action(signal).sa_sigaction;
        if handler != before.sa_sigaction && is_libfabrics(handler) {
            // SAFETY: `before` is an action that the kernel gave us for this signal.
            unsafe { libc::sigaction(signal, before, ptr::null_mut()) };
        }
    }
    // SAFETY: the mask is the one that this thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut()) };
    result
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only queries.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn is_libfabrics(handler: usize) -> bool {
    let path = object_at(handler).unwrap_or_default();
    let file = path.rsplit('/').next().unwrap_or_default();
    let names = ["libfabric", "libinfinipath", "libpsm"];
    path.starts_with(COPIES) || names.iter().any(|name| file.starts_with(name))
}
