//! Where each rank's bytes lie in the inputs and outputs of one step.

use std::ops::Range;

use crate::error::{Error, Result, require};
use crate::spec::{Operation, Shape, Spec};

/// Shares of at least this many bytes are worth mapping rather than copying.
const MAPPED_SHARE_FROM: usize = 32 << 10;
/// Plans are the same on every machine, so this is not the page size of this one.
const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

/// A stretch of one rank's block, and where it lies in the buffer that holds all the blocks.
pub(crate) struct Piece {
    pub in_block: usize,
    pub in_whole: usize,
    pub len: usize,
}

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

    /// The count of a step for which `rank` has buffers of these lengths.
    pub fn count_for(
        spec: &Spec,
        ranks: usize,
        rank: usize,
        input: usize,
        output: usize,
    ) -> Result<usize> {
        if spec.shape != Shape::Even || spec.operation == Operation::Barrier {
            return Ok(spec.max_count);
        }
        let unit = Layout {
            spec,
            ranks,
            bytes: spec.element.size(),
        };
        let count = input
            .checked_div(unit.input_len(rank))
            .or(output.checked_div(unit.output_len(rank)));
        count.ok_or_else(|| Error::Invalid("this rank has neither input nor output".into()))
    }

    /// A rank's block within the whole. Segments are not looked at: see [`Self::pieces`].
    pub fn block(&self, rank: usize) -> Range<usize> {
        let size = self.spec.element.size();
        match &self.spec.shape {
            Shape::Blocks(table) => table[rank].0 * size..(table[rank].0 + table[rank].1) * size,
            _ => rank * self.bytes..(rank + 1) * self.bytes,
        }
    }

    pub fn pieces(self, rank: usize) -> impl Iterator<Item = Piece> {
        let size = self.spec.element.size();
        let block = self.block(rank);
        let (whole_block, segments) = match &self.spec.shape {
            Shape::Segments(table) => (None, &table[..]),
            _ => (
                Some(Piece {
                    in_block: 0,
                    in_whole: block.start,
                    len: block.len(),
                }),
                &[][..],
            ),
        };
        whole_block
            .into_iter()
            .chain(segments.iter().map(move |&(offset, len)| Piece {
                in_block: offset * size,
                in_whole: (offset * self.ranks + rank * len) * size,
                len: len * size,
            }))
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
        let unit = if self.lends_shares(ways) {
            PAGE
        } else {
            CACHE_LINE
        };
        self.bytes.div_ceil(ways).next_multiple_of(unit)
    }

    /// Share `index` of `ways`. The last ones may be short or empty.
    pub fn share(&self, index: usize, ways: usize) -> Range<usize> {
        let bound = |index: usize| (index * self.share_capacity(ways)).min(self.bytes);
        bound(index)..bound(index + 1)
    }
}
