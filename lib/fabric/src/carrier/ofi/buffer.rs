//! Host memory that the network can reach.

use grainline::payload;
use grainline_ofi::{Domain, Region, Segment, random_key};
use memmap2::{MmapOptions, MmapRaw};

use super::registration::register;
use crate::{Error, Result};

/// Registered host memory of our own. It is reached only through pointers, since a peer may write to it.
pub(crate) struct Buffer {
    pub region: Region,
    memory: MmapRaw,
}

impl Buffer {
    pub fn new(domain: &Domain, bytes: usize, access: u64) -> Result<Self> {
        let memory = MmapOptions::new().len(bytes).map_anon();
        let memory = MmapRaw::from(memory.map_err(Error::system("allocate transfer buffers"))?);
        let range = payload::Region::host(memory.as_ptr(), bytes);
        // SAFETY: the region is dropped before the mapping.
        let region = unsafe { register(domain, range, access, random_key()) };
        let region = region.map_err(Error::Unavailable)?;
        Ok(Self { region, memory })
    }

    /// Panics unless the bytes are inside the buffer.
    pub fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset
                .checked_add(len)
                .is_some_and(|end| end <= self.memory.len())
        );
        self.memory.as_mut_ptr().wrapping_add(offset)
    }

    pub fn segment(&self, offset: usize, len: usize) -> Segment {
        Segment {
            address: self.pointer(offset, len) as u64,
            len,
            descriptor: self.region.descriptor(),
        }
    }

    pub fn load<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: `pointer` checks the range. A peer that writes meanwhile can only spoil the value.
        unsafe { self.pointer(offset, N).cast::<[u8; N]>().read() }
    }

    pub fn store(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checks the range, to which no reference exists.
        unsafe {
            self.pointer(offset, bytes.len())
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn zero(&self, offset: usize, len: usize) {
        // SAFETY: as in `store`.
        unsafe { self.pointer(offset, len).write_bytes(0, len) }
    }
}
