//! Completion queues.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use crate::error::{check, queued_failure};
use crate::handle::{Handle, dispatch, strerror};
use crate::{Domain, EndpointType, Result, sys};

/// The most completions that one read returns.
const BATCH: usize = 64;

/// A finished operation, or a peer's write that has landed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    /// The context that the operation was posted with.
    pub context: usize,
    /// `FI_SEND`, `FI_RECV`, `FI_WRITE`, `FI_REMOTE_CQ_DATA` and so on.
    pub flags: u64,
    /// The length of a received message. Not all providers set it for a peer's write.
    pub len: usize,
    /// The immediate data, if `flags` has `FI_REMOTE_CQ_DATA`.
    pub data: u64,
}

impl Completion {
    /// Whether it is a peer's write that has landed. Some providers also set `FI_REMOTE_CQ_DATA` for
    /// the writer, and `efa` in 1.17 also sets `FI_WRITE` for the target.
    pub fn is_remote_write(&self) -> bool {
        let has = |flags| self.flags & flags != 0;
        has(sys::FI_REMOTE_CQ_DATA)
            && (has(sys::FI_REMOTE_WRITE) || !has(sys::FI_WRITE | sys::FI_SEND))
    }
}

/// Where endpoints report finished operations. Reading it also drives their progress.
#[derive(Clone)]
pub struct CompletionQueue(pub(crate) Arc<OpenQueue>);

pub(crate) struct OpenQueue {
    pub handle: Handle<sys::fid_cq>,
    pub descriptor: Option<c_int>,
    pub domain: Domain,
}

impl CompletionQueue {
    /// Opens a queue with room for `depth` completions, which can be slept on if the domain is
    /// for connected endpoints.
    pub fn open(domain: &Domain, depth: usize) -> Result<Self> {
        let raw = domain.0.handle.get();
        // `shm` has no descriptor to sleep on, and `efa` has none while it uses `shm` for local peers.
        let is_connected = domain.info().endpoint_type() == EndpointType::Msg;
        let mut attributes = sys::fi_cq_attr {
            size: depth,
            format: sys::FI_CQ_FORMAT_DATA,
            wait_obj: wait_object(is_connected),
            ..Default::default()
        };
        // SAFETY: the domain is open, and the attributes outlive the call.
        let handle = unsafe {
            Handle::open("fi_cq_open", |out| {
                dispatch!(raw, ops.cq_open(raw, &mut attributes, out, ptr::null_mut()))
            })
        }?;
        let descriptor = is_connected.then(|| handle.wait_descriptor()).flatten();
        Ok(Self(Arc::new(OpenQueue {
            handle,
            descriptor,
            domain: domain.clone(),
        })))
    }

    /// Fills the start of `completions` with what is ready, and says how many. Never blocks.
    /// An operation that failed is an error, which comes after those that went before it.
    pub fn read(&self, completions: &mut [Completion]) -> Result<usize> {
        let raw = self.0.handle.get();
        let mut entries = [MaybeUninit::<sys::fi_cq_data_entry>::uninit(); BATCH];
        let room = completions.len().min(BATCH);
        // SAFETY: the queue is open and has this format, and there is room for `room` entries.
        let status = unsafe { dispatch!(raw, ops.read(raw, entries.as_mut_ptr().cast(), room)) };
        match -status as i32 {
            sys::FI_EAGAIN | sys::FI_EINTR => return Ok(0),
            sys::FI_EAVAIL => return self.read_error(),
            _ => {}
        }
        let count = check("fi_cq_read", status)?;
        for (completion, entry) in completions.iter_mut().zip(&entries[..count]) {
            // SAFETY: the provider has written `count` entries.
            let entry = unsafe { entry.assume_init_ref() };
            *completion = Completion {
                context: entry.op_context as usize,
                flags: entry.flags,
                len: entry.len,
                data: entry.data,
            };
        }
        Ok(count)
    }

    fn read_error(&self) -> Result<usize> {
        let raw = self.0.handle.get();
        let mut entry = sys::Extended::<sys::fi_cq_err_entry>::default();
        // SAFETY: the queue is open, and the entry is large enough. Its error data lasts until the
        // next read.
        unsafe {
            let status = dispatch!(raw, ops.readerr(raw, (&raw mut entry).cast(), 0));
            if -status as i32 == sys::FI_EAGAIN {
                return Ok(0);
            }
            check("fi_cq_readerr", status)?;
            let codes = (entry.0.err, entry.0.prov_errno);
            Err(queued_failure("a transfer", codes, strerror!(raw, entry.0)))
        }
    }
}

pub(crate) fn wait_object(can_sleep: bool) -> sys::fi_wait_obj {
    if can_sleep {
        sys::FI_WAIT_FD
    } else {
        sys::FI_WAIT_NONE
    }
}
