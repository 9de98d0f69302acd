//! The operations, and the algorithms that carry them out.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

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

    /// The blocks in a rank's larger buffer.
    pub(crate) fn blocks(self, ranks: usize) -> usize {
        if self.has_block_for_each_rank() {
            ranks
        } else {
            1
        }
    }

    /// Whether no rank completes a step before all have started it.
    pub(crate) fn waits_for_every_rank(self) -> bool {
        !self.has_root() && !matches!(self, Self::Scan | Self::ExclusiveScan)
    }

    /// Whether one rank has a special part.
    pub(crate) fn has_root(self) -> bool {
        matches!(
            self,
            Self::Broadcast | Self::Gather | Self::Scatter | Self::Reduce
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
