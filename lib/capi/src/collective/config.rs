//! An exchange's specification, as C gives it.

use std::ffi::{c_char, c_uint};

use grainline::payload::{Backend, Device};
use grainline_collective::{Algorithm, Element, Error, Operation, Operator, Spec};

use super::fault::invalid;
use crate::error::Outcome;
use crate::pointer;

pub type mxlOperation = c_uint;
const MXL_OPERATION_BARRIER: mxlOperation = 0;
const MXL_OPERATION_BROADCAST: mxlOperation = 1;
const MXL_OPERATION_GATHER: mxlOperation = 2;
const MXL_OPERATION_SCATTER: mxlOperation = 3;
const MXL_OPERATION_ALL_GATHER: mxlOperation = 4;
const MXL_OPERATION_ALL_TO_ALL: mxlOperation = 5;
const MXL_OPERATION_REDUCE: mxlOperation = 6;
const MXL_OPERATION_REDUCE_SCATTER: mxlOperation = 7;
const MXL_OPERATION_ALL_REDUCE: mxlOperation = 8;
const MXL_OPERATION_SCAN: mxlOperation = 9;
const MXL_OPERATION_EXCLUSIVE_SCAN: mxlOperation = 10;

const OPERATIONS: [(mxlOperation, Operation); 11] = [
    (MXL_OPERATION_BARRIER, Operation::Barrier),
    (MXL_OPERATION_BROADCAST, Operation::Broadcast),
    (MXL_OPERATION_GATHER, Operation::Gather),
    (MXL_OPERATION_SCATTER, Operation::Scatter),
    (MXL_OPERATION_ALL_GATHER, Operation::AllGather),
    (MXL_OPERATION_ALL_TO_ALL, Operation::AllToAll),
    (MXL_OPERATION_REDUCE, Operation::Reduce),
    (MXL_OPERATION_REDUCE_SCATTER, Operation::ReduceScatter),
    (MXL_OPERATION_ALL_REDUCE, Operation::AllReduce),
    (MXL_OPERATION_SCAN, Operation::Scan),
    (MXL_OPERATION_EXCLUSIVE_SCAN, Operation::ExclusiveScan),
];

pub type mxlElement = c_uint;
const MXL_ELEMENT_F32: mxlElement = 0;
const MXL_ELEMENT_F64: mxlElement = 1;
const MXL_ELEMENT_F16: mxlElement = 2;
const MXL_ELEMENT_BF16: mxlElement = 3;
const MXL_ELEMENT_I32: mxlElement = 4;
const MXL_ELEMENT_U32: mxlElement = 5;
const MXL_ELEMENT_I64: mxlElement = 6;
const MXL_ELEMENT_U8: mxlElement = 7;

const ELEMENTS: [(mxlElement, Element); 8] = [
    (MXL_ELEMENT_F32, Element::F32),
    (MXL_ELEMENT_F64, Element::F64),
    (MXL_ELEMENT_F16, Element::F16),
    (MXL_ELEMENT_BF16, Element::Bf16),
    (MXL_ELEMENT_I32, Element::I32),
    (MXL_ELEMENT_U32, Element::U32),
    (MXL_ELEMENT_I64, Element::I64),
    (MXL_ELEMENT_U8, Element::U8),
];

pub type mxlReduction = c_uint;
const MXL_REDUCTION_SUM: mxlReduction = 0;
const MXL_REDUCTION_PRODUCT: mxlReduction = 1;
const MXL_REDUCTION_MIN: mxlReduction = 2;
const MXL_REDUCTION_MAX: mxlReduction = 3;

const OPERATORS: [(mxlReduction, Operator); 4] = [
    (MXL_REDUCTION_SUM, Operator::Sum),
    (MXL_REDUCTION_PRODUCT, Operator::Product),
    (MXL_REDUCTION_MIN, Operator::Min),
    (MXL_REDUCTION_MAX, Operator::Max),
];

pub type mxlAlgorithm = c_uint;
const MXL_ALGORITHM_AUTO: mxlAlgorithm = 0;
const MXL_ALGORITHM_ONE_SHOT: mxlAlgorithm = 1;
const MXL_ALGORITHM_TWO_SHOT: mxlAlgorithm = 2;
const MXL_ALGORITHM_PAIRWISE: mxlAlgorithm = 3;
const MXL_ALGORITHM_AGGREGATED: mxlAlgorithm = 4;
const MXL_ALGORITHM_HIERARCHICAL: mxlAlgorithm = 5;

const ALGORITHMS: [(mxlAlgorithm, Algorithm); 5] = [
    (MXL_ALGORITHM_ONE_SHOT, Algorithm::OneShot),
    (MXL_ALGORITHM_TWO_SHOT, Algorithm::TwoShot),
    (MXL_ALGORITHM_PAIRWISE, Algorithm::Pairwise),
    (MXL_ALGORITHM_AGGREGATED, Algorithm::Aggregated),
    (MXL_ALGORITHM_HIERARCHICAL, Algorithm::Hierarchical),
];

const MXL_EXCHANGE_REGROUP_FLOATS: u32 = 1;
const MXL_EXCHANGE_BLOCKS: u32 = 2;
const MXL_EXCHANGE_SEGMENTS: u32 = 4;

/// More entries than any table or list of ranks may have.
const TOO_MANY: usize = 1 << 16;

#[repr(C)]
pub struct mxlExtent {
    offset: usize,
    length: usize,
}

#[repr(C)]
pub struct mxlExchangeConfig {
    version: u32,
    operation: mxlOperation,
    element: mxlElement,
    reduction: mxlReduction,
    maxCount: usize,
    root: u32,
    depth: u32,
    algorithm: mxlAlgorithm,
    flags: u32,
    table: *const mxlExtent,
    tableLength: usize,
    backend: *const c_char,
    deviceIndex: u32,
}

fn named<T: Copy>(values: &[(c_uint, T)], number: c_uint, name: &str) -> Outcome<T> {
    let found = values.iter().find(|(known, _)| *known == number);
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| invalid(format_args!("`{name}` has the unknown value {number}")))
}

pub fn number_of(algorithm: Algorithm) -> mxlAlgorithm {
    ALGORITHMS
        .iter()
        .find(|(_, known)| *known == algorithm)
        .map_or(MXL_ALGORITHM_AUTO, |(number, _)| *number)
}

pub fn check_version(version: u32) -> Outcome {
    match version {
        0 => Ok(()),
        _ => Err(invalid(format_args!(
            "this library knows only version 0 of the configuration, not {version}"
        ))),
    }
}

/// # Safety
/// `first` is NULL, or points to `len` values that stay unchanged for `'a`.
pub unsafe fn list<'a, T>(first: *const T, len: usize, name: &'static str) -> Outcome<&'a [T]> {
    if first.is_null() || len >= TOO_MANY {
        return Err(invalid(format_args!("`{name}` is NULL or far too long")));
    }
    // SAFETY: passed on to the caller.
    Ok(unsafe { std::slice::from_raw_parts(first, len) })
}

impl mxlExchangeConfig {
    /// # Safety
    /// The crate's contract holds for the pointers in it.
    pub unsafe fn read(&self) -> Outcome<(Spec, Option<Device>)> {
        check_version(self.version)?;
        let (operation, element) = (
            named(&OPERATIONS, self.operation, "operation")?,
            named(&ELEMENTS, self.element, "element")?,
        );
        let operator = named(&OPERATORS, self.reduction, "reduction")?;
        let mut spec = Spec::new(operation, element, self.maxCount)
            .operator(operator)
            .root(self.root as usize);
        if self.depth != 0 {
            spec = spec.depth(self.depth as usize);
        }
        if self.algorithm != MXL_ALGORITHM_AUTO {
            spec = spec.algorithm(named(&ALGORITHMS, self.algorithm, "algorithm")?);
        }
        if self.flags & MXL_EXCHANGE_REGROUP_FLOATS != 0 {
            spec = spec.regroup_floats();
        }
        let table = || -> Outcome<Vec<_>> {
            // SAFETY: passed on to the caller.
            let table = unsafe { list(self.table, self.tableLength, "table") }?;
            Ok(table
                .iter()
                .map(|extent| (extent.offset, extent.length))
                .collect())
        };
        spec = match self.flags & !MXL_EXCHANGE_REGROUP_FLOATS {
            0 if self.table.is_null() => spec,
            MXL_EXCHANGE_BLOCKS => spec.blocks(table()?),
            MXL_EXCHANGE_SEGMENTS => spec.segments(table()?),
            _ => {
                return Err(invalid(
                    "`flags` has an unknown bit, or does not say what the table holds",
                ));
            }
        };
        // SAFETY: passed on to the caller.
        let backend = unsafe { pointer::optional_text(self.backend, "backend") }?;
        let device = backend
            .map(|name| Backend::load(name)?.device(self.deviceIndex))
            .transpose()
            .map_err(Error::from)?;
        Ok((device.into_iter().fold(spec, Spec::device), device))
    }
}
