//! The work that a device's processors do: fills and folds.
//!
//! A bad address in a kernel ruins every context user's work, so all that can be is checked here.

use std::str::FromStr;

use grainline_backend::{self as abi, MAX_FOLD_INPUTS};

use super::region::Region;
use super::stream::Stream;
use crate::device_error::{DeviceError, Result};
use crate::enum_names::{self, enum_names};

/// The type of the elements of a fold.
// This and `Operator` are in the order of the table's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i64`.
    I64,
    /// `u8`.
    U8,
}

impl Element {
    /// Bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        abi::Element(self as u32)
            .size()
            .expect("the table knows every element")
    }
}

/// How a fold combines two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Product,
    /// The lesser. A NaN wins, and -0 is below +0.
    Min,
    /// The greater. A NaN wins, and -0 is below +0.
    Max,
}

enum_names! {
    pub ALL, Element:
    F32 = "f32", F64 = "f64", F16 = "f16", Bf16 = "bf16", I32 = "i32", U32 = "u32", I64 = "i64", U8 = "u8"
}
enum_names! { pub ALL, Operator: Sum = "sum", Product = "product", Min = "min", Max = "max" }

impl FromStr for Element {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self> {
        enum_names::parse(text, &Self::ALL, "an element type").map_err(DeviceError::Invalid)
    }
}

impl FromStr for Operator {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self> {
        enum_names::parse(text, &Self::ALL, "an operator").map_err(DeviceError::Invalid)
    }
}

impl Stream {
    /// The address of `len` bytes at the start of a region that a kernel is to use.
    pub(super) fn operand(&self, region: Region, len: usize, alignment: usize) -> Result<u64> {
        let ours = self.device();
        let device = region.kernel_device()?;
        ensure!(
            device == ours,
            "a kernel on {ours:?} cannot use memory of {device:?}; import or copy it first"
        );
        let address = region.try_slice(0, len)?.address();
        ensure!(
            address.is_multiple_of(alignment as u64),
            "{address:#x} is not a multiple of {alignment}"
        );
        Ok(address)
    }

    /// Queues a fill of device memory.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn fill(&self, to: Region, byte: u8) -> Result<()> {
        let (address, len) = (self.operand(to.writable()?, to.len(), 1)?, to.len() as u64);
        if len > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.device().table().fill(self.abi(), address, len, byte) }?;
        }
        Ok(())
    }

    /// Queues an element-wise left fold of 1 to 128 inputs, each as long as `output`, which may be
    /// one of them.
    ///
    /// Every backend gives the same bits: each step is one IEEE operation, 16-bit floats are
    /// accumulated in `f32` and rounded once, and every NaN is stored as the positive quiet one.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn fold(
        &self,
        element: Element,
        operator: Operator,
        output: Region,
        inputs: &[Region],
    ) -> Result<()> {
        let (len, size, input_count) = (output.len(), element.size(), inputs.len());
        ensure!(
            (1..=MAX_FOLD_INPUTS).contains(&input_count),
            "a fold has 1 to {MAX_FOLD_INPUTS} inputs, not {input_count}"
        );
        ensure!(
            len % size == 0 && inputs.iter().all(|input| input.len() == len),
            "the arrays of a fold must hold the same whole number of elements"
        );
        if len == 0 {
            return Ok(());
        }
        let mut fold = abi::Fold {
            element: abi::Element(element as u32),
            operator: abi::Operator(operator as u32),
            count: (len / size) as u64,
            output: self.operand(output.writable()?, len, size)?,
            input_count: input_count as u64,
            inputs: [0; MAX_FOLD_INPUTS],
        };
        for (address, input) in fold.inputs.iter_mut().zip(inputs) {
            *address = self.operand(*input, len, size)?;
            let overlaps = (1..len as u64).contains(&address.abs_diff(fold.output));
            ensure!(!overlaps, "a fold's output overlaps part of an input");
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.device().table().fold(self.abi(), &fold) }?)
    }

    /// Two [operands](Self::operand), which must not overlap.
    pub(crate) fn separate_operands(
        &self,
        (first, first_len, first_alignment): (Region, usize, usize),
        (second, second_len, second_alignment): (Region, usize, usize),
    ) -> Result<(u64, u64)> {
        let first = self.operand(first, first_len, first_alignment)?;
        let second = self.operand(second, second_len, second_alignment)?;
        ensure!(
            first.saturating_sub(second) >= second_len as u64
                || second.saturating_sub(first) >= first_len as u64,
            "the packed and unpacked pictures overlap"
        );
        Ok((first, second))
    }
}
