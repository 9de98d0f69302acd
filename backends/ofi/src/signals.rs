//! Undoes the signal handlers that libfabric and the libraries it links install unasked.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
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
    let watched = Watched {
        before: &handlers.before,
        ended: AtomicBool::new(false),
    };
    // Without the thread they are still put back at the end.
    let watcher = Watcher::start(&watched);
    let result = call();
    drop(watcher);
    restore(&handlers.before, is_intruder);
    result
}

struct Watched<'a> {
    before: &'a [libc::sigaction],
    ended: AtomicBool,
}

/// A bare thread. One of the standard library's registers thread-local destructors, which waits
/// for the loader's lock: through the whole load, or for ever if a constructor is our caller.
struct Watcher<'a> {
    thread: libc::pthread_t,
    watched: &'a Watched<'a>,
}

impl<'a> Watcher<'a> {
    fn start(watched: &'a Watched<'a>) -> Option<Self> {
        extern "C" fn watch(watched: *mut c_void) -> *mut c_void {
            // SAFETY: the watcher borrows this until it has joined the thread.
            let watched = unsafe { &*watched.cast::<Watched<'_>>() };
            while !watched.ended.load(Ordering::Relaxed) {
                restore(watched.before, is_mapped_intruder);
                thread::sleep(WATCH_INTERVAL);
            }
            ptr::null_mut()
        }
        let mut thread = 0;
        let argument = ptr::from_ref(watched).cast_mut().cast();
        // SAFETY: `watch` takes such an argument, and the only caller drops the watcher.
        let error = unsafe { libc::pthread_create(&mut thread, ptr::null(), watch, argument) };
        (error == 0).then(|| Self { thread, watched })
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        self.watched.ended.store(true, Ordering::Relaxed);
        // SAFETY: the thread is joinable, and is joined only here.
        unsafe { libc::pthread_join(self.thread, ptr::null_mut()) };
    }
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
