//! What an exchange does: the operation, its type and its sizes.

use std::fmt;
use std::str::FromStr;

use grainline::payload::{Device, Element, Operator};

use crate::error::{Error, Result, require};

/// The most ranks in a group.
pub const MAX_RANKS: usize = 128;
/// The most steps in flight.
pub(crate) const MAX_DEPTH: usize = 32;
/// The most bytes in one rank's input or output.
const MAX_BYTES: usize = 1 << 31;
const MAX_SEGMENTS: usize = 4096;

macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident, $what:literal, { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)+
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The name that `Display` prints and `FromStr` reads.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::ALL.iter().copied().find(|value| value.as_str() == text).ok_or_else(|| {
                    Error::Invalid(format!("{text:?} is no {}; use one of {}", $what, [$($text),+].join(", ")))
                })
            }
        }
    };
}

named_enum!(
    /// A collective operation. Sizes are in blocks of `count` elements, among n ranks.
    Operation, "operation", {
    /// No rank goes on until all have arrived.
    Barrier = "barrier",
    /// The root's block goes to every rank.
    Broadcast = "broadcast",
    /// The root gets every rank's block, in rank order.
    Gather = "gather",
    /// Rank r gets block r of the root's n.
    Scatter = "scatter",
    /// Every rank gets every rank's block, in rank order.
    AllGather = "all-gather",
    /// Rank r gets block r of every rank's n, in rank order.
    AllToAll = "all-to-all",
    /// The root gets the fold of every rank's block.
    Reduce = "reduce",
    /// Rank r gets the fold of block r of every rank's n.
    ReduceScatter = "reduce-scatter",
    /// Every rank gets the fold of every rank's block.
    AllReduce = "all-reduce",
    /// Rank r gets the fold of the blocks of ranks 0 to r.
    Scan = "scan",
    /// Rank r gets the fold of the blocks of the ranks before it; rank 0 gets the identity.
    ExclusiveScan = "exclusive-scan",
});

named_enum!(
    /// How an operation is carried out.
    Algorithm, "algorithm", {
    /// Each rank reads what it needs straight from the inputs.
    OneShot = "one-shot",
    /// Each rank folds a share, then the shares are gathered.
    TwoShot = "two-shot",
    /// All-to-all in which rank r reads its blocks starting from rank r + 1.
    Pairwise = "pairwise",
    /// All-to-all in which node leaders gather, exchange and hand out every block.
    Aggregated = "aggregated",
    /// Node leaders combine their node's inputs, and only they send between nodes.
    Hierarchical = "hierarchical",
});

impl Operation {
    /// The algorithms that can carry this operation out.
    pub fn algorithms(self) -> &'static [Algorithm] {
        use Algorithm::*;
        match self {
            Self::Broadcast | Self::Gather | Self::Scatter | Self::ReduceScatter => &[OneShot],
            Self::Barrier | Self::AllGather | Self::Scan | Self::ExclusiveScan => {
                &[OneShot, Hierarchical]
            }
            Self::AllToAll => &[Pairwise, Aggregated, Hierarchical],
            Self::Reduce => &[OneShot, TwoShot],
            Self::AllReduce => &[OneShot, TwoShot, Hierarchical],
        }
    }

    /// Whether elements are combined with an [`Operator`], rather than only moved.
    pub fn folds(self) -> bool {
        use Operation::*;
        matches!(
            self,
            Reduce | ReduceScatter | AllReduce | Scan | ExclusiveScan
        )
    }

    /// Whether the input or the output holds a block for each rank.
    pub fn has_block_for_each_rank(self) -> bool {
        use Operation::*;
        matches!(
            self,
            Gather | Scatter | AllGather | AllToAll | ReduceScatter
        )
    }

    /// Whether one rank has a special part.
    pub fn has_root(self) -> bool {
        matches!(
            self,
            Self::Broadcast | Self::Gather | Self::Scatter | Self::Reduce
        )
    }
}

/// How blocks lie in the buffer that holds one for each rank. Tables are `(offset, length)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Even,
    Blocks(Vec<(usize, usize)>),
    Segments(Vec<(usize, usize)>),
}

/// The fixed properties of an exchange. Every rank gives the same, apart from the device.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub(crate) operation: Operation,
    pub(crate) element: Element,
    pub(crate) max_count: usize,
    pub(crate) operator: Operator,
    pub(crate) root: usize,
    pub(crate) depth: usize,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) regroup_floats: bool,
    pub(crate) shape: Shape,
    pub(crate) device: Option<Device>,
}

impl Spec {
    /// An operation on blocks of at most `max_count` elements in host memory.
    pub fn new(operation: Operation, element: Element, max_count: usize) -> Self {
        Self {
            operation,
            element,
            max_count,
            operator: Operator::Sum,
            root: 0,
            depth: 4,
            algorithm: None,
            regroup_floats: false,
            shape: Shape::Even,
            device: None,
        }
    }

    /// How elements are combined. The default is their sum.
    #[must_use]
    pub fn operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    /// The root of a broadcast, gather, scatter or reduce. The default is rank 0.
    #[must_use]
    pub fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// How many steps may be in flight or held, from 2 to 32. The default is 4.
    #[must_use]
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// Uses this algorithm, whatever the selector would choose.
    #[must_use]
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self {
            algorithm: Some(algorithm),
            ..self
        }
    }

    /// Lets a floating-point sum or product be folded node by node.
    ///
    /// All ranks still get the same bits, but those depend on how ranks are placed on nodes.
    #[must_use]
    pub fn regroup_floats(self) -> Self {
        Self {
            regroup_floats: true,
            ..self
        }
    }

    /// Gives each rank's block its own `(offset, length)`, in elements.
    ///
    /// The table describes the output of a gather or all-gather, and the input of a scatter,
    /// reduce-scatter or all-to-all. `max_count` is then the length of that whole buffer, and is
    /// the count of every step. Blocks of an input may overlap.
    #[must_use]
    pub fn blocks(self, table: Vec<(usize, usize)>) -> Self {
        Self {
            shape: Shape::Blocks(table),
            ..self
        }
    }

    /// Splits each block of a gather, all-gather or scatter into `(offset, length)` segments,
    /// such as the planes of a picture.
    ///
    /// The whole buffer is ordered by segment and then by rank: among n ranks, rank r's segment
    /// lies at `n * offset + r * length`. `max_count` is the count of every step.
    #[must_use]
    pub fn segments(self, table: Vec<(usize, usize)>) -> Self {
        Self {
            shape: Shape::Segments(table),
            ..self
        }
    }

    /// Keeps the payloads in this device's memory. Ranks may name different devices.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self {
            device: Some(device),
            ..self
        }
    }

    /// The operation.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The type of the elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The largest count of a step.
    pub fn max_count(&self) -> usize {
        self.max_count
    }

    /// Whether folding node by node is exact, or has been allowed.
    pub(crate) fn may_regroup(&self) -> bool {
        let float = matches!(
            self.element,
            Element::F32 | Element::F64 | Element::F16 | Element::Bf16
        );
        let rounds = float && matches!(self.operator, Operator::Sum | Operator::Product);
        self.regroup_floats || !(self.operation.folds() && rounds)
    }

    /// Whether the largest step's buffers are within the limit.
    pub(crate) fn fits(&self, ranks: usize) -> bool {
        let blocks = match self.shape {
            _ if self.operation == Operation::Barrier => return self.max_count == 0,
            Shape::Blocks(_) if self.operation != Operation::AllToAll => 1,
            _ if self.operation.has_block_for_each_rank() => ranks,
            _ => 1,
        };
        self.max_count <= MAX_BYTES / self.element.size() / blocks
    }

    pub(crate) fn validate(&self, ranks: usize) -> Result<()> {
        use Operation::*;
        let Self {
            operation,
            root,
            depth,
            max_count,
            ..
        } = *self;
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

    /// The text that ranks compare. It leaves out what the operation ignores.
    pub(crate) fn fingerprint(&self) -> String {
        let mut text = format!(
            "{} of up to {} {}",
            self.operation, self.max_count, self.element
        );
        if self.operation.folds() {
            text += &format!(" by {}", self.operator);
        }
        if self.operation.has_root() {
            text += &format!(", root {}", self.root);
        }
        text += &format!(", depth {}", self.depth);
        if let Some(algorithm) = self.algorithm {
            text += &format!(", {algorithm}");
        }
        if self.regroup_floats {
            text += ", regrouped";
        }
        let digest = |table: &[(usize, usize)]| {
            let numbers = table
                .iter()
                .flat_map(|&(offset, len)| [offset as u64, len as u64]);
            let bytes: Vec<u8> = numbers.flat_map(u64::to_le_bytes).collect();
            uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, &bytes).simple()
        };
        match &self.shape {
            Shape::Even => {}
            Shape::Blocks(table) => text += &format!(", blocks {}", digest(table)),
            Shape::Segments(table) => text += &format!(", segments {}", digest(table)),
        }
        text + if self.device.is_some() {
            ", on a device"
        } else {
            ", on the host"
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
    let mut sorted: Vec<_> = table
        .iter()
        .filter(|(_, len)| disjoint && *len > 0)
        .collect();
    sorted.sort_unstable();
    for pair in sorted.windows(2) {
        require!(
            pair[0].0 + pair[0].1 <= pair[1].0,
            "the table entries {:?} and {:?} overlap",
            pair[0],
            pair[1]
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn names_round_trip() {
        for &operation in Operation::ALL {
            assert_eq!(
                operation.to_string().parse::<Operation>().unwrap(),
                operation
            );
        }
        assert!(
            "ring"
                .parse::<Algorithm>()
                .unwrap_err()
                .to_string()
                .contains("two-shot")
        );
    }
}
