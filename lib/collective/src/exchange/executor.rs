//! The executor: runs plans as far as they go without waiting, on any backend.

use std::sync::atomic::Ordering;

use grainline::payload::Region;

use super::memory::{self, Worker};
use super::state::{Attempt, Blocker, Executor, State};
use super::step_table::{SlotState, Step};
use super::transfers::Stage;
use crate::cause::Kind;
use crate::error::{Error, Result};
use crate::plan::{Action, INPUT, Place, Source};

/// Before a fold of this many bytes, a rank finishes sending its input: it may be the only thread
/// that drives the links, and the others would wait for the whole fold.
const LONG_FOLD: usize = 256 << 10;

/// Returns the blocker from the calling function, if there is one.
macro_rules! pass {
    ($attempt:expr) => {
        match $attempt {
            Attempt::Ready(value) => value,
            Attempt::Blocked(blocker) => return Ok(Attempt::Blocked(blocker)),
        }
    };
}

impl State {
    /// Runs the steps up to `last`, which has been started.
    pub fn advance(&self, last: u64) -> Result<Attempt<()>> {
        if self.completed() > last {
            return Ok(Attempt::Ready(()));
        }
        let Some(mut executor) = self.executor.try_lock() else {
            return Ok(Attempt::Blocked(Blocker::Incomplete { step: last }));
        };
        while self.completed() <= last {
            self.check()?;
            let Some(mut step) = executor.step.take().or_else(|| self.take_next()) else {
                return Ok(Attempt::Blocked(Blocker::Incomplete { step: last }));
            };
            match self.run(&mut executor, &mut step) {
                Ok(Attempt::Ready(())) => self.complete(&mut executor, step),
                unfinished => {
                    executor.step = Some(step);
                    return unfinished;
                }
            }
        }
        Ok(Attempt::Ready(()))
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

    fn run(&self, executor: &mut Executor, step: &mut Step) -> Result<Attempt<()>> {
        let number = step.number;
        if let Some(gpu) = &self.gpu {
            if step.awaits_fill && !gpu.filled[self.control.slot(number)].is_complete()? {
                return Ok(Attempt::Blocked(Blocker::Device));
            }
            if step.bands.as_mut().is_some_and(|it| !it.is_finished()) {
                return Ok(Attempt::Blocked(Blocker::Device));
            }
            (step.awaits_fill, step.bands) = (false, None);
            if step.grain.is_some() {
                pass!(self.finish_writing(executor, step, INPUT)?);
                let grain = step.grain.take();
                self.publish(step, INPUT, grain)?;
            }
        }
        // Credits go out first: a neighbour may need a replica long before this rank does.
        if executor.action == 0
            && let Some((source, consumer)) =
                self.transfers.grant(&self.config, &self.control, number)
        {
            return Ok(Attempt::Blocked(Blocker::Unreleased {
                source,
                consumer,
                step: number,
            }));
        }
        let plan = &step.schedule.plan;
        while let Some(action) = plan.actions.get(executor.action) {
            pass!(self.act(executor, step, action)?);
            executor.action += 1;
        }
        if executor.action == plan.actions.len() {
            if let (Some(output), Some(scratch)) = (step.output, &step.scratch) {
                self.copy(
                    executor,
                    step,
                    Place::Output,
                    output,
                    scratch.region().slice(0, output.len()),
                )?;
            }
            executor.action += 1;
        }
        pass!(self.fence(executor)?);
        Ok(self.delivered(number, Stage::AllDelivered))
    }

    /// Passes once what a step sends to other nodes has come as far as `stage`.
    fn delivered(&self, step: u64, stage: Stage) -> Attempt<()> {
        match self.transfers.undelivered(step, stage) {
            Some(receiver) => Attempt::Blocked(Blocker::Undelivered {
                receiver,
                step,
                stage,
            }),
            None => Attempt::Ready(()),
        }
    }

    /// Has `work` write `to`, which is in `place`: on the device, or with the stores that suit it.
    fn write(
        &self,
        unfenced: &mut bool,
        step: &Step,
        (place, to): (Place, Region),
        work: impl FnOnce(Worker) -> Result<()>,
    ) -> Result<()> {
        let on_device = self.config.spec.device.or(to.location()).is_some();
        *unfenced |= on_device;
        let stream = self.gpu.as_ref().filter(|_| on_device).map(|gpu| &gpu.work);
        match (place, stream) {
            (Place::Flow(source), None) => self.stores[source.phase].lock().write(to.len(), work),
            (_, stream) => {
                let whole = step.output.map(|output| output.len());
                work(Worker::new(
                    stream,
                    whole.unwrap_or(step.schedule.plan.output_len),
                ))
            }
        }
    }

    /// Where `place` belongs in the result, if it is a share that this rank can fold straight to it.
    fn own_share(&self, step: &Step, place: Place) -> Option<usize> {
        let on_host = step.destination()?.location().is_none();
        let shares = step.schedule.plan.shares.as_ref().filter(|_| on_host)?;
        let is_own =
            |&source: &Source| source.rank == self.config.me && place == Place::Flow(source);
        Some(shares.sources.iter().position(is_own)? * shares.stride)
    }

    fn act(&self, executor: &mut Executor, step: &Step, action: &Action) -> Result<Attempt<()>> {
        match *action {
            Action::Open(phase) => executor.grain = pass!(self.open(phase, step.number)?),
            Action::Wait(source) => pass!(self.await_flow(executor, step, source)?),
            Action::Copy { to, from, len } => {
                self.copy(
                    executor,
                    step,
                    to.place,
                    self.resolve(step, to, len),
                    self.resolve(step, from, len),
                )?;
            }
            Action::Lend { offset, from, len } => {
                let came_with_fold = self.own_share(step, from.place).is_some();
                if let Some(output) = step.destination().filter(|_| !came_with_fold) {
                    self.copy(
                        executor,
                        step,
                        Place::Output,
                        step.slice(output, offset, len),
                        self.resolve(step, from, len),
                    )?;
                }
            }
            Action::Fold {
                to,
                ref operands,
                len,
            } => {
                if len >= LONG_FOLD && self.gpu.is_none() {
                    pass!(self.delivered(step.number, Stage::InputSent));
                }
                let spans = &step.schedule.plan.operands[operands.clone()];
                executor.operands.clear();
                executor
                    .operands
                    .extend(spans.iter().map(|&span| self.resolve(step, span, len)));
                let (spec, output) = (&self.config.spec, self.resolve(step, to, len));
                let also = self.own_share(step, to.place).zip(step.destination());
                let also = also.map(|(offset, whole)| {
                    (
                        Worker::new(None, whole.len()),
                        step.slice(whole, offset, len),
                    )
                });
                // SAFETY: as in `copy`.
                let fold = |worker: Worker<'_>| unsafe {
                    memory::fold(worker, spec, output, also, &executor.operands)
                };
                self.write(&mut executor.unfenced, step, (to.place, output), fold)?;
            }
            Action::Publish(phase) => {
                pass!(self.finish_writing(executor, step, phase)?);
                self.publish(step, phase, executor.grain.take())?;
            }
        }
        Ok(Attempt::Ready(()))
    }

    fn copy(
        &self,
        executor: &mut Executor,
        step: &Step,
        place: Place,
        to: Region,
        from: Region,
    ) -> Result<()> {
        // SAFETY: plans read only slots that are published and not yet released, and write only
        // open slots and the output. The caller's buffers stay valid until the step completes or
        // the exchange ends, and both wait for the stream.
        self.write(&mut executor.unfenced, step, (place, to), |worker| unsafe {
            memory::copy(worker, to, from)
        })
    }

    /// Passes once one of this rank's phases is where its readers will look.
    fn finish_writing(
        &self,
        executor: &mut Executor,
        step: &Step,
        phase: usize,
    ) -> Result<Attempt<()>> {
        let (source, slot) = (self.config.own(phase), self.control.slot(step.number));
        if let Some([host, device]) = self.flows.copied(source, slot, 0..step.stamp(source).len)
            && !std::mem::replace(&mut executor.downloading, true)
        {
            self.copy(executor, step, Place::Output, host, device)?;
        }
        pass!(self.fence(executor)?);
        executor.downloading = false;
        Ok(Attempt::Ready(()))
    }

    /// Passes once a flow has this step, and it is where the plan will look.
    fn await_flow(
        &self,
        executor: &mut Executor,
        step: &Step,
        source: Source,
    ) -> Result<Attempt<()>> {
        let (expected, number) = (step.stamp(source), step.number);
        let Some(stamp) = self.stamp(source, number) else {
            return Ok(Attempt::Blocked(Blocker::Unpublished {
                source,
                step: number,
            }));
        };
        let rank = self.config.members[source.rank];
        if stamp.call != expected.call {
            self.peers.give_up(Kind::Mismatch.of(rank));
            return Err(Kind::Mismatch.of(rank).into());
        }
        if stamp != expected {
            let (given, due) = (stamp.len, expected.len);
            let detail = format!("it gave {given} bytes in step {number}, where {due} were due");
            return Err(Error::Mismatch { rank, detail });
        }
        if self.config.through_host {
            let (slot, reads) = (self.control.slot(number), step.schedule.plan.reads());
            let ranges = reads.filter_map(|(read, range)| (read == source).then_some(range));
            for [host, device] in ranges.filter_map(|range| self.flows.copied(source, slot, range))
            {
                self.copy(executor, step, Place::Output, device, host)?;
            }
        }
        Ok(Attempt::Ready(()))
    }

    /// Passes once the device has done all that it was given.
    fn fence(&self, executor: &mut Executor) -> Result<Attempt<()>> {
        let Some(gpu) = &self.gpu else {
            return Ok(Attempt::Ready(()));
        };
        if std::mem::take(&mut executor.unfenced) {
            gpu.work.record(&gpu.fence)?;
            executor.fencing = true;
        }
        executor.fencing = executor.fencing && !gpu.fence.is_complete()?;
        Ok(if executor.fencing {
            Attempt::Blocked(Blocker::Device)
        } else {
            Attempt::Ready(())
        })
    }

    fn complete(&self, executor: &mut Executor, mut step: Box<Step>) {
        executor.action = 0;
        step.registration = None;
        let (slot, completed) = (self.control.slot(step.number), step.number + 1);
        self.control
            .release(&step.schedule.plan.consumed, completed);
        let mut steps = self.steps.lock();
        if std::mem::take(&mut steps.abandoned[slot]) {
            self.retire(&mut steps, step);
        } else {
            steps.slots[slot] = SlotState::Done(step);
        }
        // Pairs with the acquire in `completed`.
        (self.control.own().ending.completed).store(completed, Ordering::Release);
        drop(steps);
        self.control.notify();
    }
}
