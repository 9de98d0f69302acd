//! Registered host memory. CUDA lets a range be registered once, so users of one share it.

use std::collections::BTreeMap;
use std::ffi::c_void;

use cudarc::driver::sys::{self, CUresult};
use grainline_backend::{Failure, Result, Status};
use parking_lot::Mutex;

use crate::context::Current;
use crate::driver::{self, cuda};

struct Range {
    device: u32,
    end: u64,
    writable: bool,
    users: usize,
}

/// Our registrations by their first address.
static RANGES: Mutex<BTreeMap<u64, Range>> = Mutex::new(BTreeMap::new());

/// One use of a registration: its first address, or none if the host program made it.
pub(crate) struct Pinned(Option<u64>);

impl Pinned {
    pub(crate) fn new(device: u32, address: u64, len: u64, writable: bool) -> Result<Self> {
        let _current = Current::device(device)?;
        let end = address + len;
        let mut ranges = RANGES.lock();
        let overlapping = ranges
            .range_mut(..end)
            .next_back()
            .filter(|(_, range)| range.end > address);
        if let Some((&start, range)) = overlapping {
            if start > address || range.end < end || (writable && !range.writable) {
                let message =
                    "the range overlaps one that is registered with other bounds or access";
                return Err(Failure::new(Status::INVALID, message));
            }
            range.users += 1;
            return Ok(Self(Some(start)));
        }
        let mut flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        if !writable {
            flags |= sys::CU_MEMHOSTREGISTER_READ_ONLY;
        }
        // SAFETY: the driver checks that the range is mapped.
        match unsafe { sys::cuMemHostRegister_v2(address as *mut c_void, len as usize, flags) } {
            CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED => return Ok(Self(None)),
            result => driver::check("cuMemHostRegister", result)?,
        }
        ranges.insert(
            address,
            Range {
                device,
                end,
                writable,
                users: 1,
            },
        );
        Ok(Self(Some(address)))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Some(start) = self.0 else { return };
        let mut ranges = RANGES.lock();
        let Some(range) = ranges.get_mut(&start) else {
            return;
        };
        range.users -= 1;
        if range.users > 0 {
            return;
        }
        if let Ok(_current) = Current::device(range.device) {
            // SAFETY: we registered this address, and queued work finishes first. Failures mean
            // that the context or the driver has gone.
            unsafe {
                let _ = cuda!(cuCtxSynchronize());
                let _ = cuda!(cuMemHostUnregister(start as *mut c_void));
            }
        }
        ranges.remove(&start);
    }
}
