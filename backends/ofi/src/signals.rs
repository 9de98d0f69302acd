//! Undoes the signal handlers that libfabric and the libraries it links install unasked.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

/// The last of the classic signals; libfabric takes no real-time ones.
const LAST_SIGNAL: c_int = 31;
const INTRUDERS: [&str; 3] = ["libfabric", "libinfinipath", "libpsm"];

/// Runs `call`, then puts back each handler that libfabric replaced meanwhile.
///
/// A handler that the program itself installs on another thread in that time is kept.
pub(crate) fn preserving_handlers<T>(call: impl FnOnce() -> T) -> T {
    // A second caller would take the first one's intruder for the program's own handler.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);

    let before: Vec<_> = (1..=LAST_SIGNAL).map(action).collect();
    let result = call();
    for (signal, before) in (1..).zip(&before) {
        let handler = action(signal).sa_sigaction;
        if handler != before.sa_sigaction && is_intruder(handler) {
            // SAFETY: `before` is an action that the kernel gave us for this signal.
            unsafe { libc::sigaction(signal, before, ptr::null_mut()) };
        }
    }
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

fn is_intruder(handler: usize) -> bool {
    // SAFETY: `dladdr` takes any address. On success the name is a C string of the loader's.
    let object = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(handler as *const c_void, &mut info) == 0 || info.dli_fname.is_null() {
            return false;
        }
        CStr::from_ptr(info.dli_fname).to_string_lossy()
    };
    let file = object.rsplit('/').next().unwrap_or_default();
    INTRUDERS.iter().any(|name| file.starts_with(name))
}
