//! Turns off the `verbs` provider's registration cache.
//!
//! The cache registers all memory for remote reads, writes and atomics, whatever was asked for, and
//! keeps keys alive after they are closed. Its switch is an environment variable, which a library
//! cannot set soundly. But a program may supply the cache's memory monitor, and a domain whose
//! monitor does not start has no cache.

use std::ffi::{c_int, c_void};
use std::{env, ptr};

use parking_lot::Mutex;

use crate::handle::Handle;
use crate::library::Library;
use crate::{Result, sys};

/// One for each copy of libfabric that has taken it.
static MONITORS: Mutex<Vec<(&Library, Handle<sys::fid_mem_monitor>)>> = Mutex::new(Vec::new());

/// Runs `open_domain` with the cache off, unless the user has sized it. Domains take turns, because
/// libfabric starts the monitor only for the first of those that open together.
pub(crate) fn without_cache<T>(library: &'static Library, open_domain: impl FnOnce() -> T) -> T {
    let mut monitors = MONITORS.lock();
    let is_off = monitors.iter().any(|(known, _)| ptr::eq(*known, library));
    if !is_off && env::var_os("FI_MR_CACHE_MAX_COUNT").is_none() {
        match import_monitor(library) {
            Ok(monitor) => monitors.push((library, monitor)),
            Err(error) => tracing::warn!(
                "this program already uses libfabric's registration cache ({error}), which lets peers \
                 read what they may write; start it with FI_MR_CACHE_MAX_COUNT=0"
            ),
        }
    }
    open_domain()
}

fn import_monitor(library: &Library) -> Result<Handle<sys::fid_mem_monitor>> {
    extern "C" fn start(_: *mut sys::fid_mem_monitor) -> c_int {
        -sys::FI_ENOSYS
    }
    extern "C" fn subscribe(_: *mut sys::fid_mem_monitor, _: *const c_void, _: usize) -> c_int {
        -sys::FI_ENOSYS
    }
    /// libfabric asserts at its exit that monitors have been closed.
    extern "C" fn close_monitors() {
        MONITORS.try_lock().iter_mut().for_each(|all| all.clear());
    }

    let functions = Box::leak(Box::<sys::fi_ops_mem_monitor>::default());
    functions.size = size_of::<sys::fi_ops_mem_monitor>();
    functions.start = Some(start);
    functions.subscribe = Some(subscribe);
    let monitor = Box::into_raw(Box::new(sys::fid_mem_monitor {
        fid: sys::fid {
            fclass: sys::FI_CLASS_MEM_MONITOR as usize,
            ..Default::default()
        },
        export_ops: functions,
        import_ops: ptr::null_mut(),
    }));
    // SAFETY: the name is a C string, and the monitor is never freed. Binding makes it an object
    // that can be closed. Its other functions are called only after one of these two has succeeded.
    unsafe {
        let cache: Handle<sys::fid> = Handle::open("fi_open", |out| {
            let (name, none) = (c"mr_cache".as_ptr(), ptr::null_mut());
            (library.open)(library.version.api(), name, none, 0, 0, out, none)
        })?;
        let monitor = Handle::open("fi_import_fid", |out| {
            *out = monitor;
            crate::handle::dispatch!(cache.fid(), ops.bind(cache.fid(), monitor.cast(), 0))
        })?;
        libc::atexit(close_monitors);
        Ok(monitor)
    }
}
