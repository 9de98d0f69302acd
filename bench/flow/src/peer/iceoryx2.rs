//! iceoryx2, through the library that `bench/iceoryx2` builds.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use grainline_bench::usage::monotonic_ns;

use super::library::Object;

type Clock = extern "C" fn() -> u64;

extern "C" fn clock() -> u64 {
    monotonic_ns()
}

/// A publisher or a subscriber.
pub(super) struct End {
    end: *mut c_void,
    send: unsafe extern "C" fn(*mut c_void, Clock) -> bool,
    receive: unsafe extern "C" fn(*mut c_void, Clock) -> u64,
    close: unsafe extern "C" fn(*mut c_void),
}

impl End {
    pub fn open(library: &Path, directory: &Path, publishes: bool) -> Result<Self> {
        let (object, directory) = (
            Object::load(library)?,
            CString::new(directory.as_os_str().as_bytes())?,
        );
        // SAFETY: these are the types in `bench/iceoryx2`, and the directory is a C string.
        unsafe {
            let open: unsafe extern "C" fn(*const c_char, bool) -> *mut c_void =
                object.function("bench_open")?;
            let (send, receive) = (
                object.function("bench_send")?,
                object.function("bench_receive")?,
            );
            let (close, end) = (
                object.function("bench_close")?,
                open(directory.as_ptr(), publishes),
            );
            ensure!(!end.is_null(), "iceoryx2 cannot open its service");
            Ok(Self {
                end,
                send,
                receive,
                close,
            })
        }
    }

    /// Sends the time.
    pub fn send(&self) -> Result<()> {
        // SAFETY: the end is open, on this thread.
        let sent = unsafe { (self.send)(self.end, clock) };
        ensure!(sent, "iceoryx2 cannot send");
        Ok(())
    }

    /// Polls for the next sample, and gives its age in nanoseconds.
    pub fn receive(&self) -> Result<u64> {
        // SAFETY: the end is open, on this thread.
        let age = unsafe { (self.receive)(self.end, clock) };
        ensure!(age != u64::MAX, "iceoryx2 received nothing");
        Ok(age)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        // SAFETY: the end is open, on this thread, and is not used again.
        unsafe { (self.close)(self.end) }
    }
}
