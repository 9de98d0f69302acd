//! Where each rank's bytes lie in the inputs and outputs of one step.

use std::ops::Range;

use crate::error::{Error, Result, require};
use crate::spec::{Operation, Shape, Spec};

/// Shares of at least this many bytes are worth mapping rather than copying.
const MAPPED_SHARE_FROM: usize = 32 << 10;
/// Plans are the same on every machine, so this is not the page size of this one.
const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

/// A valid specification at one count. Everything is in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    pub spec: &'a Spec,
    pub ranks: usize,
    bytes: usize,
}

impl<'a> Layout<'a> {
    pub fn new(spec: &'a Spec, ranks: usize, count: usize) -> Result<Self> {
        let max = spec.max_count;
        require!(
            count <= max,
            "a step of {count} elements is over this exchange's largest, {max}"
        );
        require!(
            count == max || spec.shape == Shape::Even,
            "every step of an exchange with a table has its count, {max}, not {count}"
        );
        Ok(Self {
            spec,
            ranks,
            bytes: count * spec.element.size(),
        })
    }

    /// At a count of one.
    pub fn unit(spec: &'a Spec, ranks: usize) -> Self {
        let bytes = spec.element.size();
        Self { spec, ranks, bytes }
    }

    /// How many times this layout goes into `rank`'s buffers, unless the count is fixed.
    pub fn count_for(&self, rank: usize, input: usize, output: usize) -> Result<usize> {
        if self.spec.shape != Shape::Even || self.spec.operation == Operation::Barrier {
            return Ok(self.spec.max_count);
        }
        (input.checked_div(self.input_len(rank)))
            .or(output.checked_div(self.output_len(rank)))
            .ok_or_else(|| Error::Invalid("this rank has neither input nor output".into()))
    }

    /// A rank's block within the whole. Segments are not looked at: see [`Self::segments`].
    pub fn block(&self, rank: usize) -> Range<usize> {
        let size = self.spec.element.size();
        match &self.spec.shape {
            Shape::Blocks(table) => table[rank].0 * size..(table[rank].0 + table[rank].1) * size,
            _ => rank * self.bytes..(rank + 1) * self.bytes,
        }
    }

    /// For each segment of a rank's block: its offset there, its offset in the whole, and its length.
    pub fn segments(self, rank: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let (size, block) = (self.spec.element.size(), self.block(rank));
        let segments = match &self.spec.shape {
            Shape::Segments(table) => &table[..],
            _ => &[],
        };
        let whole_block = segments.is_empty().then_some((0, block.start, block.len()));
        let segments = segments.iter().map(move |&(offset, len)| {
            (
                offset * size,
                (offset * self.ranks + rank * len) * size,
                len * size,
            )
        });
        whole_block.into_iter().chain(segments)
    }

    fn whole_len(&self) -> usize {
        match self.spec.shape {
            Shape::Blocks(_) => self.bytes,
            _ => self.bytes * self.ranks,
        }
    }

    pub fn input_len(&self, rank: usize) -> usize {
        use Operation::*;
        match self.spec.operation {
            Broadcast | Scatter if rank != self.spec.root => 0,
            Scatter | AllToAll | ReduceScatter => self.whole_len(),
            _ => self.block(rank).len(),
        }
    }

    pub fn output_len(&self, rank: usize) -> usize {
        use Operation::*;
        match self.spec.operation {
            Gather | Reduce if rank != self.spec.root => 0,
            Gather | AllGather => self.whole_len(),
            AllToAll => self.ranks * self.block(rank).len(),
            _ => self.block(rank).len(),
        }
    }

    /// Whether a result of `ways` shares is lent where the shares lie. The count has no say: a
    /// flow is released in the same way in every step.
    pub fn lends_shares(&self, ways: usize) -> bool {
        let largest = self.spec.max_count * self.spec.element.size();
        self.spec.device.is_none() && largest / ways >= MAPPED_SHARE_FROM
    }

    /// The room for one of `ways` shares of a block.
    pub fn share_capacity(&self, ways: usize) -> usize {
        let is_lent = self.lends_shares(ways);
        let unit = if is_lent { PAGE } else { CACHE_LINE };
        self.bytes.div_ceil(ways).next_multiple_of(unit)
    }

    /// Share `index` of `ways`. The last ones may be short or empty.
    pub fn share(&self, index: usize, ways: usize) -> Range<usize> {
        let bound = |index: usize| (index * self.share_capacity(ways)).min(self.bytes);
        bound(index)..bound(index + 1)
    }
}
