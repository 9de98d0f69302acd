//! A `GstMemory` that tells its owner when it is mapped for writing.
//!
//! GStreamer's wrapped memory does not, and a ring slot can be taken back from a buffer only
//! while nobody is drawing in it.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use gst::ffi::{GST_MAP_WRITE, GstMapInfo, GstMemory};
use gst::glib::translate::from_glib_full;
use gst::glib::{self, ffi::gpointer};
use gst::prelude::*;
use gst::subclass::prelude::*;

/// What a memory's bytes belong to.
///
/// # Safety
/// Every pointer that `map` returns is valid for `len` bytes until the value is dropped.
pub(crate) unsafe trait Backing: Any + Send + Sync {
    fn len(&self) -> usize;
    /// The bytes, or null if they cannot be had.
    fn map(&self, write: bool) -> *mut u8;
    /// Follows each successful `map`.
    fn unmap(&self, _write: bool) {}
}

#[repr(C)]
struct Memory {
    header: GstMemory,
    backing: Arc<dyn Backing>,
}

static ALLOCATOR: LazyLock<Allocator> = LazyLock::new(|| {
    let allocator: Allocator = glib::Object::new();
    allocator.set_object_flags(gst::ObjectFlags::MAY_BE_LEAKED);
    allocator
});

/// Page alignment, as the mask that GStreamer takes.
const ALIGNMENT_MASK: usize = 4095;

pub(crate) fn wrap(backing: Arc<dyn Backing>) -> gst::Memory {
    let len = backing.len();
    // SAFETY: no parent, the whole range, and the one reference that `new_memory` returns.
    unsafe { from_glib_full(new_memory(backing, std::ptr::null_mut(), 0, len)) }
}

/// What `memory` was wrapped around, if it covers the whole of a `T`.
pub(crate) fn backing<T: Backing>(memory: &gst::MemoryRef) -> Option<Arc<T>> {
    if memory.allocator()? != ALLOCATOR.upcast_ref::<gst::Allocator>()
        || memory.size() != memory.maxsize()
    {
        return None;
    }
    // SAFETY: every memory of this allocator is a `Memory`.
    let memory = unsafe { &*memory.as_ptr().cast::<Memory>() };
    let backing: Arc<dyn Any + Send + Sync> = memory.backing.clone();
    backing.downcast().ok()
}

/// # Safety
/// `parent` is null or a live memory of the same backing, and the range lies within the backing.
unsafe fn new_memory(
    backing: Arc<dyn Backing>,
    parent: *mut GstMemory,
    offset: usize,
    size: usize,
) -> *mut GstMemory {
    let flags = if parent.is_null() {
        0
    } else {
        gst::ffi::GST_MINI_OBJECT_FLAG_LOCK_READONLY
    };
    let allocator = ALLOCATOR.upcast_ref::<gst::Allocator>().as_ptr();
    let maxsize = backing.len();
    // SAFETY: the header is plain C data, which `gst_memory_init` then fills in.
    unsafe {
        let memory = Box::into_raw(Box::new(Memory {
            header: std::mem::zeroed(),
            backing,
        }))
        .cast();
        gst::ffi::gst_memory_init(
            memory,
            flags,
            allocator,
            parent,
            maxsize,
            ALIGNMENT_MASK,
            offset,
            size,
        );
        memory
    }
}

/// # Safety
/// GStreamer passes a live memory of this allocator and its map request. Likewise for `unmap`.
unsafe extern "C" fn map(memory: *mut GstMemory, info: *mut GstMapInfo, _: usize) -> gpointer {
    // SAFETY: as above.
    let (memory, info) = unsafe { (&*memory.cast::<Memory>(), &*info) };
    memory.backing.map(info.flags & GST_MAP_WRITE != 0).cast()
}

unsafe extern "C" fn unmap(memory: *mut GstMemory, info: *mut GstMapInfo) {
    // SAFETY: as for `map`.
    let (memory, info) = unsafe { (&*memory.cast::<Memory>(), &*info) };
    memory.backing.unmap(info.flags & GST_MAP_WRITE != 0);
}

unsafe extern "C" fn share(memory: *mut GstMemory, offset: isize, size: isize) -> *mut GstMemory {
    // SAFETY: GStreamer passes a live memory of this allocator and a range within it, where a
    // size of -1 means the rest.
    unsafe {
        let Memory { header, backing } = &*memory.cast::<Memory>();
        let parent = if header.parent.is_null() {
            memory
        } else {
            header.parent
        };
        let size = usize::try_from(size).unwrap_or(header.size.wrapping_sub(offset as usize));
        let offset = header.offset.wrapping_add_signed(offset);
        new_memory(backing.clone(), parent, offset, size)
    }
}

mod imp {
    use super::*;

    #[derive(Default)]
    pub struct Allocator;

    #[glib::object_subclass]
    impl ObjectSubclass for Allocator {
        const NAME: &'static str = "GrainlineAllocator";
        type Type = super::Allocator;
        type ParentType = gst::Allocator;
    }

    impl ObjectImpl for Allocator {
        fn constructed(&self) {
            self.parent_constructed();
            let allocator = self.obj().upcast_ref::<gst::Allocator>().as_ptr();
            // SAFETY: subclasses are meant to fill in these fields, and nobody else has it yet.
            unsafe {
                (*allocator).mem_type = c"GrainlineMemory".as_ptr();
                (*allocator).mem_map_full = Some(map);
                (*allocator).mem_unmap_full = Some(unmap);
                (*allocator).mem_share = Some(share);
                // Copies of a frame then come from the default allocator.
                (*allocator).object.flags |= gst::ffi::GST_ALLOCATOR_FLAG_CUSTOM_ALLOC;
            }
        }
    }

    impl GstObjectImpl for Allocator {}

    // SAFETY: it allocates nothing on request, and frees exactly what `new_memory` made.
    unsafe impl AllocatorImpl for Allocator {
        unsafe fn free(&self, memory: *mut GstMemory) {
            // SAFETY: the last reference to a box from `new_memory` is gone.
            drop(unsafe { Box::from_raw(memory.cast::<Memory>()) });
        }
    }
}

glib::wrapper! {
    pub struct Allocator(ObjectSubclass<imp::Allocator>) @extends gst::Allocator, gst::Object;
}
