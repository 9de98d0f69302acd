//! One blocking call for each operation, over slices. All are collective.

use grainline::payload::{Element, Operator};

use super::Group;
use crate::error::Result;
use crate::scalar::Scalar;
use crate::spec::{Operation, Spec};

/// A blocking call has one step in flight, and a shallow ring stays in the cache.
const DEPTH: usize = 2;

fn spec<T: Scalar>(operation: Operation, block: &[T]) -> Spec {
    Spec::new(operation, T::ELEMENT, block.len()).depth(DEPTH)
}

impl Group {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.cached(&Spec::new(Operation::Barrier, Element::U8, 0).depth(DEPTH))?
            .run::<u8>(&[], &mut [])
    }

    /// Copies the root's `data` to every other rank's.
    pub fn broadcast<T: Scalar>(&self, data: &mut [T], root: usize) -> Result<()> {
        let exchange = self.cached(&spec(Operation::Broadcast, data).root(root))?;
        match self.rank() == root {
            true => exchange.run(data, &mut []),
            false => exchange.run(&[], data),
        }
    }

    /// Puts every rank's `input` in the root's `output`. The others give an empty one.
    pub fn gather<T: Scalar>(&self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.cached(&spec(Operation::Gather, input).root(root))?
            .run(input, output)
    }

    /// Gives each rank its block of the root's `input`. The others give an empty one.
    pub fn scatter<T: Scalar>(&self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.cached(&spec(Operation::Scatter, output).root(root))?
            .run(input, output)
    }

    /// Puts every rank's `input` in every rank's `output`.
    pub fn all_gather<T: Scalar>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.cached(&spec(Operation::AllGather, input))?
            .run(input, output)
    }

    /// Makes block r of each rank's `input` a block of rank r's `output`.
    pub fn all_to_all<T: Scalar>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.cached(&spec(
            Operation::AllToAll,
            &input[..input.len() / self.size()],
        ))?
        .run(input, output)
    }

    /// Folds every rank's `input` into the root's `output`. The others give an empty one.
    pub fn reduce<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
        root: usize,
    ) -> Result<()> {
        self.cached(&spec(Operation::Reduce, input).operator(operator).root(root))?
            .run(input, output)
    }

    /// Folds block r of every rank's `input` into rank r's `output`.
    pub fn reduce_scatter<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.cached(&spec(Operation::ReduceScatter, output).operator(operator))?
            .run(input, output)
    }

    /// Folds every rank's `input` into every rank's `output`.
    pub fn all_reduce<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.cached(&spec(Operation::AllReduce, input).operator(operator))?
            .run(input, output)
    }

    /// Folds the inputs of ranks 0 to r into rank r's `output`.
    pub fn scan<T: Scalar>(&self, input: &[T], output: &mut [T], operator: Operator) -> Result<()> {
        self.cached(&spec(Operation::Scan, input).operator(operator))?
            .run(input, output)
    }

    /// Folds the inputs of the ranks before r into rank r's `output`. Rank 0 gets the identity.
    pub fn exclusive_scan<T: Scalar>(
        &self,
        input: &[T],
        output: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.cached(&spec(Operation::ExclusiveScan, input).operator(operator))?
            .run(input, output)
    }
}
