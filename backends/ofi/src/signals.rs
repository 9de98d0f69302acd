//! Undoes the signal handlers that libfabric and the libraries it links install unasked.

use std::ffi::{CStr, c_int, c_void};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, mem, ptr, thread};

/// The last of the classic signals; libfabric takes no real-time ones.
const LAST_SIGNAL: c_int = 31;
const INTRUDERS: [&str; 3] = ["libfabric", "libinfinipath", "libpsm"];
const WATCH_INTERVAL: Duration = Duration::from_micros(200);

/// Runs `call`, then puts back each handler that libfabric replaced meanwhile.
///
/// A handler that the program itself installs on another thread in that time is kept.
pub(crate) fn preserving_handlers<T>(call: impl FnOnce() -> T) -> T {
    let handlers = Handlers::take();
    let result = call();
    restore(&handlers.before, is_intruder);
    result
}

/// As [`preserving_handlers`], and puts them back as soon as they are taken.
///
/// `libinfinipath` takes SIGTERM and SIGINT as it loads, with a handler that exits, and loading
/// then goes on for a fifth of a second.
pub(crate) fn guarding_handlers<T>(call: impl FnOnce() -> T) -> T {
    let handlers = Handlers::take();
    let before = &handlers.before;
    let (running, ended) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        // Without the thread they are still put back at the end.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                restore(before, is_mapped_intruder);
            }
        });
        let _running = running;
        call()
    });
    restore(&handlers.before, is_intruder);
    result
}

struct Handlers {
    before: Vec<libc::sigaction>,
    _turn: MutexGuard<'static, ()>,
}

impl Handlers {
    fn take() -> Self {
        // A second caller would take the first one's intruder for the program's own handler.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let before = (1..=LAST_SIGNAL).map(action).collect();
        Self { before, _turn }
    }
}

fn restore(before: &[libc::sigaction], is_intruder: fn(usize) -> bool) {
    for (signal, before) in (1..).zip(before) {
        let handler = action(signal).sa_sigaction;
        if handler != before.sa_sigaction && is_intruder(handler) {
            // SAFETY: `before` is an action that the kernel gave us for this signal.
            unsafe { libc::sigaction(signal, before, ptr::null_mut()) };
        }
    }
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
    is_intruders_file(&object)
}

/// For use during a `dlopen`, which `dladdr` would wait for.
fn is_mapped_intruder(handler: usize) -> bool {
    let holds_handler = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).ok());
        Some((start?..end?).contains(&handler))
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    maps.lines()
        .any(|line| is_intruders_file(line) && holds_handler(line) == Some(true))
}

fn is_intruders_file(object: &str) -> bool {
    let file = object.rsplit('/').next().unwrap_or_default();
    INTRUDERS.iter().any(|name| file.starts_with(name))
}
