//! Inputs whose results are known, to check each case with.

use anyhow::{Result, ensure};
use grainline_collective::{Element, Operation, Operator, bf16, f16};

pub(crate) struct Check {
    pub operation: Operation,
    pub element: Element,
    pub operator: Operator,
    pub ranks: usize,
    pub count: usize,
}

impl Check {
    /// Small whole numbers, whose folds are exact in every type and order.
    fn value(&self, rank: usize, index: usize) -> u64 {
        match self.operator {
            _ if !self.operation.folds() => ((index + 7 * rank) % 97) as u64,
            Operator::Product => 1 + u64::from((index + rank).is_multiple_of(61)),
            _ => ((index + rank * rank) % 3) as u64,
        }
    }

    fn encode(&self, value: u64) -> [u8; 8] {
        let bits = match self.element {
            Element::F32 => (value as f32).to_bits().into(),
            Element::F64 => (value as f64).to_bits(),
            Element::F16 => f16::from_f32(value as f32).to_bits().into(),
            Element::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            _ => value,
        };
        bits.to_le_bytes()
    }

    pub fn input(&self, rank: usize, len: usize) -> Vec<u8> {
        let size = self.element.size();
        // The values repeat with this period.
        let period = (3 * 61 * 97).min(len / size);
        let values = (0..period)
            .flat_map(|index| self.encode(self.value(rank, index)).into_iter().take(size));
        let mut input = values
            .collect::<Vec<_>>()
            .repeat((len / size).div_ceil(period.max(1)));
        input.truncate(len);
        input
    }

    /// `None` for the identity that rank 0 gets of an exclusive scan.
    fn expected(&self, rank: usize, index: usize) -> Option<u64> {
        let (own, block, within) = (rank * self.count, index / self.count, index % self.count);
        let fold = |ranks: usize, index| {
            (0..ranks)
                .map(|rank| self.value(rank, index))
                .reduce(|a, b| match self.operator {
                    Operator::Sum => a + b,
                    Operator::Product => a * b,
                    Operator::Min => a.min(b),
                    Operator::Max => a.max(b),
                })
        };
        match self.operation {
            Operation::Scatter => Some(self.value(0, own + index)),
            Operation::AllToAll => Some(self.value(block, own + within)),
            Operation::Reduce | Operation::AllReduce => fold(self.ranks, index),
            Operation::ReduceScatter => fold(self.ranks, own + index),
            Operation::Scan => fold(rank + 1, index),
            Operation::ExclusiveScan => fold(rank, index),
            _ => Some(self.value(block, within)),
        }
    }

    /// Compares a few thousand elements spread over the output, and its last.
    pub fn verify(&self, rank: usize, output: &[u8]) -> Result<()> {
        let size = self.element.size();
        let elements = output.len() / size;
        for index in (0..elements)
            .step_by((elements / 4096) | 1)
            .chain(elements.checked_sub(1))
        {
            let right = |value| output[index * size..][..size] == self.encode(value)[..size];
            ensure!(
                self.expected(rank, index).is_none_or(right),
                "{}: element {index} is wrong on rank {rank}",
                self.operation
            );
        }
        Ok(())
    }
}
