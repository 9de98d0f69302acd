//! The executor: runs plans as far as they go without waiting, on any backend.

use std::sync::atomic::Ordering;

use grainline::GrainLoan;
use grainline::payload::Region;

use super::processor::Processor;
use super::state::State;
use super::step_table::{SlotState, Step};
use super::transfers::Stage;
use super::waiting::{Attempt, Blocker};
use crate::error::{Error, Result};
use crate::fold::Output;
use crate::plan::{Action, INPUT, Place, Source, Span};
use crate::stop_cause::StopKind;

/// Before a fold of this many bytes, a rank finishes sending its input: it may be the only thread
/// that drives the links, and the others would wait for the whole fold.
const LONG_FOLD: usize = 256 << 10;

/// Where the one step that is being run has got to. Steps run in order.
#[derive(Default)]
pub(super) struct Executor {
    step: Option<Box<Step>>,
    action: usize,
    /// The slot of the phase that is being written.
    grain: Option<GrainLoan>,
    operands: Vec<Region>,
    /// Whether the device has work that the fence has not been recorded after.
    unfenced: bool,
    /// Whether the fence has been recorded and not yet seen to complete.
    fencing: bool,
    /// Whether the slot that is about to be published is being copied to host memory.
    downloading: bool,
}

impl State {
    /// Runs the steps up to `last`, which has been started.
    pub fn advance(&self, last: u64) -> Attempt<()> {
        if self.completed() > last {
            return Ok(());
        }
        let taken = Blocker::Incomplete(last);
        let mut executor = self.executor.try_lock().ok_or(taken)?;
        while self.completed() <= last {
            self.check()?;
            let mut step = (executor.step.take().or_else(|| self.take_next())).ok_or(taken)?;
            if let Err(unfinished) = executor.run(self, &mut step) {
                executor.step = Some(step);
                return Err(unfinished);
            }
            executor.action = 0;
            self.complete(step);
        }
        Ok(())
    }

    fn take_next(&self) -> Option<Box<Step>> {
        let cell = &mut self.steps.lock().slots[self.control.slot(self.completed())];
        match std::mem::replace(cell, SlotState::Running) {
            SlotState::Started(step) => Some(step),
            other => {
                *cell = other;
                None
            }
        }
    }

    /// Passes once what a step sends to other nodes has come as far as `stage`.
    fn delivered(&self, step: u64, stage: Stage) -> Attempt<()> {
        let receiver = self.transfers.undelivered(step, stage);
        receiver.map_or(Ok(()), |to| {
            Err(Blocker::Undelivered(step, to, stage).into())
        })
    }

    /// Where `place` belongs in the result, if it is a share that this rank can fold straight to it.
    fn own_share(&self, step: &Step, place: Place) -> Option<usize> {
        let on_host = step.destination()?.location().is_none();
        let shares = step.schedule.plan.shares.as_ref().filter(|_| on_host)?;
        let is_own = |&it: &Source| it.rank == self.config.me && place == Place::Flow(it);
        Some(shares.sources.iter().position(is_own)? * shares.stride)
    }

    fn complete(&self, mut step: Box<Step>) {
        step.registration = None;
        let (control, completed) = (&self.control, step.number + 1);
        control.release(&step.schedule.plan.consumed, completed);
        let (mut steps, slot) = (self.steps.lock(), step.slot);
        if std::mem::take(&mut steps.abandoned[slot]) {
            self.retire(&mut steps, step);
        } else {
            steps.slots[slot] = SlotState::Done(step);
        }
        // Pairs with the acquire in `completed`.
        (control.own().end.completed).store(completed, Ordering::Release);
        drop(steps);
        control.notify();
    }
}

impl Executor {
    fn run(&mut self, state: &State, step: &mut Step) -> Attempt<()> {
        if let Some(gpu) = &state.gpu {
            if step.awaits_fill && !gpu.filled[step.slot].is_complete()?
                || step.bands.as_mut().is_some_and(|it| !it.is_finished())
            {
                return Err(Blocker::Device.into());
            }
            (step.awaits_fill, step.bands) = (false, None);
            if step.grain.is_some() {
                self.finish_writing(state, step, INPUT)?;
                let grain = step.grain.take();
                state.publish(step, INPUT, grain)?;
            }
        }
        // Credits go out first: a neighbour may need a replica long before this rank does.
        if self.action == 0 {
            state.transfers.grant(state, step.number)?;
        }
        let plan = &step.schedule.plan;
        while let Some(action) = plan.actions.get(self.action) {
            self.act(state, step, action)?;
            self.action += 1;
        }
        if self.action == plan.actions.len() {
            if let (Some(output), Some(scratch)) = (step.output, &step.scratch) {
                let result = scratch.region().slice(0, output.len());
                self.copy(state, step, (Place::Output, output), result)?;
            }
            self.action += 1;
        }
        self.fence(state)?;
        state.delivered(step.number, Stage::AllDelivered)
    }

    fn act(&mut self, state: &State, step: &Step, action: &Action) -> Attempt<()> {
        let resolve = |span: Span| state.resolve(step, span);
        match *action {
            Action::Open(phase) => self.grain = state.open(phase, step.number)?,
            Action::Wait(source) => self.await_flow(state, step, source)?,
            Action::Copy(to, from) => {
                self.copy(state, step, (to.place, resolve(to)), resolve(from))?
            }
            Action::Lend(offset, from) => {
                let came_with_fold = state.own_share(step, from.place).is_some();
                if let Some(output) = step.destination().filter(|_| !came_with_fold) {
                    let to = step.slice(output, offset, from.len);
                    self.copy(state, step, (Place::Output, to), resolve(from))?;
                }
            }
            Action::Fold(to, ref operands) => {
                if to.len >= LONG_FOLD && state.gpu.is_none() {
                    state.delivered(step.number, Stage::InputSent)?;
                }
                self.operands.clear();
                self.operands.extend(operands.iter().copied().map(resolve));
                let (spec, output) = (&state.config.spec, resolve(to));
                let also = state.own_share(step, to.place).zip(step.destination());
                let also = also.map(|(at, all)| Output::within(step.slice(all, at, to.len), all));
                // SAFETY: as in `copy`.
                let fold = |on: Processor| unsafe { on.fold(spec, output, also, &self.operands) };
                write(&mut self.unfenced, state, step, (to.place, output), fold)?;
            }
            Action::Publish(phase) => {
                self.finish_writing(state, step, phase)?;
                state.publish(step, phase, self.grain.take())?;
            }
        }
        Ok(())
    }

    fn copy(
        &mut self,
        state: &State,
        step: &Step,
        to: (Place, Region),
        from: Region,
    ) -> Result<()> {
        // SAFETY: plans read only slots that are published and not yet released, and write only
        // open slots and the output. The caller's buffers stay valid until the step completes or
        // the exchange ends, and both wait for the stream.
        let copy = |on: Processor| unsafe { on.copy(to.1, from) };
        write(&mut self.unfenced, state, step, to, copy)
    }

    /// Passes once one of this rank's phases is where its readers will look.
    fn finish_writing(&mut self, state: &State, step: &Step, phase: usize) -> Attempt<()> {
        let source = state.config.own(phase);
        if let Some([host, device]) =
            state
                .flows
                .copied(source, step.slot, 0..step.stamp(source).len)
            && !std::mem::replace(&mut self.downloading, true)
        {
            self.copy(state, step, (Place::Output, host), device)?;
        }
        self.fence(state)?;
        self.downloading = false;
        Ok(())
    }

    /// Passes once a flow has this step, and it is where the plan will look.
    fn await_flow(&mut self, state: &State, step: &Step, source: Source) -> Attempt<()> {
        let (expected, number) = (step.stamp(source), step.number);
        let stamp = (state.stamp(source, number)).ok_or(Blocker::Unpublished(number, source))?;
        let rank = state.config.members[source.rank];
        if stamp.call != expected.call {
            state.peers.give_up(StopKind::Mismatch.of(rank));
            return Err(StopKind::Mismatch.of(rank).into());
        }
        if stamp != expected {
            let (given, due) = (stamp.len, expected.len);
            let detail = format!("it gave {given} bytes in step {number}, where {due} were due");
            return Err(Error::Mismatch { rank, detail }.into());
        }
        if state.config.through_host {
            for (_, range) in step.schedule.plan.reads().filter(|(it, _)| *it == source) {
                if let Some([host, device]) = state.flows.copied(source, step.slot, range) {
                    self.copy(state, step, (Place::Output, device), host)?;
                }
            }
        }
        Ok(())
    }

    /// Passes once the device has done all that it was given.
    fn fence(&mut self, state: &State) -> Attempt<()> {
        let Some(gpu) = &state.gpu else {
            return Ok(());
        };
        if std::mem::take(&mut self.unfenced) {
            gpu.work.record(&gpu.fence)?;
            self.fencing = true;
        }
        if self.fencing && !gpu.fence.is_complete()? {
            return Err(Blocker::Device.into());
        }
        self.fencing = false;
        Ok(())
    }
}

/// Has `work` write `to`, which is in `place`: on the device, or with the stores that suit it.
fn write(
    unfenced: &mut bool,
    state: &State,
    step: &Step,
    (place, to): (Place, Region),
    work: impl FnOnce(Processor) -> Result<()>,
) -> Result<()> {
    let on_device = state.config.spec.device.or(to.location()).is_some();
    *unfenced |= on_device;
    let stream = (state.gpu.as_ref().filter(|_| on_device)).map(|gpu| &gpu.work);
    let whole = (step.output).map_or(step.schedule.plan.output_len, |output| output.len());
    match (place, stream) {
        (Place::Flow(source), None) => state.stores[source.phase].write(to.len(), work),
        (_, stream) => work(Processor::new(stream, whole)),
    }
}
