//! Folds in host memory, bit for bit the same as the device kernels.

mod arithmetic;
#[cfg(test)]
mod oracle;
pub(crate) mod streaming;
#[cfg(test)]
mod tests;

use grainline::payload::{Element, Operator, Region};
use half::{bf16, f16};

use crate::scalar::{region_of, region_of_mut};
use crate::spec::MAX_RANKS;
use arithmetic::{Arithmetic, Foldable};

/// The vector instructions that a fold uses.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Vectors {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Vectors {
    fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            let wide = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl");
            return if wide { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Portable
    }
}

/// Where a fold's result goes.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub to: Region,
    /// Whether it is not worth keeping in the cache.
    pub bypass_cache: bool,
}

impl Output {
    /// A part of a buffer, whose `whole` size decides how it is written.
    pub fn within(to: Region, whole: Region) -> Self {
        let bypass_cache = whole.len() >= streaming::BYPASS_FROM;
        Self { to, bypass_cache }
    }

    /// Its address, and whether tiles of `N` elements can bypass the cache there.
    fn for_tiles<const N: usize>(self) -> (*mut u8, bool) {
        let address = self.to.address();
        (
            address as _,
            self.bypass_cache && N > 1 && address.is_multiple_of(16),
        )
    }
}

/// Folds the inputs from left to right.
pub(crate) struct Fold<'a> {
    pub inputs: &'a [Region],
    pub output: Output,
    /// Another place for the result. Writing it in the same pass saves reading the first again.
    pub also: Option<Output>,
}

impl Fold<'_> {
    /// # Safety
    ///
    /// There is at least one input. The regions are valid host memory of one length, and nobody
    /// else writes them meanwhile. An output is either one of the inputs or overlaps none, and the
    /// two outputs do not overlap.
    pub unsafe fn run(&self, element: Element, operator: Operator) {
        // SAFETY: the caller's promises, and the processor has its own best instructions.
        unsafe { self.run_with(Vectors::best(), element, operator) }
    }

    /// # Safety
    ///
    /// As for [`Self::run`], and the processor has these instructions.
    unsafe fn run_with(&self, vectors: Vectors, element: Element, operator: Operator) {
        let fold = match element {
            Element::F32 => Self::of::<f32>,
            Element::F64 => Self::of::<f64>,
            Element::F16 => Self::of::<f16>,
            Element::Bf16 => Self::of::<bf16>,
            Element::I32 => Self::of::<i32>,
            Element::U32 => Self::of::<u32>,
            Element::I64 => Self::of::<i64>,
            Element::U8 => Self::of::<u8>,
        };
        let _mode = arithmetic::StandardFloats::enter();
        // SAFETY: the caller's promises.
        unsafe { fold(self, vectors, operator) };
        if self.output.bypass_cache || self.also.is_some_and(|also| also.bypass_cache) {
            streaming::finish();
        }
    }

    unsafe fn of<T: Foldable>(&self, vectors: Vectors, operator: Operator) {
        // SAFETY: the promises of `run_with`.
        unsafe {
            match operator {
                Operator::Sum => self.by::<T>(vectors, T::Wide::sum),
                Operator::Product => self.by::<T>(vectors, T::Wide::product),
                Operator::Min => self.by::<T>(vectors, T::Wide::least),
                Operator::Max => self.by::<T>(vectors, T::Wide::greatest),
            }
        }
    }

    // Never inlined, so that no arithmetic moves outside the floating-point mode set around it.
    #[inline(never)]
    unsafe fn by<T: Foldable>(
        &self,
        vectors: Vectors,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy,
    ) {
        // SAFETY: the promises of `run_with`.
        unsafe {
            match vectors {
                Vectors::Portable => self.tiles::<T, false>(combine),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx2 => self.avx2::<T>(combine),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx512 => self.avx512::<T>(combine),
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn avx2<T: Foldable>(&self, combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) {
        // SAFETY: the promises of `run_with`.
        unsafe { self.tiles::<T, true>(combine) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn avx512<T: Foldable>(&self, combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) {
        // SAFETY: the promises of `run_with`.
        unsafe { self.tiles::<T, true>(combine) }
    }

    /// Covers the elements with tiles of falling size. The compiler vectorises each tile for the
    /// instructions of the function that this is inlined into.
    #[inline(always)]
    unsafe fn tiles<T: Foldable, const F16C: bool>(
        &self,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy,
    ) {
        // SAFETY: the promises of `run_with`.
        unsafe {
            let done = self.cover::<T, 64, F16C>(0, combine);
            self.cover::<T, 1, false>(done, combine);
        }
    }

    /// Folds tiles of `N` elements from byte `start` on, and returns where no more fit.
    #[inline(always)]
    unsafe fn cover<T: Foldable, const N: usize, const F16C: bool>(
        &self,
        mut start: usize,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
    ) -> usize {
        let (output, bypass) = self.output.for_tiles::<N>();
        let also = self.also.map(Output::for_tiles::<N>);
        let (first, others) = (self.inputs[0].address() as *const u8, &self.inputs[1..]);
        let len = self.output.to.len();
        while len - start >= N * size_of::<T>() {
            for input in self
                .inputs
                .iter()
                .filter(|_| len - start > streaming::AHEAD)
            {
                streaming::prefetch((input.address() as usize + start) as _, N * size_of::<T>());
            }
            // SAFETY: the tile lies within `len`, and is read from every input before it is written.
            unsafe {
                let mut tile = T::load::<N, F16C>(first.add(start));
                for input in others {
                    let next = T::load::<N, F16C>((input.address() as *const u8).add(start));
                    for (total, next) in tile.iter_mut().zip(&next) {
                        *total = combine(*total, *next);
                    }
                }
                store::<T, N, F16C>(output.add(start), tile, bypass);
                if let Some((output, bypass)) = also {
                    store::<T, N, F16C>(output.add(start), tile, bypass);
                }
            }
            start += N * size_of::<T>();
        }
        start
    }
}

/// # Safety
///
/// As for [`Foldable::store`]. To bypass the cache, 16 divides the address and the tile's bytes.
#[inline(always)]
unsafe fn store<T: Foldable, const N: usize, const F16C: bool>(
    to: *mut u8,
    tile: [T::Wide; N],
    bypass_cache: bool,
) {
    // SAFETY: the caller's promises.
    unsafe {
        if bypass_cache {
            let mut narrow = [T::default(); N];
            T::store::<N, F16C>(narrow.as_mut_ptr().cast(), tile);
            streaming::store(to, narrow.as_ptr().cast(), size_of_val(&narrow));
        } else {
            T::store::<N, F16C>(to, tile);
        }
    }
}

/// Folds up to [`MAX_RANKS`] slices, each as long as `output`. With none, it is left as it is.
pub(crate) fn fold_slices<'a>(
    element: Element,
    operator: Operator,
    output: &mut [u8],
    inputs: impl Iterator<Item = &'a [u8]>,
) {
    let to = region_of_mut(output);
    let (mut regions, mut count) = ([to; MAX_RANKS], 0);
    for input in inputs {
        assert_eq!(input.len(), to.len());
        regions[count] = region_of(input);
        count += 1;
    }
    let (inputs, output, also) = (&regions[..count], Output::within(to, to), None);
    if count > 0 {
        // SAFETY: there is an input, and each is a borrowed slice as long as the output.
        unsafe {
            Fold {
                inputs,
                output,
                also,
            }
            .run(element, operator)
        };
    }
}

/// The bytes of the element that leaves others unchanged.
pub(crate) fn identity(element: Element, operator: Operator) -> Vec<u8> {
    macro_rules! choose {
        ($zero:expr, $one:expr, $largest:expr, $smallest:expr) => {
            match operator {
                Operator::Sum => $zero,
                Operator::Product => $one,
                Operator::Min => $largest,
                Operator::Max => $smallest,
            }
            .to_ne_bytes()
            .to_vec()
        };
    }
    match element {
        Element::F32 => choose!(0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY),
        Element::F64 => choose!(0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY),
        Element::F16 => choose!(f16::ZERO, f16::ONE, f16::INFINITY, f16::NEG_INFINITY),
        Element::Bf16 => choose!(bf16::ZERO, bf16::ONE, bf16::INFINITY, bf16::NEG_INFINITY),
        Element::I32 => choose!(0, 1, i32::MAX, i32::MIN),
        Element::U32 => choose!(0, 1, u32::MAX, u32::MIN),
        Element::I64 => choose!(0, 1, i64::MAX, i64::MIN),
        Element::U8 => choose!(0, 1, u8::MAX, u8::MIN),
    }
}
