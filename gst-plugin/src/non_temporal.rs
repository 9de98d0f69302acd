//! A copy that bypasses the cache, for frames too large to stay in it.
//!
//! Ordinary stores read each line before they overwrite it. The C library avoids that only above a
//! threshold that follows the whole processor's cache, which a UHD frame does not reach on servers.

/// Below this, a reader is better served by finding the bytes in the cache.
#[cfg(any(test, target_arch = "x86_64"))]
const LARGE: usize = 8 << 20;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let streamed = match len {
        // SAFETY: the caller vouches for the ranges, and the processor has AVX.
        #[cfg(target_arch = "x86_64")]
        LARGE.. if is_x86_feature_detected!("avx") && to.addr().is_multiple_of(32) => unsafe {
            stream(from, to, len)
        },
        _ => 0,
    };
    // SAFETY: what is left of the caller's ranges.
    unsafe { std::ptr::copy_nonoverlapping(from.add(streamed), to.add(streamed), len - streamed) };
}

/// Copies whole vectors, and says how many bytes that was.
///
/// # Safety
/// As for [`copy`], and `to` is aligned to 32 bytes.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) -> usize {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    let whole = len - len % 32;
    for offset in (0..whole).step_by(32) {
        // SAFETY: within both ranges, and the destination is aligned.
        unsafe {
            _mm256_stream_si256(
                to.add(offset).cast(),
                _mm256_loadu_si256(from.add(offset).cast()),
            )
        };
    }
    // These stores are not ordered by the release that commits the grain.
    _mm_sfence();
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_range_is_copied() {
        let from = grainline_test_support::pattern::bytes(LARGE + 100, 0, 0);
        for (misalignment, len) in [(0, LARGE + 45), (1, LARGE), (0, 100)] {
            let mut to = vec![0u8; LARGE + 200];
            let start = to.as_ptr().align_offset(32) + misalignment;
            // SAFETY: both vectors are longer than the range.
            unsafe { copy(from[3..].as_ptr(), to[start..].as_mut_ptr(), len) };
            assert!(to[start..][..len] == from[3..][..len]);
            assert_eq!(to[start + len..][..64], [0; 64]);
        }
    }
}
