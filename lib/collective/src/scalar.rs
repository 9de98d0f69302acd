//! The Rust types of elements.

use grainline::payload::{Element, Region};

use crate::error::{Result, require};

mod sealed {
    pub trait Sealed {}
}

/// A type that slices of elements are made of. `u8` also stands for the bytes of any element.
pub trait Scalar: Copy + Send + Sync + sealed::Sealed + 'static {
    /// The element type of the same name.
    const ELEMENT: Element;
}

macro_rules! scalars {
    ($($type:ty: $element:ident),+) => {$(
        impl sealed::Sealed for $type {}
        impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
    )+};
}
scalars!(f32: F32, f64: F64, half::f16: F16, half::bf16: Bf16, i32: I32, u32: U32, i64: I64, u8: U8);

pub(crate) fn check<T: Scalar>(element: Element) -> Result<()> {
    require!(
        T::ELEMENT == element || T::ELEMENT == Element::U8,
        "the exchange carries {element}, not {}",
        T::ELEMENT
    );
    Ok(())
}

pub(crate) fn region_of<T: Scalar>(slice: &[T]) -> Region {
    Region::host(slice.as_ptr().cast(), size_of_val(slice))
}

pub(crate) fn region_of_mut<T: Scalar>(slice: &mut [T]) -> Region {
    Region::host(slice.as_mut_ptr().cast_const().cast(), size_of_val(slice))
}

/// The elements of a host region, which the exchange has aligned for its own element type.
pub(crate) fn elements<T: Scalar>(element: Element, region: Region) -> Result<*mut [T]> {
    check::<T>(element)?;
    require!(
        region.location().is_none(),
        "device memory is no slice; use its region"
    );
    Ok(std::ptr::slice_from_raw_parts_mut(
        region.address() as *mut T,
        region.len() / size_of::<T>(),
    ))
}

pub(crate) fn bytes_of<T: Scalar>(slice: &[T]) -> &[u8] {
    // SAFETY: scalars have no padding.
    unsafe { std::slice::from_raw_parts(slice.as_ptr().cast(), size_of_val(slice)) }
}

pub(crate) fn bytes_of_mut<T: Scalar>(slice: &mut [T]) -> &mut [u8] {
    // SAFETY: scalars have no padding, and any bits are a value.
    unsafe { std::slice::from_raw_parts_mut(slice.as_mut_ptr().cast(), size_of_val(slice)) }
}
