//! Maps the slots of several flows side by side, so that a result in shares is lent as one slice.

use std::ffi::c_void;
use std::ptr::null_mut;

use grainline::payload::Region;
use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

/// A second, read-only mapping of some shared memory.
pub(super) struct JoinedMapping(Region);

impl JoinedMapping {
    /// Fails unless every share is whole pages, and the system can map pages a second time.
    ///
    /// # Safety
    ///
    /// Each share lies in a shared mapping.
    pub unsafe fn new(shares: &[Region]) -> Result<Self> {
        let len = shares.iter().map(Region::len).sum();
        let page = rustix::param::page_size();
        let is_pages =
            |share: &Region| (share.address() as usize | share.len()).is_multiple_of(page);
        if !shares.iter().all(is_pages) {
            return Err(Errno::INVAL);
        }
        // SAFETY: the shares go into a range that is reserved here and used by nothing else. With an
        // old size of 0, `mremap` leaves the first mapping as it is.
        unsafe {
            let start = mm::mmap_anonymous(null_mut(), len, ProtFlags::empty(), MapFlags::PRIVATE)?;
            let mut done = 0;
            for share in shares {
                let (from, to) = (share.address() as *mut c_void, start.byte_add(done));
                let mapped = mm::mremap_fixed(from, 0, share.len(), MremapFlags::MAYMOVE, to);
                if let Err(error) = mapped {
                    // The call may have unmapped its target, which another thread may own by now.
                    let _ = mm::munmap(start, done);
                    let _ = mm::munmap(to.byte_add(share.len()), len - done - share.len());
                    return Err(error);
                }
                done += share.len();
            }
            let mapping = Self(Region::host(start.cast(), len));
            mm::mprotect(start, len, MprotectFlags::READ)?;
            // Kernels before 5.14 take the page faults at the first read instead.
            let _ = mm::madvise(start, len, Advice::LinuxPopulateRead);
            Ok(mapping)
        }
    }

    pub fn region(&self) -> Region {
        self.0
    }
}

impl Drop for JoinedMapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and the results that point into it are gone.
        let _ = unsafe { mm::munmap(self.0.address() as *mut c_void, self.0.len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_show_later_writes_and_part_of_a_page_is_refused() {
        let (file, page) = (tempfile::tempfile().unwrap(), rustix::param::page_size());
        file.set_len(3 * page as u64).unwrap();
        let map = memmap2::MmapRaw::map_raw(&file).unwrap();
        let share = |offset, len| Region::host(map.as_ptr(), map.len()).slice(offset, len);
        // SAFETY: the shares lie in the shared mapping, and the accesses inside it and the mapping.
        unsafe {
            assert!(JoinedMapping::new(&[share(0, page), share(page + 64, page)]).is_err());
            let mapping = JoinedMapping::new(&[share(2 * page, page), share(0, page)]).unwrap();
            for number in 0..3 {
                map.as_mut_ptr()
                    .add(number * page)
                    .write_bytes(number as u8 + 1, page);
            }
            drop(map);
            let bytes =
                std::slice::from_raw_parts(mapping.region().address() as *const u8, 2 * page);
            assert!(bytes == [vec![3; page], vec![1; page]].concat());
        }
    }
}
