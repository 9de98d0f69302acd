//! The executor: runs plans as far as they go without waiting, on any backend.

use std::sync::TryLockError;
use std::sync::atomic::Ordering;

use grainline::payload::Region;

use super::ledger::{Cell, Step};
use super::memory::{self, Worker};
use super::rank::{Attempt, Engine, Obstacle, Rank};
use super::remote::Stage;
use crate::error::{Error, Result};
use crate::plan::{Action, INPUT, Place, Source};
use crate::sync::lock;

/// Before a fold of this many bytes, a rank finishes sending its input: it may be the only thread
/// that drives the links, and the others would wait for the whole fold.
const LONG_FOLD: usize = 256 << 10;

/// Returns the obstacle from the calling function, if there is one.
macro_rules! pass {
    ($attempt:expr) => {
        match $attempt {
            Attempt::Ready(value) => value,
            Attempt::Blocked(obstacle) => return Ok(Attempt::Blocked(obstacle)),
        }
    };
}

impl Rank {
    /// Runs the steps up to `last`, which has been started.
    pub fn advance(&self, last: u64) -> Result<Attempt<()>> {
        if self.completed() > last {
            return Ok(Attempt::Ready(()));
        }
        let mut engine = match self.engine.try_lock() {
            Ok(engine) => engine,
            Err(TryLockError::WouldBlock) => {
                return Ok(Attempt::Blocked(Obstacle::Incomplete { step: last }));
            }
            Err(TryLockError::Poisoned(_)) => {
                return Err(Error::Aborted {
                    rank: self.terms.rank(),
                    reason: "a step panicked".into(),
                });
            }
        };
        while self.completed() <= last {
            self.check()?;
            let Some(mut step) = engine.step.take().or_else(|| self.take_next()) else {
                return Ok(Attempt::Blocked(Obstacle::Incomplete { step: last }));
            };
            match self.run(&mut engine, &mut step) {
                Ok(Attempt::Ready(())) => self.complete(&mut engine, step),
                unfinished => {
                    engine.step = Some(step);
                    return unfinished;
                }
            }
        }
        Ok(Attempt::Ready(()))
    }

    fn take_next(&self) -> Option<Step> {
        let cell = &mut lock(&self.ledger).cells[self.board.slot(self.completed())];
        match std::mem::replace(cell, Cell::Running) {
            Cell::Started(step) => Some(step),
            other => {
                *cell = other;
                None
            }
        }
    }

    fn run(&self, engine: &mut Engine, step: &mut Step) -> Result<Attempt<()>> {
        let number = step.number;
        if let Some(gpu) = &self.gpu {
            if step.awaits_fill && !gpu.filled[self.board.slot(number)].is_complete()? {
                return Ok(Attempt::Blocked(Obstacle::Device));
            }
            step.awaits_fill = false;
            let grain = step.grain.take();
            self.publish(step, INPUT, grain)?;
        }
        // Credits go out first: a neighbour may need a replica long before this rank does.
        if engine.action == 0
            && let Some(remote) = &self.remote
            && let Some((source, consumer)) = remote.grant(&self.terms, &self.board, number)
        {
            return Ok(Attempt::Blocked(Obstacle::Unreleased {
                source,
                consumer,
                step: number,
            }));
        }
        let plan = &step.schedule.plan;
        while let Some(action) = plan.actions.get(engine.action) {
            pass!(self.act(engine, step, action)?);
            engine.action += 1;
        }
        if engine.action == plan.actions.len() {
            if let (Some(output), Some(scratch)) = (step.output, &step.scratch) {
                self.copy(
                    engine,
                    step,
                    Place::Output,
                    output,
                    scratch.region().slice(0, output.len()),
                )?;
            }
            engine.action += 1;
        }
        pass!(self.fence(engine)?);
        Ok(self.delivered(number, Stage::AllDelivered))
    }

    /// Passes once what a step sends to other nodes has come as far as `stage`.
    fn delivered(&self, step: u64, stage: Stage) -> Attempt<()> {
        match self
            .remote
            .as_ref()
            .and_then(|remote| remote.undelivered(&self.terms, step, stage))
        {
            Some(keeper) => Attempt::Blocked(Obstacle::Undelivered {
                keeper,
                step,
                stage,
            }),
            None => Attempt::Ready(()),
        }
    }

    /// Has `work` write `len` bytes of `destination`, on the device or with the stores that suit it.
    fn write(
        &self,
        step: &Step,
        destination: Place,
        len: usize,
        work: impl FnOnce(Worker) -> Result<()>,
    ) -> Result<()> {
        match (destination, self.gpu.as_ref().map(|gpu| &gpu.work)) {
            (Place::Flow(source), None) => lock(&self.stores[source.phase]).write(len, work),
            (_, stream) => work(Worker::new(stream, step.schedule.plan.output_len)),
        }
    }

    /// Where `place` belongs in the result, if it is a share that this rank folds.
    fn own_share(&self, step: &Step, place: Place) -> Option<usize> {
        let shares = step.schedule.plan.shares.as_ref()?;
        let is_own =
            |&source: &Source| source.rank == self.terms.me && place == Place::Flow(source);
        Some(shares.sources.iter().position(is_own)? * shares.stride)
    }

    fn act(&self, engine: &mut Engine, step: &Step, action: &Action) -> Result<Attempt<()>> {
        match *action {
            Action::Open(phase) => engine.grain = pass!(self.open(phase, step.number)?),
            Action::Wait(source) => {
                let Some(length) =
                    self.board
                        .length(source, self.publishers[source.index()], step.number)
                else {
                    return Ok(Attempt::Blocked(Obstacle::Unpublished {
                        source,
                        step: step.number,
                    }));
                };
                let expected = step.schedule.lengths[source.index()];
                if length != expected {
                    let detail = format!(
                        "it gave {length} bytes in step {}, where {expected} were due",
                        step.number
                    );
                    return Err(Error::Mismatch {
                        rank: self.terms.members[source.rank],
                        detail,
                    });
                }
            }
            Action::Copy { to, from, len } => {
                self.copy(
                    engine,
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
                        engine,
                        step,
                        Place::Output,
                        output.slice(offset, len),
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
                engine.operands.clear();
                engine
                    .operands
                    .extend(spans.iter().map(|&span| self.resolve(step, span, len)));
                engine.unfenced = true;
                let (spec, output) = (&self.terms.spec, self.resolve(step, to, len));
                let also = self.own_share(step, to.place).zip(step.destination());
                let also = also.map(|(offset, whole)| {
                    (Worker::new(None, whole.len()), whole.slice(offset, len))
                });
                // SAFETY: as in `copy`.
                self.write(step, to.place, len, |worker| unsafe {
                    memory::fold(worker, spec, output, also, &engine.operands)
                })?;
            }
            Action::Publish(phase) => {
                pass!(self.fence(engine)?);
                self.publish(step, phase, engine.grain.take())?;
            }
        }
        Ok(Attempt::Ready(()))
    }

    fn copy(
        &self,
        engine: &mut Engine,
        step: &Step,
        place: Place,
        to: Region,
        from: Region,
    ) -> Result<()> {
        engine.unfenced = true;
        // SAFETY: plans read only slots that are published and not yet released, and write only
        // open slots and the output. The caller's buffers stay valid until the step completes or
        // the exchange ends, and both wait for the stream.
        self.write(step, place, to.len(), |worker| unsafe {
            memory::copy(worker, to, from)
        })
    }

    /// Passes once the device has done all that it was given.
    fn fence(&self, engine: &mut Engine) -> Result<Attempt<()>> {
        let Some(gpu) = &self.gpu else {
            return Ok(Attempt::Ready(()));
        };
        if std::mem::take(&mut engine.unfenced) {
            gpu.work.record(&gpu.fence)?;
            engine.fencing = true;
        }
        engine.fencing = engine.fencing && !gpu.fence.is_complete()?;
        Ok(if engine.fencing {
            Attempt::Blocked(Obstacle::Device)
        } else {
            Attempt::Ready(())
        })
    }

    fn complete(&self, engine: &mut Engine, mut step: Step) {
        engine.action = 0;
        step.claim = None;
        let (slot, steps) = (self.board.slot(step.number), step.number + 1);
        self.board.release(&step.schedule.plan.consumed, steps);
        let mut ledger = lock(&self.ledger);
        if std::mem::take(&mut ledger.abandoned[slot]) {
            self.retire(&mut ledger, &mut step);
        } else {
            ledger.cells[slot] = Cell::Done(step);
        }
        // Pairs with the acquire in `completed`.
        self.board.own().completed.store(steps, Ordering::Release);
        drop(ledger);
        self.board.ring();
    }
}
