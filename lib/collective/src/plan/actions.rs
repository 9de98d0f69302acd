//! The actions that plans are made of, and the builder that algorithms write them into.

use std::ops::Range;

use crate::layout::Layout;
use crate::spec::{MAX_RANKS, Operation};

/// The most flows that one rank writes for an exchange.
pub(crate) const PHASES: usize = 3;
/// The phase that the caller fills.
pub(crate) const INPUT: usize = 0;

/// One of an exchange's flows: the one that `rank` writes in `phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub rank: usize,
    pub phase: usize,
}

impl Source {
    pub fn index(self) -> usize {
        self.rank * PHASES + self.phase
    }

    pub fn at(self, offset: usize) -> Span {
        Span {
            place: Place::Flow(self),
            offset,
        }
    }

    pub fn all(ranks: usize) -> impl Iterator<Item = Self> {
        (0..ranks).flat_map(|rank| (0..PHASES).map(move |phase| Self { rank, phase }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// This step's slot of a flow.
    Flow(Source),
    /// The caller's output, or private memory if there is none.
    Output,
    /// A block filled with the operator's identity.
    Identity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub place: Place,
    pub offset: usize,
}

pub(super) fn input(rank: usize, offset: usize) -> Span {
    Source { rank, phase: INPUT }.at(offset)
}

pub(super) fn output(offset: usize) -> Span {
    Span {
        place: Place::Output,
        offset,
    }
}

/// Every rank from `rank` on, wrapping round: its own data needs no wait, and no two ranks
/// start on the same peer.
pub(super) fn from_own(rank: usize, ranks: usize) -> impl Iterator<Item = usize> {
    (rank..ranks).chain(0..rank)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Waits until the consumers of this rank's phase have released the slot, and takes it.
    Open(usize),
    /// Waits until the source has published this step.
    Wait(Source),
    Copy {
        to: Span,
        from: Span,
        len: usize,
    },
    /// Folds a range of [`Plan::operands`] from left to right.
    Fold {
        to: Span,
        operands: Range<usize>,
        len: usize,
    },
    /// Part of the result lies in a flow: copies it if the result is wanted elsewhere.
    Lend {
        offset: usize,
        from: Span,
        len: usize,
    },
    /// Publishes this rank's phase, once everything before has completed.
    Publish(usize),
}

/// A stretch of the result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub offset: usize,
    pub from: Span,
    pub len: usize,
}

/// A result that is one part to the caller, but lies in the slots of several flows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shares {
    pub sources: Vec<Source>,
    /// How far apart the shares start in the result.
    pub stride: usize,
}

/// What one rank does in one step, after its input has been published.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub actions: Vec<Action>,
    pub operands: Vec<Span>,
    /// The result, by segment and then by rank.
    pub parts: Vec<Part>,
    pub shares: Option<Shares>,
    /// Other ranks' flows that are released as soon as the actions have completed.
    pub consumed: Vec<Source>,
    /// Other ranks' flows that hold parts of the result, and are released with it.
    pub borrowed: Vec<Source>,
    /// The bytes that this step publishes in each phase.
    pub lengths: [usize; PHASES],
    /// The room that each phase needs for any step up to this count.
    pub capacities: [usize; PHASES],
    pub output_len: usize,
    /// Whether any action other than a lend writes the output.
    pub computes: bool,
    /// Whether there is nothing to do but wait, unless the caller gives an output.
    pub only_lends: bool,
}

impl Plan {
    /// Every range that the actions read.
    pub fn reads(&self) -> impl Iterator<Item = (Source, Range<usize>)> {
        let spans = self.actions.iter().flat_map(|action| {
            let (spans, len) = match action {
                Action::Copy { from, len, .. } | Action::Lend { from, len, .. } => {
                    (std::slice::from_ref(from), *len)
                }
                Action::Fold { operands, len, .. } => (&self.operands[operands.clone()], *len),
                _ => (&[][..], 0),
            };
            spans.iter().map(move |span| (*span, len))
        });
        spans.filter_map(|(span, len)| match span.place {
            Place::Flow(source) => Some((source, span.offset..span.offset + len)),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Use {
    None,
    Consumed,
    Borrowed,
}

/// A plan being written. It adds the waits, and drops work on no bytes.
pub(super) struct PlanBuilder<'a> {
    pub layout: Layout<'a>,
    pub rank: usize,
    plan: Plan,
    uses: [Use; MAX_RANKS * PHASES],
    parts: Vec<((usize, usize), Part)>,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(layout: Layout<'a>, rank: usize) -> Self {
        let mut plan = Plan {
            output_len: layout.output_len(rank),
            ..Plan::default()
        };
        plan.lengths[INPUT] = layout.input_len(rank);
        plan.capacities[INPUT] = layout.input_len(rank);
        Self {
            layout,
            rank,
            plan,
            uses: [Use::None; _],
            parts: Vec::new(),
        }
    }

    /// Whether this rank gets a result.
    pub fn receives(&self) -> bool {
        let spec = self.layout.spec;
        !matches!(spec.operation, Operation::Gather | Operation::Reduce) || self.rank == spec.root
    }

    fn read(&mut self, span: Span, how: Use) {
        if let Place::Flow(source) = span.place
            && source.rank != self.rank
        {
            let used = &mut self.uses[source.index()];
            if *used == Use::None {
                self.plan.actions.push(Action::Wait(source));
            }
            if *used < how {
                *used = how;
            }
        }
    }

    /// Opens one of this rank's phases, lets `fill` write `len` bytes of it, and publishes it.
    pub fn phase(
        &mut self,
        phase: usize,
        len: usize,
        capacity: usize,
        fill: impl FnOnce(&mut Self, Source),
    ) {
        self.plan.lengths[phase] = len;
        self.plan.capacities[phase] = capacity;
        self.plan.actions.push(Action::Open(phase));
        fill(
            self,
            Source {
                rank: self.rank,
                phase,
            },
        );
        self.plan.actions.push(Action::Publish(phase));
    }

    pub fn copy(&mut self, to: Span, from: Span, len: usize) {
        self.read(from, Use::Consumed);
        self.plan.computes |= to.place == Place::Output;
        if len > 0 {
            self.plan.actions.push(Action::Copy { to, from, len });
        }
    }

    /// Folds `operands` in order. With none, the result is the identity.
    pub fn fold(&mut self, to: Span, operands: impl IntoIterator<Item = Span>, len: usize) {
        let first = self.plan.operands.len();
        for operand in operands {
            self.read(operand, Use::Consumed);
            self.plan.operands.push(operand);
        }
        let operands = first..self.plan.operands.len();
        if operands.is_empty() {
            return self.copy(
                to,
                Span {
                    place: Place::Identity,
                    offset: 0,
                },
                len,
            );
        }
        self.plan.computes |= to.place == Place::Output;
        if len > 0 {
            self.plan.actions.push(Action::Fold { to, operands, len });
        }
    }

    /// Makes `from` the part of the result at `offset`; `order` is its segment and rank.
    pub fn lend(&mut self, order: (usize, usize), offset: usize, from: Span, len: usize) {
        self.read(from, Use::Borrowed);
        self.parts.push((order, Part { offset, from, len }));
        if len > 0 {
            self.plan.actions.push(Action::Lend { offset, from, len });
        }
    }

    /// Lends a rank's block of a gathered result, segment by segment.
    pub fn lend_block(&mut self, rank: usize, from: Span) {
        for (segment, piece) in self.layout.pieces(rank).enumerate() {
            let from = Span {
                offset: from.offset + piece.in_block,
                ..from
            };
            self.lend((segment, rank), piece.in_whole, from, piece.len);
        }
    }

    /// Makes the result of the shares that `sources` publish, starting with share `first`.
    pub fn collect_shares(&mut self, sources: Vec<Source>, first: usize) {
        let ways = sources.len();
        let lends = self.layout.lends_shares(ways);
        for index in from_own(first, ways) {
            let (share, from) = (self.layout.share(index, ways), sources[index].at(0));
            if lends {
                self.lend((0, index), share.start, from, share.len());
            } else {
                self.copy(output(share.start), from, share.len());
            }
        }
        let stride = self.layout.share_capacity(ways);
        self.plan.shares = lends.then_some(Shares { sources, stride });
    }

    pub fn finish(mut self) -> Plan {
        for source in Source::all(self.layout.ranks) {
            match self.uses[source.index()] {
                Use::None => {}
                Use::Consumed => self.plan.consumed.push(source),
                Use::Borrowed => self.plan.borrowed.push(source),
            }
        }
        self.plan.only_lends = self
            .plan
            .actions
            .iter()
            .all(|action| matches!(action, Action::Wait(_) | Action::Lend { .. }));
        self.parts.sort_unstable_by_key(|(order, _)| *order);
        if self.plan.computes || self.plan.shares.is_some() {
            self.plan.parts = vec![Part {
                offset: 0,
                from: output(0),
                len: self.plan.output_len,
            }];
        } else if self.layout.spec.operation != Operation::Barrier {
            self.plan.parts = self.parts.into_iter().map(|(_, part)| part).collect();
        }
        self.plan
    }
}
