//! The C API copies or compares a 4096-byte header in every call, so these set its pace.

pub(crate) const LINE: usize = 64;

/// Asks for the cache line of `address`, which need not be mapped.
#[inline]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0)
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Fetches the destination of a coming [`copy`], and its code.
pub(crate) fn prepare_copy(to: *const u8, len: usize) {
    for offset in (0..=len).step_by(LINE) {
        prefetch(to.wrapping_add(offset));
    }
    let mut lines = [[0u8; 2 * LINE]; 2];
    let [from, to] = std::hint::black_box(&mut lines);
    // SAFETY: two arrays of one length.
    unsafe {
        copy(
            from.as_ptr(),
            to.as_mut_ptr(),
            std::hint::black_box(from.len()),
        )
    };
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if wide::suits(len) {
        // SAFETY: `suits` checked the processor and the length; the caller vouches for the rest.
        return unsafe { wide::copy(from, to, len) };
    }
    // SAFETY: passed on to the caller.
    unsafe { from.copy_to_nonoverlapping(to, len) }
}

/// # Safety
/// Both addresses are readable for `len` bytes.
#[inline]
pub(crate) unsafe fn equal(first: *const u8, second: *const u8, len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if wide::suits(len) {
        // SAFETY: `suits` checked the processor and the length; the caller vouches for the rest.
        return unsafe { wide::equal(first, second, len) };
    }
    // SAFETY: passed on to the caller.
    unsafe { libc::memcmp(first.cast(), second.cast(), len) == 0 }
}

/// A cache line at a time, which at this size takes little over half of libc's time.
#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;

    use super::LINE;

    /// Only AMD has SSE4a. Intel's processors change their clock for 512-bit work, which costs more than it saves.
    #[inline]
    pub fn suits(len: usize) -> bool {
        len >= LINE && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("sse4a")
    }

    /// Calls `each` with offsets that cover `len` bytes. All but the first and last start a line of `base`.
    #[inline(always)]
    fn cover(base: *const u8, len: usize, mut each: impl FnMut(usize)) {
        let skip = base.addr().wrapping_neg() % LINE;
        each(0);
        for line in 0..(len - skip) / LINE {
            each(skip + line * LINE);
        }
        each(len - LINE);
    }

    #[target_feature(enable = "avx512f")]
    pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        cover(to, len, |at| {
            // SAFETY: a line from `at` lies within `len`.
            unsafe {
                _mm512_storeu_si512(to.add(at).cast(), _mm512_loadu_si512(from.add(at).cast()))
            };
            // Keeps the compiler from turning the loop back into a call to libc.
            std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
        });
    }

    #[target_feature(enable = "avx512f")]
    pub unsafe fn equal(first: *const u8, second: *const u8, len: usize) -> bool {
        let mut differences = _mm512_setzero_si512();
        cover(first, len, |at| {
            // SAFETY: a line from `at` lies within `len`.
            let lines = unsafe {
                [
                    _mm512_loadu_si512(first.add(at).cast()),
                    _mm512_loadu_si512(second.add(at).cast()),
                ]
            };
            differences = _mm512_or_si512(differences, _mm512_xor_si512(lines[0], lines[1]));
        });
        _mm512_test_epi64_mask(differences, differences) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_counts_at_every_alignment() {
        let from: Vec<u8> = (0..300).map(|at| (at % 251 + 1) as u8).collect();
        for (start, len) in
            (0..LINE).flat_map(|start| [0, 63, 64, 65, 128, 228].map(|len| (start, len)))
        {
            let mut buffer = [0; 300];
            let to = &mut buffer[start..start + len];
            // SAFETY: both have `len` bytes.
            let same = |to: &[u8]| unsafe { equal(to.as_ptr(), from.as_ptr(), len) };
            // SAFETY: both have `len` bytes.
            unsafe { copy(from.as_ptr(), to.as_mut_ptr(), len) };
            assert!(*to == from[..len] && same(to));
            for at in 0..len {
                to[at] ^= 1;
                assert!(!same(to), "{start} {len} {at}");
                to[at] ^= 1;
            }
            assert_eq!(buffer.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }
}
