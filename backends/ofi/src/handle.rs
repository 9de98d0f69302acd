//! Ownership of a libfabric object, and calls through its tables.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use crate::error::{check, failure};
use crate::{Result, sys};

/// Calls `$function` in the table `$table` of the object `$object`, as the C headers' inline
/// functions do. A missing entry gives `-FI_ENOSYS`.
macro_rules! dispatch {
    ($object:expr, $table:ident.$function:ident($($argument:expr),* $(,)?)) => {
        match (*(*$object).$table).$function {
            Some(function) => function($($argument),*),
            None => -$crate::sys::FI_ENOSYS as _,
        }
    };
}
pub(crate) use dispatch;

/// As [`dispatch`], for the `strerror` of a queue, which describes the error in `$entry`.
macro_rules! strerror {
    ($queue:expr, $entry:expr) => {
        |buffer, len| match (*(*$queue).ops).strerror {
            Some(strerror) => strerror($queue, $entry.prov_errno, $entry.err_data, buffer, len),
            None => std::ptr::null(),
        }
    };
}
pub(crate) use strerror;

/// An open object whose C type `T` starts with a `fid`. Dropping it closes the object.
pub(crate) struct Handle<T>(NonNull<T>);

// SAFETY: every query asks for FI_THREAD_SAFE, so any thread may use the objects made from it.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// When `open` returns 0, it has stored a new object that starts with a `fid`.
    pub unsafe fn open(
        call: &'static str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(call, open(&mut object))?;
        NonNull::new(object)
            .map(Self)
            .ok_or_else(|| failure(call, sys::FI_EOTHER))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut sys::fid {
        self.get().cast()
    }

    pub fn bind<U>(&self, other: &Handle<U>, flags: u64) -> Result<()> {
        // SAFETY: both objects are open.
        let status = unsafe { dispatch!(self.fid(), ops.bind(self.fid(), other.fid(), flags)) };
        check("fi_ep_bind", status).map(drop)
    }

    pub fn enable(&self) -> Result<()> {
        // SAFETY: the object is open, and the command takes no argument.
        check("fi_enable", unsafe {
            self.control(sys::FI_ENABLE, ptr::null_mut())
        })
        .map(drop)
    }

    /// The descriptor of a queue that was opened with `FI_WAIT_FD`.
    pub fn wait_descriptor(&self) -> Option<c_int> {
        let mut descriptor: c_int = -1;
        // SAFETY: for such a queue the command stores one `int`.
        let status = unsafe { self.control(sys::FI_GETWAIT, (&raw mut descriptor).cast()) };
        (status == 0 && descriptor >= 0).then_some(descriptor)
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> c_int {
        // SAFETY: the object is open, and the caller passes what the command expects.
        unsafe {
            dispatch!(
                self.fid(),
                ops.control(self.fid(), command as c_int, argument)
            )
        }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and its children, which each hold it, are closed.
        let _: c_int = unsafe { dispatch!(self.fid(), ops.close(self.fid())) };
    }
}
