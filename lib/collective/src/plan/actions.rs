//! The actions that plans are made of, and the builder that algorithms write them into.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::layout::Layout;
use crate::spec::Operation;

/// The most flows that one rank writes for an exchange.
pub(crate) const PHASES: usize = 3;
/// The phase that the caller fills.
pub(crate) const INPUT: usize = 0;

/// One of an exchange's flows: the one that `rank` writes in `phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Source {
    pub rank: usize,
    pub phase: usize,
}

impl Source {
    pub fn index(self) -> usize {
        self.rank * PHASES + self.phase
    }

    pub fn at(self, offset: usize, len: usize) -> Span {
        Place::Flow(self).at(offset, len)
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

impl Place {
    pub fn at(self, offset: usize, len: usize) -> Span {
        let place = self;
        Span { place, offset, len }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub place: Place,
    pub offset: usize,
    pub len: usize,
}

pub(super) fn input(rank: usize, bytes: Range<usize>) -> Span {
    Source { rank, phase: INPUT }.at(bytes.start, bytes.len())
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
    /// To the first from the second.
    Copy(Span, Span),
    /// To the span, from left to right.
    Fold(Span, Vec<Span>),
    /// The part of the result at this offset lies in a flow: copies it if it is wanted elsewhere.
    Lend(usize, Span),
    /// Publishes this rank's phase, once everything before has completed.
    Publish(usize),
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
    /// The stretches of the result, each with its offset there, by segment and then by rank.
    pub parts: Vec<(usize, Span)>,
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
        let spans = self.actions.iter().flat_map(|action| match action {
            Action::Copy(_, from) | Action::Lend(_, from) => std::slice::from_ref(from),
            Action::Fold(_, operands) => operands,
            _ => &[],
        });
        spans.filter_map(|span| match span.place {
            Place::Flow(source) => Some((source, span.offset..span.offset + span.len)),
            _ => None,
        })
    }
}

/// A plan being written. It adds the waits, and drops work on no bytes.
pub(super) struct PlanBuilder<'a> {
    pub layout: Layout<'a>,
    pub rank: usize,
    plan: Plan,
    /// The other ranks' flows that are read, and whether the result borrows each.
    read: BTreeMap<Source, bool>,
    /// By segment and rank.
    parts: BTreeMap<(usize, usize), (usize, Span)>,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(layout: Layout<'a>, rank: usize) -> Self {
        let mut plan = Plan::default();
        plan.lengths[INPUT] = layout.input_len(rank);
        (plan.capacities, plan.output_len) = (plan.lengths, layout.output_len(rank));
        Self {
            layout,
            rank,
            plan,
            read: BTreeMap::new(),
            parts: BTreeMap::new(),
        }
    }

    /// Whether this rank gets a result.
    pub fn receives(&self) -> bool {
        let spec = self.layout.spec;
        !matches!(spec.operation, Operation::Gather | Operation::Reduce) || self.rank == spec.root
    }

    /// A rank's whole input.
    pub fn input(&self, rank: usize) -> Span {
        input(rank, 0..self.layout.input_len(rank))
    }

    pub fn output(&self) -> Span {
        Place::Output.at(0, self.plan.output_len)
    }

    fn read(&mut self, span: Span, borrows: bool) {
        if let Place::Flow(source) = span.place
            && source.rank != self.rank
        {
            *self.read.entry(source).or_insert_with(|| {
                self.plan.actions.push(Action::Wait(source));
                false
            }) |= borrows;
        }
    }

    fn push(&mut self, len: usize, action: Action) {
        self.plan.actions.extend((len > 0).then_some(action));
    }

    /// Takes the slot of one of this rank's phases, of which it will publish the `len` bytes returned.
    pub fn open(&mut self, phase: usize, len: usize, capacity: usize) -> Span {
        (self.plan.lengths[phase], self.plan.capacities[phase]) = (len, capacity);
        self.plan.actions.push(Action::Open(phase));
        let rank = self.rank;
        Source { rank, phase }.at(0, len)
    }

    pub fn publish(&mut self, phase: usize) {
        self.plan.actions.push(Action::Publish(phase));
    }

    pub fn copy(&mut self, to: Span, from: Span) {
        self.read(from, false);
        self.plan.computes |= to.place == Place::Output;
        self.push(to.len, Action::Copy(to, from));
    }

    /// Folds `operands` in order. With none, the result is the identity.
    pub fn fold(&mut self, to: Span, operands: impl IntoIterator<Item = Span>) {
        let operands = Vec::from_iter(operands);
        if operands.is_empty() {
            return self.copy(to, Place::Identity.at(0, to.len));
        }
        operands.iter().for_each(|&span| self.read(span, false));
        self.plan.computes |= to.place == Place::Output;
        self.push(to.len, Action::Fold(to, operands));
    }

    /// Makes `from` the part of the result at `offset`; `order` is its segment and rank.
    pub fn lend(&mut self, order: (usize, usize), offset: usize, from: Span) {
        self.read(from, true);
        self.parts.insert(order, (offset, from));
        self.push(from.len, Action::Lend(offset, from));
    }

    /// Lends a rank's block of a gathered result, segment by segment.
    pub fn lend_block(&mut self, rank: usize, from: Span) {
        for (segment, (in_block, in_whole, len)) in self.layout.segments(rank).enumerate() {
            let from = from.place.at(from.offset + in_block, len);
            self.lend((segment, rank), in_whole, from);
        }
    }

    /// Makes the result of the shares that `sources` publish, starting with share `first`.
    pub fn collect_shares(&mut self, sources: Vec<Source>, first: usize) {
        let ways = sources.len();
        let lends = self.layout.lends_shares(ways);
        for index in from_own(first, ways) {
            let share = self.layout.share(index, ways);
            let from = sources[index].at(0, share.len());
            match lends {
                true => self.lend((0, index), share.start, from),
                false => self.copy(Place::Output.at(share.start, share.len()), from),
            }
        }
        let stride = self.layout.share_capacity(ways);
        self.plan.shares = lends.then_some(Shares { sources, stride });
    }

    pub fn finish(self) -> Plan {
        let (output, mut plan) = (self.output(), self.plan);
        (plan.borrowed, plan.consumed) = self.read.keys().partition(|it| self.read[it]);
        let is_passive = |action: &Action| matches!(action, Action::Wait(_) | Action::Lend(..));
        plan.only_lends = plan.actions.iter().all(is_passive);
        if plan.computes || plan.shares.is_some() {
            plan.parts = vec![(0, output)];
        } else if self.layout.spec.operation != Operation::Barrier {
            plan.parts = self.parts.into_values().collect();
        }
        plan
    }
}
