//! Entering the right context for a call, and leaving the host program's as it was.

use std::collections::BTreeMap;

use cudarc::driver::sys::{self, CUcontext, CUstream, CUstreamCaptureMode};
use grainline_backend::{Result, Stream};
use parking_lot::Mutex;

use crate::driver::{self, cuda, get};

/// The device's primary context, which the CUDA runtime and the libraries on it also use. It is
/// retained for the life of the process: making one takes a large part of a second.
pub(crate) fn primary(device: u32) -> Result<CUcontext> {
    static RETAINED: Mutex<BTreeMap<u32, usize>> = Mutex::new(BTreeMap::new());
    if let Some(&context) = RETAINED.lock().get(&device) {
        return Ok(context as CUcontext);
    }
    // Without the lock, so that other devices carry on. A race retains the same context twice.
    // SAFETY: the handle is a device's.
    let context = unsafe { get!(cuDevicePrimaryCtxRetain(driver::handle(device)?)) }?;
    RETAINED.lock().insert(device, context as usize);
    Ok(context)
}

/// Keeps a context current on this thread until it is dropped.
///
/// Meanwhile the thread's capture mode is relaxed. Otherwise a graph capture anywhere in the
/// process would make our allocations and waits fail, and they would ruin the capture.
pub(crate) struct Current {
    pub(crate) context: CUcontext,
    callers_mode: CUstreamCaptureMode,
}

impl Current {
    pub(crate) fn device(device: u32) -> Result<Self> {
        // SAFETY: the context is retained for ever.
        unsafe { Self::push(primary(device)?) }
    }

    /// Enters the context of a stream, which for a caller's stream need not be the primary one.
    ///
    /// # Safety
    /// The stream is alive.
    pub(crate) unsafe fn stream(stream: Stream) -> Result<Self> {
        // These name the default streams of whichever context is current.
        const LAST_SPECIAL_HANDLE: u64 = 2;
        // SAFETY: the stream is alive, and so its context is.
        unsafe {
            if stream.handle <= LAST_SPECIAL_HANDLE {
                // With no current context this fails, and leaves the -1.
                let mut current_device = -1;
                sys::cuCtxGetDevice(&mut current_device);
                if current_device != driver::handle(stream.device)? {
                    return Self::device(stream.device);
                }
            }
            let mut context = std::ptr::null_mut();
            cuda!(cuStreamGetCtx(stream.handle as CUstream, &mut context))?;
            Self::push(context)
        }
    }

    /// # Safety
    /// The context is alive.
    unsafe fn push(context: CUcontext) -> Result<Self> {
        let mut callers_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the caller's promise. With a context, the exchange cannot fail.
        unsafe {
            cuda!(cuCtxPushCurrent_v2(context))?;
            sys::cuThreadExchangeStreamCaptureMode(&mut callers_mode);
        }
        Ok(Self {
            context,
            callers_mode,
        })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: these undo `push`, and fail only once the driver has shut down.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut self.callers_mode);
            let _ = get!(cuCtxPopCurrent_v2());
        }
    }
}
