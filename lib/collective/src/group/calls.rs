//! One blocking call for each operation, over slices. All are collective.

use grainline::payload::Operator;

use super::Group;
use crate::error::Result;
use crate::scalar::{Scalar, region_of, region_of_mut};
use crate::spec::{Operation, Spec};

/// A blocking call has one step in flight, and a shallow ring stays in the cache.
const DEPTH: usize = 2;

fn spec<T: Scalar>(operation: Operation, block: &[T]) -> Spec {
    Spec::new(operation, T::ELEMENT, block.len()).depth(DEPTH)
}

impl Group {
    fn call<T: Scalar>(&self, spec: Spec, input: &[T], output: &mut [T]) -> Result<()> {
        let buffers = [region_of(input), region_of_mut(output)];
        // SAFETY: both slices are borrowed for the whole call.
        unsafe {
            self.run_call(&spec, buffers, None, |spec| self.cached(spec), &mut || {
                false
            })
        }
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.call::<u8>(spec::<u8>(Operation::Barrier, &[]), &[], &mut [])
    }

    /// Copies the root's `data` to every other rank's.
    pub fn broadcast<T: Scalar>(&self, data: &mut [T], root: usize) -> Result<()> {
        let spec = spec(Operation::Broadcast, data).root(root);
        match self.rank() == root {
            true => self.call(spec, data, &mut []),
            false => self.call(spec, &[], data),
        }
    }

    /// Puts every rank's `input` in the root's `output`. The others give an empty one.
    pub fn gather<T: Scalar>(&self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.call(spec(Operation::Gather, input).root(root), input, output)
    }

    /// Gives each rank its block of the root's `input`. The others give an empty one.
    pub fn scatter<T: Scalar>(&self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.call(spec(Operation::Scatter, output).root(root), input, output)
    }

    /// Puts every rank's `input` in every rank's `output`.
    pub fn all_gather<T: Scalar>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.call(spec(Operation::AllGather, input), input, output)
    }

    /// Makes block r of each rank's `input` a block of rank r's `output`.
    pub fn all_to_all<T: Scalar>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.call(
            spec(Operation::AllToAll, &input[..input.len() / self.size()]),
            input,
            output,
        )
    }

    /// Folds every rank's `input` into the root's `output`. The others give an empty one.
    pub fn reduce<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
        root: usize,
    ) -> Result<()> {
        self.call(
            spec(Operation::Reduce, input).operator(operator).root(root),
            input,
            output,
        )
    }

    /// Folds block r of every rank's `input` into rank r's `output`.
    pub fn reduce_scatter<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.call(
            spec(Operation::ReduceScatter, output).operator(operator),
            input,
            output,
        )
    }

    /// Folds every rank's `input` into every rank's `output`.
    pub fn all_reduce<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.call(
            spec(Operation::AllReduce, input).operator(operator),
            input,
            output,
        )
    }

    /// Folds the inputs of ranks 0 to r into rank r's `output`.
    pub fn scan<T: Scalar>(&self, input: &[T], output: &mut [T], operator: Operator) -> Result<()> {
        self.call(
            spec(Operation::Scan, input).operator(operator),
            input,
            output,
        )
    }

    /// Folds the inputs of the ranks before r into rank r's `output`. Rank 0 gets the identity.
    pub fn exclusive_scan<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.call(
            spec(Operation::ExclusiveScan, input).operator(operator),
            input,
            output,
        )
    }
}
