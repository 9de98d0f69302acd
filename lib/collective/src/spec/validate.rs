//! The limits of a specification, and the errors that name them.

use super::{Algorithm, MAX_DEPTH, Operation, Shape, Spec};
use crate::error::{Result, require};

/// The most bytes in one rank's input or output.
const MAX_BYTES: usize = 1 << 31;
const MAX_SEGMENTS: usize = 4096;

impl Spec {
    /// Whether the largest step's buffers are within the limit.
    pub(crate) fn fits(&self, ranks: usize) -> bool {
        let blocks = match self.shape {
            _ if self.operation == Operation::Barrier => return self.max_count == 0,
            Shape::Blocks(_) if self.operation != Operation::AllToAll => 1,
            _ => self.operation.blocks(ranks),
        };
        self.max_count <= MAX_BYTES / self.element.size() / blocks
    }

    pub(crate) fn validate(&self, ranks: usize) -> Result<()> {
        use Operation::*;
        let (operation, root, depth) = (self.operation, self.root, self.depth);
        let max_count = self.max_count;
        require!(root < ranks, "root {root} is not one of the {ranks} ranks");
        require!(
            (2..=MAX_DEPTH).contains(&depth),
            "the depth must be from 2 to {MAX_DEPTH}, not {depth}"
        );
        require!(
            operation != Barrier || max_count == 0,
            "a barrier carries no elements"
        );
        require!(
            self.fits(ranks),
            "{operation} of {max_count} elements needs a buffer over the limit of 2 GiB; split it into steps"
        );
        if let Some(algorithm) = self.algorithm {
            require!(
                operation.algorithms().contains(&algorithm),
                "there is no {algorithm} {operation}"
            );
            require!(
                algorithm != Algorithm::Hierarchical || self.may_regroup(),
                "a hierarchical {operation} changes how floats are rounded; ask to regroup floats to allow that"
            );
        }
        match &self.shape {
            Shape::Even => Ok(()),
            Shape::Blocks(table) => {
                require!(
                    operation.has_block_for_each_rank(),
                    "{operation} has no uneven form"
                );
                require!(
                    table.len() == ranks,
                    "the table has {} blocks for {ranks} ranks",
                    table.len()
                );
                check_table(table, max_count, matches!(operation, Gather | AllGather))
            }
            Shape::Segments(table) => {
                require!(
                    matches!(operation, Gather | AllGather | Scatter),
                    "{operation} has no segmented form"
                );
                require!(
                    (1..=MAX_SEGMENTS).contains(&table.len()),
                    "give from 1 to {MAX_SEGMENTS} segments"
                );
                check_table(table, max_count, true)
            }
        }
    }
}

fn check_table(table: &[(usize, usize)], count: usize, disjoint: bool) -> Result<()> {
    for &(offset, len) in table {
        require!(
            offset <= count && len <= count - offset,
            "the table entry ({offset}, {len}) ends beyond the buffer's {count} elements"
        );
    }
    let mut sorted = Vec::from_iter(table.iter().filter(|(_, len)| disjoint && *len > 0));
    sorted.sort_unstable();
    for (a, b) in sorted.iter().zip(sorted.iter().skip(1)) {
        require!(
            a.0 + a.1 <= b.0,
            "the table entries {a:?} and {b:?} overlap"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use grainline::payload::Element;

    use super::*;
    use Operation::*;

    #[test]
    fn bad_specifications_say_what_is_wrong() {
        let spec = |operation, count| Spec::new(operation, Element::F32, count);
        for (spec, words) in [
            (spec(Gather, 1).root(2), "root 2"),
            (spec(Gather, 1).depth(1), "depth"),
            (spec(Gather, 1).depth(33), "depth"),
            (spec(Barrier, 1), "no elements"),
            (spec(AllReduce, usize::MAX), "2 GiB"),
            (spec(AllGather, 1 << 29), "2 GiB"),
            (
                spec(Gather, 1).algorithm(Algorithm::TwoShot),
                "no two-shot gather",
            ),
            (spec(Scan, 1).algorithm(Algorithm::Hierarchical), "regroup"),
            (spec(Scan, 2).blocks(vec![(0, 1), (1, 1)]), "no uneven"),
            (spec(Gather, 2).blocks(vec![(0, 1)]), "1 blocks for 2"),
            (spec(Gather, 3).blocks(vec![(0, 2), (1, 2)]), "overlap"),
            (
                spec(Scatter, 3).blocks(vec![(0, 2), (usize::MAX, 2)]),
                "beyond",
            ),
            (spec(AllToAll, 3).segments(vec![(0, 3)]), "no segmented"),
            (spec(AllGather, 3).segments(vec![]), "segments"),
        ] {
            let message = spec.validate(2).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
        spec(Scatter, 3)
            .blocks(vec![(0, 2), (1, 2)])
            .validate(2)
            .unwrap();
    }
}
