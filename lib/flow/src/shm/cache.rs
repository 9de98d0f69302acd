//! Copies and prefetches that suit the processor. The C API copies or compares a 4096-byte header
//! in every call, so these set its pace.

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

/// Asks for `lines` cache lines of code or data.
#[inline(always)]
pub fn prefetch_lines(start: *const u8, lines: usize) {
    for line in 0..lines {
        prefetch(start.wrapping_add(line * LINE));
    }
}

/// Fetches the code of a commit through the function `entry`, and of what that calls.
///
/// A writer that has slept since its last grain has lost this code from its caches, and readers
/// would wait while it came back line by line.
#[inline(always)]
pub fn prefetch_commit(entry: *const u8) {
    prefetch_lines(entry, 28);
    prefetch_lines(libc::clock_gettime as *const u8, 2);
    match vector_len(LINE) {
        #[cfg(target_arch = "x86_64")]
        64 => prefetch_lines(vectors::equal_512 as *const u8, 4),
        #[cfg(target_arch = "x86_64")]
        32 => prefetch_lines(vectors::equal_256 as *const u8, 4),
        _ => {}
    }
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

/// Copies a header.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `vector_len` checks the processor and the length; the caller vouches for the rest.
    unsafe {
        match vector_len(len) {
            #[cfg(target_arch = "x86_64")]
            64 => vectors::copy_512(from, to, len),
            #[cfg(target_arch = "x86_64")]
            32 => vectors::copy_256(from, to, len),
            _ => from.copy_to_nonoverlapping(to, len),
        }
    }
}

/// Copies media, which libc does best unless the two addresses fall into the trap of [`vector_len`].
///
/// # Safety
/// As for [`std::ptr::copy`].
#[inline]
pub(crate) unsafe fn copy_media(from: *const u8, to: *mut u8, len: usize) {
    /// libc leaves `rep movsb` for more than the second-level cache holds.
    const LONGEST_TRAPPED: usize = 1 << 20;
    let lead = to.addr().wrapping_sub(from.addr()) % 4096;
    let overlaps = to.addr().abs_diff(from.addr()) < len;
    // SAFETY: the ranges are apart, or `copy_to` allows for it; the caller vouches for the rest.
    unsafe {
        if (1..LINE).contains(&lead) && len <= LONGEST_TRAPPED && !overlaps {
            copy(from, to, len)
        } else {
            from.copy_to(to, len)
        }
    }
}

/// Compares two headers.
///
/// # Safety
/// Both addresses are readable for `len` bytes.
#[inline(always)]
pub unsafe fn equal(first: *const u8, second: *const u8, len: usize) -> bool {
    // SAFETY: `vector_len` checks the processor and the length; the caller vouches for the rest.
    unsafe {
        match vector_len(len) {
            #[cfg(target_arch = "x86_64")]
            64 => vectors::equal_512(first, second, len),
            #[cfg(target_arch = "x86_64")]
            32 => vectors::equal_256(first, second, len),
            _ => libc::memcmp(first.cast(), second.cast(), len) == 0,
        }
    }
}

/// The bytes in a vector that suits `len`, or 0 to leave the work to libc.
///
/// Only AMD's processors, which alone have SSE4a, gain. There libc's `rep movsb` takes twenty times
/// as long when the destination lies just past the source's place in its page, as every large
/// block from `malloc` does. Intel's change their clock for 512-bit work, which costs more than it saves.
#[inline(always)]
fn vector_len(len: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    if len >= LINE && is_x86_feature_detected!("sse4a") {
        if is_x86_feature_detected!("avx512f") {
            return 64;
        } else if is_x86_feature_detected!("avx2") {
            return 32;
        }
    }
    let _ = len;
    0
}

/// Each function needs its processor feature, and at least a line at both addresses.
#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::arch::x86_64::*;
    use std::sync::atomic::{Ordering, compiler_fence};

    use super::LINE;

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

    #[inline(always)]
    unsafe fn copy<Vector>(from: *const u8, to: *mut u8, len: usize) {
        cover(to, len, |line| {
            for part in 0..LINE / size_of::<Vector>() {
                // SAFETY: a line from `line` lies within `len`.
                unsafe {
                    let vector = from.add(line).cast::<Vector>().add(part).read_unaligned();
                    (to.add(line).cast::<Vector>().add(part)).write_unaligned(vector);
                }
            }
            // Keeps the compiler from turning the loop back into a call to libc.
            compiler_fence(Ordering::Release);
        });
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub unsafe fn copy_512(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: passed on to the caller.
        unsafe { copy::<__m512i>(from, to, len) }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy_256(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: passed on to the caller.
        unsafe { copy::<__m256i>(from, to, len) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub unsafe fn equal_512(first: *const u8, second: *const u8, len: usize) -> bool {
        let mut differences = _mm512_setzero_si512();
        cover(first, len, |at| {
            // SAFETY: a line from `at` lies within `len`.
            let load = |base: *const u8| unsafe { _mm512_loadu_si512(base.add(at).cast()) };
            differences = _mm512_or_si512(differences, _mm512_xor_si512(load(first), load(second)));
        });
        _mm512_test_epi64_mask(differences, differences) == 0
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn equal_256(first: *const u8, second: *const u8, len: usize) -> bool {
        let mut differences = _mm256_setzero_si256();
        cover(first, len, |line| {
            // SAFETY: a line from `line` lies within `len`.
            let load = |base: *const u8, at| unsafe { _mm256_loadu_si256(base.add(at).cast()) };
            let half = |at: usize| _mm256_xor_si256(load(first, at), load(second, at));
            let both = _mm256_or_si256(half(line), half(line + LINE / 2));
            differences = _mm256_or_si256(differences, both);
        });
        _mm256_testz_si256(differences, differences) == 1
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

    #[test]
    fn media_is_copied_whole_at_any_distance() {
        let before: Vec<u8> = (0..20_000).map(|at| (at % 251) as u8).collect();
        for distance in [0, 1, 16, 63, 64, 4096 + 16, 8192, 8192 + 1, 8192 + 63] {
            for len in [0, 63, 64, 4097, 8192] {
                let (mut copied, mut expected) = (before.clone(), before.clone());
                expected.copy_within(3..3 + len, 3 + distance);
                let start = copied.as_mut_ptr();
                // SAFETY: `copy_within` has checked both ranges.
                unsafe { copy_media(start.add(3), start.add(3 + distance), len) };
                assert!(copied == expected, "{distance} {len}");
            }
        }
    }
}
