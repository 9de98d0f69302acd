//! An exchange: one operation, run step after step.

mod atomics;
mod config;
mod control_files;
mod executor;
mod failure;
mod flows;
mod handle;
mod joined_mapping;
mod loan;
mod memory;
mod outcome;
mod processor;
mod setup;
mod state;
mod step_counters;
mod step_table;
mod store_tuner;
mod transfers;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use grainline::payload::{Region, Stream};

pub use loan::Loan;
pub(crate) use memory::overlap;
pub use outcome::{Outcome, Part, Pending};

use crate::error::{Error, Result};
use crate::group::Group;
use crate::layout::Layout;
use crate::scalar::{self, Scalar};
use crate::spec::{Algorithm, Operation, Spec};
use step_table::Window;

const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);

/// This rank's end of a long-lived operation. Every rank runs the same steps, with the same counts.
///
/// Clones share the end. The rank leaves when the last clone, loan and result are dropped, and
/// waits for no other rank to do so.
#[derive(Clone)]
pub struct Exchange {
    handle: Arc<handle::Handle>,
    timeout: Duration,
    /// The call of the group that this clone was given out for, or 0.
    pub(crate) call: u32,
}

impl Exchange {
    /// Every rank of the group calls this; those that are no `members` get `None`.
    pub(crate) fn among(group: &Group, spec: &Spec, members: &[usize]) -> Result<Option<Self>> {
        let state = setup::create(&group.peers, spec, members)?;
        Ok(state.map(|state| Self {
            handle: Arc::new(handle::Handle::new(state, Arc::clone(&group.registered))),
            timeout: group.timeout(),
            call: 0,
        }))
    }

    pub(crate) fn number(&self) -> u64 {
        self.handle.state.config.number
    }

    /// Gives this clone's blocking calls another limit than the group's.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// What the exchange does.
    pub fn spec(&self) -> &Spec {
        &self.handle.state.config.spec
    }

    /// The algorithm that runs.
    pub fn algorithm(&self) -> Algorithm {
        self.handle.state.config.algorithm
    }

    /// The bytes that this rank gives in a step of `count` elements a block.
    pub fn input_len(&self, count: usize) -> Result<usize> {
        let config = &self.handle.state.config;
        Ok(config.layout(count)?.input_len(config.me))
    }

    /// The bytes that this rank gets in a step of `count` elements a block.
    pub fn output_len(&self, count: usize) -> Result<usize> {
        let config = &self.handle.state.config;
        Ok(config.layout(count)?.output_len(config.me))
    }

    /// Lends the input of the next step, which has `count` elements a block.
    ///
    /// Waits until the other ranks have released the step that last used the slot.
    pub fn loan(&self, count: usize, timeout: Duration) -> Result<Loan> {
        Loan::take(self, count, timeout)
    }

    /// Whether a step has completed or failed, so that it no longer uses the caller's memory.
    pub fn has_finished(&self, step: u64) -> bool {
        let state = &self.handle.state;
        // Another thread may be ending the exchange just now. Ending it again waits for that.
        let ended = (state.failure.get()).map(|&(cause, _)| state.end(cause, None));
        ended.is_some() || state.completed() > step
    }

    /// The wait of a blocking call. Giving up ends the exchange: otherwise the other ranks would
    /// take this rank's next call for this one.
    fn wait_or_end<T>(
        &self,
        is_interrupted: &mut dyn FnMut() -> bool,
        mut wait: impl FnMut(Duration) -> Result<T>,
    ) -> Result<T> {
        let mut left = self.timeout;
        loop {
            return match wait(left.min(INTERRUPT_INTERVAL)) {
                Err(Error::TimedOut { .. }) if left > INTERRUPT_INTERVAL => {
                    left -= INTERRUPT_INTERVAL;
                    if !is_interrupted() {
                        continue;
                    }
                    Err(self.handle.state.fail(Error::Interrupted))
                }
                Err(error @ (Error::TimedOut { .. } | Error::Interrupted)) => {
                    Err(self.handle.state.fail(error))
                }
                other => other,
            };
        }
    }

    /// Whether this rank still takes part in the group.
    pub(crate) fn is_in_group(&self) -> bool {
        let peers = &self.handle.state.peers;
        peers.cause(peers.settings.rank, false).is_none()
    }

    /// Runs one step from a slice to a slice, whose lengths give the count. A rank that has no
    /// input or no output gives an empty slice.
    pub fn run<T: Scalar>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let config = &self.handle.state.config;
        scalar::check::<T>(config.spec.element)?;
        let (input, output) = (scalar::region_of(input), scalar::region_of_mut(output));
        let unit = Layout::unit(&config.spec, config.members.len());
        let count = unit.count_for(config.me, input.len(), output.len())?;
        // SAFETY: both slices are borrowed for the whole call.
        unsafe { self.run_regions(count, input, output, None) }
    }

    /// Runs one step from memory to memory, once `stream` has done what is on it now. The two
    /// may overlap. An exchange on a device also takes host memory. A broadcast's root may give
    /// an empty output.
    ///
    /// # Safety
    ///
    /// Both regions are valid for the whole call. Nobody else writes the input, or uses the output.
    pub unsafe fn run_regions(
        &self,
        count: usize,
        input: Region,
        output: Region,
        stream: Option<&Stream>,
    ) -> Result<()> {
        // SAFETY: the caller's promises.
        unsafe { self.run_in_pieces(count, count, [input, output], stream, &mut || false) }
    }

    /// Runs a step for each `piece` of the `count` elements of every block, and asks
    /// `is_interrupted` after each 50 ms of waiting.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_regions`]. With several pieces, the regions are in host memory, and are
    /// either the same or apart.
    pub(crate) unsafe fn run_in_pieces(
        &self,
        count: usize,
        piece: usize,
        [input, output]: [Region; 2],
        stream: Option<&Stream>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let config = &self.handle.state.config;
        let (operation, size) = (config.spec.operation, config.spec.element.size());
        let only_sends = operation == Operation::Broadcast && config.me == config.spec.root;
        // These fold into a flow, and write each part of the output after its last read.
        let works_in_place = operation == Operation::AllReduce
            && config.algorithm != Algorithm::OneShot
            && input.address() == output.address();
        let reads_in_place =
            input.location() == config.spec.device && (works_in_place || !overlap(input, output));
        for done in (0..count.max(1)).step_by(piece.max(1)) {
            let now = piece.min(count - done);
            let mut loan = self.wait_or_end(is_interrupted, |limit| self.loan(now, limit))?;
            loan.step().window = (piece < count).then_some(Window {
                start: done * size,
                len: now * size,
                block: count * size,
            });
            stream.map_or(Ok(()), |stream| loan.after(stream))?;
            // SAFETY: the caller's promises; the wait completes the step or ends the exchange.
            unsafe {
                if !(only_sends && output.is_empty()) {
                    loan.write_to(output)?;
                }
                loan.fill(input, reads_in_place)?;
            }
            let (mut pending, _) = loan.submit()?;
            self.wait_or_end(is_interrupted, |limit| pending.wait(limit).map(drop))?;
        }
        Ok(())
    }

    /// Ends the exchange on every rank, with an error that names this one.
    pub fn abort(&self) {
        let state = &self.handle.state;
        state.fail(Error::Aborted {
            rank: state.config.rank(),
            reason: "the program asked for it".into(),
        });
    }
}
