//! Completion queues.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use crate::handle::{Handle, dispatch};
use crate::library::check;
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
    /// The positive `FI_E*` value if the operation failed.
    pub error: Option<i32>,
}

/// Where endpoints report finished operations. Reading it also drives their progress.
#[derive(Clone)]
pub struct CompletionQueue(pub(crate) Arc<OpenQueue>);

pub(crate) struct OpenQueue {
    pub handle: Handle<sys::fid_cq>,
    pub descriptor: Option<c_int>,
    _domain: Domain,
}

impl CompletionQueue {
    /// Opens a queue with room for `depth` completions, which can be slept on if the domain is
    /// for connected endpoints.
    pub fn open(domain: &Domain, depth: usize) -> Result<Self> {
        let raw = domain.0.handle.get();
        let open = |wait_obj| {
            let mut attributes = sys::fi_cq_attr {
                size: depth,
                format: sys::FI_CQ_FORMAT_DATA,
                wait_obj,
                ..Default::default()
            };
            // SAFETY: the domain is open, and the attributes outlive the call.
            unsafe {
                Handle::open("fi_cq_open", |out| {
                    dispatch!(raw, ops.cq_open(raw, &mut attributes, out, ptr::null_mut()))
                })
            }
        };
        // `shm` has no descriptor to sleep on, and `efa` has none while it uses `shm` for local peers.
        let is_connected = domain.info().endpoint_type() == EndpointType::Msg;
        let handle = open(if is_connected {
            sys::FI_WAIT_FD
        } else {
            sys::FI_WAIT_NONE
        })?;
        let descriptor = is_connected.then(|| handle.wait_descriptor()).flatten();
        Ok(Self(Arc::new(OpenQueue {
            handle,
            descriptor,
            _domain: domain.clone(),
        })))
    }

    /// Fills the start of `completions` with what is ready, and says how many. Never blocks.
    pub fn read(&self, completions: &mut [Completion]) -> Result<usize> {
        let raw = self.0.handle.get();
        let mut entries = [MaybeUninit::<sys::fi_cq_data_entry>::uninit(); BATCH];
        let room = completions.len().min(BATCH);
        // SAFETY: the queue is open and has this format, and there is room for `room` entries.
        let status = unsafe { dispatch!(raw, ops.read(raw, entries.as_mut_ptr().cast(), room)) };
        match -status as i32 {
            sys::FI_EAGAIN | sys::FI_EINTR => return Ok(0),
            sys::FI_EAVAIL => {
                return completions
                    .first_mut()
                    .map_or(Ok(0), |first| self.read_error(first));
            }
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
                error: None,
            };
        }
        Ok(count)
    }

    fn read_error(&self, completion: &mut Completion) -> Result<usize> {
        let raw = self.0.handle.get();
        // The second entry is room for the members that later releases append.
        let mut entries = [sys::fi_cq_err_entry::default(); 2];
        // SAFETY: the queue is open, and the entry is large enough.
        let status = unsafe { dispatch!(raw, ops.readerr(raw, entries.as_mut_ptr(), 0)) };
        if -status as i32 == sys::FI_EAGAIN {
            return Ok(0);
        }
        check("fi_cq_readerr", status)?;
        let [entry, _] = entries;
        *completion = Completion {
            context: entry.op_context as usize,
            flags: entry.flags,
            len: entry.len,
            data: entry.data,
            error: Some(entry.err.saturating_abs()),
        };
        Ok(1)
    }
}
