//! The arithmetic of one element, written without branches so that it vectorises.

use half::{bf16, f16};

/// The four operators on an accumulator.
pub(super) trait Arithmetic: Copy + Default {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
}

/// An element type, and how tiles of it become accumulators and back.
pub(super) trait Foldable: Copy + Default {
    type Wide: Arithmetic;

    fn widen(self) -> Self::Wide;
    /// Rounds, and replaces any NaN by the canonical one.
    fn narrow(wide: Self::Wide) -> Self;

    /// # Safety
    ///
    /// `from` is readable for `N` elements. With `F16C`, the processor has it and 8 divides `N`.
    #[inline(always)]
    unsafe fn load<const N: usize, const F16C: bool>(from: *const u8) -> [Self::Wide; N] {
        // SAFETY: the caller's promise.
        unsafe { load_each::<Self, N>(from) }
    }

    /// # Safety
    ///
    /// `to` is writable for `N` elements. With `F16C`, the processor has it and 8 divides `N`.
    #[inline(always)]
    unsafe fn store<const N: usize, const F16C: bool>(to: *mut u8, tile: [Self::Wide; N]) {
        // SAFETY: the caller's promise.
        unsafe { store_each::<Self, N>(to, tile) }
    }
}

#[inline(always)]
unsafe fn load_each<T: Foldable, const N: usize>(from: *const u8) -> [T::Wide; N] {
    let mut tile = [T::Wide::default(); N];
    for (index, wide) in tile.iter_mut().enumerate() {
        // SAFETY: the promise of `Foldable::load`; any bits are an element.
        *wide = unsafe { from.cast::<T>().add(index).read_unaligned() }.widen();
    }
    tile
}

#[inline(always)]
unsafe fn store_each<T: Foldable, const N: usize>(to: *mut u8, tile: [T::Wide; N]) {
    for (index, wide) in tile.iter().enumerate() {
        // SAFETY: the promise of `Foldable::store`.
        unsafe { to.cast::<T>().add(index).write_unaligned(T::narrow(*wide)) };
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)]
            fn product(self, other: Self) -> Self { self.wrapping_mul(other) }
            #[inline(always)]
            fn least(self, other: Self) -> Self { self.min(other) }
            #[inline(always)]
            fn greatest(self, other: Self) -> Self { self.max(other) }
        }

        impl Foldable for $type {
            type Wide = Self;
            #[inline(always)]
            fn widen(self) -> Self { self }
            #[inline(always)]
            fn narrow(wide: Self) -> Self { wide }
        }
    )+};
}
integers!(i32, u32, i64, u8);

macro_rules! floats {
    ($($type:ty: $nan:literal),+) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self { self + other }
            #[inline(always)]
            fn product(self, other: Self) -> Self { self * other }
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                // The two differ only for zeros of either sign and for NaN. Joining their bits
                // then gives -0, or a NaN.
                let one_way = if self < other { self } else { other };
                let other_way = if other < self { other } else { self };
                Self::from_bits(one_way.to_bits() | other_way.to_bits())
            }
            #[inline(always)]
            fn greatest(self, other: Self) -> Self { -(-self).least(-other) }
        }

        impl Foldable for $type {
            type Wide = Self;
            #[inline(always)]
            fn widen(self) -> Self { self }
            #[inline(always)]
            fn narrow(wide: Self) -> Self {
                // Tested on the bits: the optimiser may treat one NaN as being as good as another.
                let bits = wide.to_bits();
                Self::from_bits(if bits << 1 > Self::INFINITY.to_bits() << 1 { $nan } else { bits })
            }
        }
    )+};
}
floats!(f32: 0x7fc0_0000, f64: 0x7ff8_0000_0000_0000);

impl Foldable for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let bits = f32::narrow(wide).to_bits();
        // Adding just under half, plus the lowest kept bit, rounds to nearest with ties to even.
        Self::from_bits((bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) >> 16) as u16)
    }
}

impl Foldable for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32_const()
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        Self::from_f32_const(f32::narrow(wide))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn load<const N: usize, const F16C: bool>(from: *const u8) -> [f32; N] {
        use std::arch::x86_64::{_mm_loadu_si128, _mm256_cvtph_ps, _mm256_storeu_ps};
        // SAFETY: the caller's promises; each turn stays within the `N` elements.
        unsafe {
            if !F16C {
                return load_each::<Self, N>(from);
            }
            let mut tile = [0.0; N];
            for eighth in 0..N / 8 {
                let halves = _mm_loadu_si128(from.add(eighth * 16).cast());
                _mm256_storeu_ps(tile.as_mut_ptr().add(eighth * 8), _mm256_cvtph_ps(halves));
            }
            tile
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn store<const N: usize, const F16C: bool>(to: *mut u8, mut tile: [f32; N]) {
        use std::arch::x86_64::{
            _MM_FROUND_TO_NEAREST_INT, _mm_storeu_si128, _mm256_cvtps_ph, _mm256_loadu_ps,
        };
        // SAFETY: the caller's promises; each turn stays within the `N` elements.
        unsafe {
            if !F16C {
                return store_each::<Self, N>(to, tile);
            }
            for wide in &mut tile {
                *wide = f32::narrow(*wide);
            }
            for eighth in 0..N / 8 {
                let wide = _mm256_loadu_ps(tile.as_ptr().add(eighth * 8));
                _mm_storeu_si128(
                    to.add(eighth * 16).cast(),
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(wide),
                );
            }
        }
    }
}

/// Keeps denormals and rounds to nearest while it lives.
///
/// Audio programs often run with denormals flushed, which would give their rank other bits.
pub(super) struct StandardFloats {
    callers: mode::Mode,
}

impl StandardFloats {
    pub fn enter() -> Self {
        let callers = mode::get();
        if callers & mode::NON_STANDARD != 0 {
            mode::set(callers & !mode::NON_STANDARD);
        }
        Self { callers }
    }
}

impl Drop for StandardFloats {
    fn drop(&mut self) {
        if self.callers & mode::NON_STANDARD != 0 {
            mode::set(self.callers);
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod mode {
    use std::arch::asm;

    pub type Mode = u32;
    /// MXCSR's flush-to-zero, rounding and denormals-are-zero bits.
    pub const NON_STANDARD: Mode = 0xe040;

    pub fn get() -> Mode {
        let mut mode = 0;
        // SAFETY: stores four bytes into a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn set(mode: Mode) {
        // SAFETY: sets the mode that Rust assumes, or puts back the one that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod mode {
    use std::arch::asm;

    pub type Mode = u64;
    /// FPCR's flush-to-zero and rounding bits.
    pub const NON_STANDARD: Mode = 0x01c0_0000;

    pub fn get() -> Mode {
        let mode;
        // SAFETY: reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn set(mode: Mode) {
        // SAFETY: sets the mode that Rust assumes, or puts back the one that the caller had.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) mod mode {
    pub type Mode = u32;
    /// On other processors the caller's mode is left alone.
    pub const NON_STANDARD: Mode = 0;

    pub fn get() -> Mode {
        0
    }

    pub fn set(_: Mode) {}
}
