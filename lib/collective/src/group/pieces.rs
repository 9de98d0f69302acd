//! Runs a large blocking call on one node in pieces, so that its rings stay small and in the cache.
//!
//! All ranks must cut a call alike, and one that starts a step to wait for it later cannot cut it
//! at all. So a large call begins with a vote, and runs whole unless every rank is for pieces.

use grainline::payload::{Element, Operator, Region, Stream};

use super::Group;
use crate::error::{Error, Result};
use crate::exchange::{Exchange, overlap};
use crate::scalar::{region_of, region_of_mut};
use crate::spec::{MAX_DEPTH, Operation, Shape, Spec};

/// The most bytes that a rank gives the others in one piece.
const PIECE: usize = 512 << 10;
/// Among many ranks a piece is larger than that, since each block of it costs a wait.
const SMALLEST_BLOCK: usize = 64 << 10;

impl Spec {
    fn of_vote() -> Self {
        let spec = Self::new(Operation::AllReduce, Element::I64, 2).operator(Operator::Min);
        let is_vote = true;
        Self {
            is_vote,
            ..spec.depth(MAX_DEPTH)
        }
    }
}

impl Group {
    /// The count of a piece, if a call of this specification begins with a vote.
    fn piece_count(&self, spec: &Spec) -> Option<usize> {
        let blocks = match spec.operation {
            Operation::AllReduce | Operation::AllGather => 1,
            Operation::AllToAll | Operation::ReduceScatter => (self.size() - 1).max(1),
            // Some of their ranks wait for nobody, and so cannot wait for a vote.
            _ => return None,
        };
        let count = (PIECE >> blocks.ilog2()).max(SMALLEST_BLOCK) / spec.element.size();
        let is_cut = count < spec.max_count
            && (spec.device.is_none() && spec.shape == Shape::Even && spec.fits(self.size()))
            // Between nodes each piece would cost a round trip.
            && self.topology().nodes().len() == 1;
        is_cut.then_some(count)
    }

    fn find_or<E: From<Error>>(
        &self,
        spec: &Spec,
        make: &impl Fn(&Spec) -> Result<Exchange, E>,
    ) -> Result<Exchange, E> {
        self.find_cached(spec)?.map_or_else(|| make(spec), Ok)
    }

    /// Runs a call of the group from memory to memory, as [`Exchange::run_regions`] does, at the
    /// specification's count. Collective.
    ///
    /// This is for an interpreter whose signal handlers run on the calling thread. `make` is given
    /// each exchange that has yet to be made, and calls [`Self::cached`] in a way that it can
    /// interrupt. `is_interrupted` is asked after each 50 ms of any other wait.
    ///
    /// # Safety
    ///
    /// As for [`Exchange::run_regions`].
    pub unsafe fn run_call<E: From<Error>>(
        &self,
        spec: &Spec,
        buffers @ [input, output]: [Region; 2],
        stream: Option<&Stream>,
        make: impl Fn(&Spec) -> Result<Exchange, E>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(), E> {
        let (count, mut room) = (spec.max_count, None);
        if let Some(piece) = self.piece_count(spec) {
            // A piece's result must not land on a later piece's input.
            let is_in_place = (input.address(), input.len()) == (output.address(), output.len());
            let own = count as i64 * i64::from(is_in_place || !overlap(input, output));
            // The least and the greatest count, so that ranks whose counts differ are told so.
            let (votes, mut range) = ([own, -own], [0i64; 2]);
            let vote = self.find_or(&Spec::of_vote(), &make)?;
            let buffers = [region_of(&votes), region_of_mut(&mut range)];
            // SAFETY: both arrays outlive the call.
            unsafe { vote.run_in_pieces(2, 2, buffers, None, is_interrupted) }?;
            let mut cut = spec.clone().depth(2);
            cut.max_count = piece;
            room = (range == [count as i64, -(count as i64)]).then_some(cut);
        }
        let spec = room.as_ref().unwrap_or(spec);
        let exchange = self.find_or(spec, &make)?;
        // SAFETY: the caller's promises.
        Ok(unsafe {
            exchange.run_in_pieces(count, spec.max_count, buffers, stream, is_interrupted)
        }?)
    }

    /// The exchange for a call that this rank starts now and waits for later, while others may
    /// make it with [`Self::run_call`]. `make` is as it is there. Collective.
    pub fn exchange_for_call<E: From<Error>>(
        &self,
        spec: &Spec,
        make: impl Fn(&Spec) -> Result<Exchange, E>,
    ) -> Result<Exchange, E> {
        if self.piece_count(spec).is_some() {
            let mut vote = self
                .find_or(&Spec::of_vote(), &make)?
                .loan(2, self.timeout())?;
            vote.as_mut::<i64>()?.fill(0);
            drop(vote.start()?);
        }
        self.find_or(spec, &make)
    }
}
