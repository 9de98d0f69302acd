//! GStreamer's CUDA library, loaded at run time so that the plugin works without it.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use grainline::payload::{Device, DeviceError};
use gst::ffi::{GstBufferPool, GstMemory, GstObject};
use gst::glib::ffi::gboolean;
use gst::glib::translate::from_glib_full;
use gst::prelude::*;

/// `GST_MAP_CUDA`: the mapping gives a device address.
pub(crate) const MAP_CUDA: u32 = gst::ffi::GST_MAP_FLAG_LAST << 1;

const LIBRARY: &str = "libgstcuda-1.0.so.0";
/// The type of the context, and the name of its field that holds the `GstCudaContext`.
const CONTEXT: &str = "gst.cuda.context";
const POOL_TYPE: &str = "GstCudaBufferPool";

pub(crate) struct Library {
    is_cuda_memory: unsafe extern "C" fn(*mut GstMemory) -> gboolean,
    memory_sync: unsafe extern "C" fn(*mut GstMemory),
    context_new_wrapped: unsafe extern "C" fn(*mut c_void, c_int) -> *mut GstObject,
    buffer_pool_new: unsafe extern "C" fn(*mut GstObject) -> *mut GstBufferPool,
    _loaded: libloading::Library,
}

/// The library, if GStreamer is 1.24 or later, has it, and finds a CUDA driver.
pub(crate) fn library() -> Option<&'static Library> {
    static LOADED: LazyLock<Option<Library>> = LazyLock::new(|| {
        let (major, minor, ..) = gst::version();
        ((major, minor) >= (1, 24)).then(Library::load).flatten()
    });
    LOADED.as_ref()
}

pub(crate) fn is_cuda_pool(pool: &gst::BufferPool) -> bool {
    pool.type_().name() == POOL_TYPE
}

impl Library {
    fn load() -> Option<Self> {
        // SAFETY: the library is part of the running GStreamer, and these are the signatures that
        // its headers have had since 1.24. It registers types, so it is never unloaded.
        unsafe {
            let loaded = libloading::Library::new(LIBRARY).ok()?;
            let load_driver: unsafe extern "C" fn() -> gboolean =
                *loaded.get(b"gst_cuda_load_library").ok()?;
            let library = Self {
                is_cuda_memory: *loaded.get(b"gst_is_cuda_memory").ok()?,
                memory_sync: *loaded.get(b"gst_cuda_memory_sync").ok()?,
                context_new_wrapped: *loaded.get(b"gst_cuda_context_new_wrapped").ok()?,
                buffer_pool_new: *loaded.get(b"gst_cuda_buffer_pool_new").ok()?,
                _loaded: loaded,
            };
            if load_driver() == 0 {
                std::mem::forget(library);
                return None;
            }
            Some(library)
        }
    }

    /// Whether all of `buffer` is CUDA memory.
    pub(crate) fn holds(&self, buffer: &gst::BufferRef) -> bool {
        // SAFETY: each memory is alive while the buffer is.
        buffer
            .iter_memories()
            .all(|memory| unsafe { (self.is_cuda_memory)(memory.as_mut_ptr()) } != 0)
    }

    /// Waits for what other elements have queued on `buffer`'s streams.
    pub(crate) fn finish_work_on(&self, buffer: &gst::BufferRef) {
        if self.holds(buffer) {
            // SAFETY: each memory is alive, and is CUDA memory.
            buffer
                .iter_memories()
                .for_each(|memory| unsafe { (self.memory_sync)(memory.as_mut_ptr()) });
        }
    }

    /// A pool in the context of `pad`'s peers or pipeline, or else in `device`'s primary one.
    pub(crate) fn pool(
        &self,
        pad: &gst::Pad,
        device: Device,
    ) -> Result<Option<gst::BufferPool>, DeviceError> {
        let mut query = gst::query::Context::new(CONTEXT);
        let shared = pad
            .peer_query(&mut query)
            .then(|| query.context_owned())
            .flatten();
        let shared = shared.or_else(|| pad.parent_element()?.context(CONTEXT));
        let context =
            match shared.and_then(|shared| shared.structure().get::<gst::Object>(CONTEXT).ok()) {
                Some(context) => Some(context),
                // SAFETY: the backend keeps the primary context for the life of the process, a
                // `CUdevice` is its ordinal, and the call returns a full reference or null.
                None => unsafe {
                    from_glib_full((self.context_new_wrapped)(
                        device.context()? as *mut c_void,
                        device.ordinal() as c_int,
                    ))
                },
            };
        // SAFETY: the call checks the context's type, and returns a full reference or null.
        Ok(context.and_then(|context: gst::Object| unsafe {
            from_glib_full((self.buffer_pool_new)(context.as_ptr()))
        }))
    }
}
