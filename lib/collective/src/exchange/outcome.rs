//! The rest of a step: it is in flight, and then its result is on loan to the caller.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use grainline::payload::{Region, Stream};

use super::handle::Handle;
use super::processor::Processor;
use super::step_table::{SlotState, Step};
use super::waiting::Waiter;
use crate::error::{Result, require};
use crate::scalar::{self, Scalar};

/// A step in flight. If this is dropped the step still completes, for the other ranks' sake.
#[must_use]
pub struct Pending {
    number: u64,
    claimed: bool,
    pub(super) handle: Arc<Handle>,
}

impl Pending {
    pub(super) fn new(handle: Arc<Handle>, number: u64) -> Self {
        Self {
            number,
            claimed: false,
            handle,
        }
    }

    /// The number of the step. An exchange counts from 0.
    pub fn step(&self) -> u64 {
        self.number
    }

    /// Waits for the result, which is then complete on a device too. Steps may be waited for in
    /// any order.
    ///
    /// After [`TimedOut`](crate::Error::TimedOut) or [`Interrupted`](crate::Error::Interrupted) the
    /// step is still in flight, and this can be called again.
    pub fn wait(&mut self, timeout: Duration) -> Result<Outcome> {
        let (state, number) = (&self.handle.state, self.number);
        require!(
            !self.claimed,
            "the result of step {number} has been taken already"
        );
        state.wait(number, timeout, Waiter::Caller, || state.advance(number))?;
        self.claimed = true;
        let cell = &mut state.steps.lock().slots[state.control.slot(number)];
        let SlotState::Done(step) = std::mem::replace(cell, SlotState::Held) else {
            unreachable!("a completed step waits in its slot");
        };
        Ok(Outcome {
            step: ManuallyDrop::new(step),
            draining: false,
            handle: Arc::clone(&self.handle),
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.claimed {
            return;
        }
        let state = &self.handle.state;
        let slot = state.control.slot(self.number);
        let mut steps = state.steps.lock();
        match std::mem::replace(&mut steps.slots[slot], SlotState::Held) {
            SlotState::Done(step) => state.retire(&mut steps, step),
            unfinished => {
                (steps.slots[slot], steps.abandoned[slot]) = (unfinished, true);
                drop(steps);
                if state.check().is_ok() {
                    // A failure here ends the exchange, and the next call reports it.
                    let _ = self.handle.delegate();
                }
            }
        }
    }
}

/// A stretch of a result.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Part {
    /// Where it belongs in the whole result, in bytes.
    pub offset: usize,
    /// Where it is. It must only be read, and only while the [`Outcome`] lives.
    pub region: Region,
}

/// The result of a step, where it already lies: in the other ranks' slots, in the exchange's own
/// memory, or in the output that the caller gave. Dropping it lets the slots be used again.
pub struct Outcome {
    /// Taken on drop.
    step: ManuallyDrop<Box<Step>>,
    draining: bool,
    handle: Arc<Handle>,
}

impl Outcome {
    /// The number of the step.
    pub fn step(&self) -> u64 {
        self.step.number
    }

    /// The bytes in the whole result.
    pub fn len(&self) -> usize {
        self.step.schedule.plan.output_len
    }

    /// Whether the result has no bytes on this rank.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The parts of the result: one for each rank of a gather, all-gather or all-to-all (for
    /// each segment in turn, if it has segments), and otherwise one.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Part> {
        let parts = self.step.schedule.plan.parts.iter();
        parts.map(|&(offset, span)| Part {
            offset,
            region: match self.step.output {
                Some(output) if span.len > 0 => output.slice(offset, span.len),
                _ => self.handle.state.resolve(&self.step, span),
            },
        })
    }

    /// The elements of one part, if they are in the exchange's host memory.
    pub fn part<T: Scalar>(&self, index: usize) -> Result<&[T]> {
        let (state, parts) = (&self.handle.state, &self.step.schedule.plan.parts);
        self.check_lent()?;
        let count = parts.len();
        require!(
            index < count,
            "there is no part {index} among this result's {count}"
        );
        let region = state.resolve(&self.step, parts[index].1);
        let elements = scalar::elements(state.config.spec.element, region)?;
        // SAFETY: no rank opens these slots again before this one releases them, on drop.
        Ok(unsafe { &*elements })
    }

    /// Copies the whole result, from host or device memory. Gaps in a table are left as they are.
    pub fn copy_to<T: Scalar>(&self, output: &mut [T]) -> Result<()> {
        let state = &self.handle.state;
        scalar::check::<T>(state.config.spec.element)?;
        self.check_lent()?;
        let (due, len) = (self.len(), size_of_val(output));
        require!(len == due, "the result has {due} bytes, not {len}");
        let stream = state.gpu.as_ref().map(|gpu| &gpu.input);
        let (output, processor) = (scalar::region_of_mut(output), Processor::new(stream, len));
        let copied = self.parts().try_for_each(|Part { offset, region }| {
            // SAFETY: the parts are held, and the stream is waited for while `output` is borrowed.
            unsafe { processor.copy(output.slice(offset, region.len()), region) }
        });
        stream.map_or(Ok(()), Stream::synchronize)?;
        copied
    }

    fn check_lent(&self) -> Result<()> {
        require!(
            self.step.output.is_none(),
            "the result is in the output that was given for it"
        );
        Ok(())
    }

    /// Lets go of the result once `stream` has done what is on it now. This does not block.
    pub fn release_after(mut self, stream: &Stream) -> Result<()> {
        let state = &self.handle.state;
        let Some(gpu) = &state.gpu else {
            return Ok(stream.synchronize()?);
        };
        stream.record(&gpu.read[self.step.slot])?;
        self.draining = true;
        Ok(())
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        let state = &self.handle.state;
        let mut steps = state.steps.lock();
        // SAFETY: the field is not used again.
        let step = unsafe { ManuallyDrop::take(&mut self.step) };
        if self.draining {
            let slot = step.slot;
            steps.slots[slot] = SlotState::Draining(step);
            drop(steps);
            let _ = self.handle.delegate();
        } else {
            state.retire(&mut steps, step);
        }
    }
}
