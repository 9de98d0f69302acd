//! One rank's end of an exchange: what its caller and its progress thread share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use grainline::GrainLoan;
use grainline::payload::Region;
use parking_lot::Mutex;

use super::config::Config;
use super::control_files::{ControlFiles, Stamp};
use super::executor::Executor;
use super::failure::FailureTimers;
use super::flows::Flows;
use super::memory::{PrivateBuffer, nothing};
use super::processor::Streams;
use super::step_table::{SlotState, Step, StepTable};
use super::store_tuner::StoreTuner;
use super::transfers::Transfers;
use super::waiting::{Attempt, Blocker};
use crate::error::{Error, Result};
use crate::peers::Peers;
use crate::plan::{INPUT, PHASES, Place, Source, Span};
use crate::stop_cause::StopCause;

// Fields drop in this order: slots, then links, then flows, and the group last.
pub(super) struct State {
    pub executor: Mutex<Executor>,
    /// Never held across anything slow.
    pub steps: Mutex<StepTable>,
    /// Mirrors the step table's count, for waiters.
    pub retired: AtomicU64,
    /// By phase: the steps whose slots are known to be released on this node.
    pub free_below: [AtomicU64; PHASES],
    pub timers: Mutex<FailureTimers>,
    /// By phase.
    pub stores: [StoreTuner; PHASES],
    /// Why the exchange ended, and a better text than the cause's own.
    pub failure: OnceLock<(StopCause, Option<String>)>,
    pub transfers: Transfers,
    pub gpu: Option<Streams>,
    pub identity: Option<PrivateBuffer>,
    pub flows: Flows,
    pub control: Arc<ControlFiles>,
    /// For each flow, by [`Source::index`], the rank that publishes it on this node.
    pub publishers: Vec<usize>,
    pub config: Config,
    pub peers: Arc<Peers>,
}

impl State {
    pub fn completed(&self) -> u64 {
        // Pairs with the release in the executor.
        self.control.own().end.completed.load(Ordering::Acquire)
    }

    pub fn started(&self) -> u64 {
        self.control.own().started.load(Ordering::Relaxed)
    }

    /// `None` until the step is published on this node.
    pub fn stamp(&self, source: Source, step: u64) -> Option<Stamp> {
        (self.control).stamp(source, self.publishers[source.index()], step)
    }

    /// How many steps each of a flow's consumers on this node has released, with that consumer.
    pub fn releases(&self, source: Source) -> impl Iterator<Item = (u64, usize)> {
        let consumers = self.config.routes.local_consumers(source, self.config.me);
        consumers.map(move |rank| (self.control.released(source, rank).steps(), rank))
    }

    /// The rank of this node that clears the blocker.
    pub fn cleared_by(&self, blocker: Blocker) -> usize {
        match blocker {
            Blocker::Unpublished(_, source) => self.publishers[source.index()],
            Blocker::Unreleased(.., consumer) => consumer,
            _ => self.config.me,
        }
    }

    /// The memory that a span of a step's plan stands for.
    pub fn resolve(&self, step: &Step, Span { place, offset, len }: Span) -> Region {
        let whole = match place {
            Place::Flow(it) if it == self.config.own(INPUT) && step.input.is_some() => step.input,
            Place::Flow(source) => return self.flows.region(source, step.slot, offset, len),
            Place::Output => {
                let scratch = step.scratch.as_ref().map(PrivateBuffer::region);
                scratch.or(step.output).or(step.joined)
            }
            Place::Identity => self.identity.as_ref().map(PrivateBuffer::region),
        };
        (whole.filter(|_| len > 0)).map_or_else(nothing, |whole| step.slice(whole, offset, len))
    }

    /// Takes the slot of one of this rank's phases, once its readers on this node have released it.
    ///
    /// Those on other nodes read a replica: this rank's earlier step completed only when that had
    /// been filled.
    pub fn open(&self, phase: usize, step: u64) -> Attempt<Option<GrainLoan>> {
        let source = self.config.own(phase);
        // Each cursor that is read costs a cache miss here, and another when it next moves.
        if step >= self.free_below[phase].load(Ordering::Acquire) {
            let (released, consumer) = self.releases(source).min().unwrap_or((u64::MAX, 0));
            let free_below = released.saturating_add(self.control.depth);
            if step >= free_below {
                return Err(Blocker::Unreleased(step, source, consumer).into());
            }
            // Pairs with the acquire above, and passes on the acquire of the cursors.
            self.free_below[phase].store(free_below, Ordering::Release);
        }
        let writer = self.flows.writers[phase].as_ref();
        Ok(writer.map(|writer| writer.open(step)).transpose()?)
    }

    /// Hands a slot that has been filled to its readers on every node.
    pub fn publish(&self, step: &Step, phase: usize, grain: Option<GrainLoan>) -> Result<()> {
        let Some(mut grain) = grain else {
            return Ok(());
        };
        let (source, number) = (self.config.own(phase), step.number);
        let stamp = step.stamp(source);
        self.control.publish(source, number, stamp);
        grain.set_len(stamp.len)?;
        grain.set_flags(stamp.flags());
        grain.commit_without_wake()?;
        (self.transfers).send(phase, number, &step.schedule.sends[phase]);
        Ok(())
    }

    /// Lets go of a completed step's result.
    pub fn retire(&self, steps: &mut StepTable, step: Box<Step>) {
        steps.free(step.slot);
        (self.control).release(&step.schedule.plan.borrowed, steps.retired);
        steps.recycle(step);
        // Pairs with the acquire in `is_clear`.
        self.retired.store(steps.retired, Ordering::Release);
        self.control.notify();
    }

    /// Retires the results that the caller's streams have finished with. Returns whether any remain.
    pub fn retire_drained(&self, steps: &mut StepTable) -> Result<bool> {
        let Some(gpu) = &self.gpu else {
            return Ok(false);
        };
        let mut remain = false;
        for (slot, event) in gpu.read.iter().enumerate() {
            if !matches!(steps.slots[slot], SlotState::Draining(_)) {
                continue;
            }
            if !event.is_complete()? {
                remain = true;
            } else if let SlotState::Draining(step) = std::mem::take(&mut steps.slots[slot]) {
                self.retire(steps, step);
            }
        }
        Ok(remain)
    }

    /// Fails if the exchange has ended.
    pub fn check(&self) -> Result<()> {
        let Some((cause, text)) = self.failure.get() else {
            return Ok(());
        };
        Err(match (Error::from(*cause), text.clone()) {
            (Error::Mismatch { rank, .. }, Some(detail)) => Error::Mismatch { rank, detail },
            (Error::Aborted { rank, .. }, Some(reason)) => Error::Aborted { rank, reason },
            (error, _) => error,
        })
    }

    /// Ends the exchange because of `error`, and gives it back. The executor must not be locked.
    pub fn fail(&self, error: Error) -> Error {
        let text = match &error {
            Error::Mismatch { detail: text, .. } | Error::Aborted { reason: text, .. } => {
                text.clone()
            }
            other => other.to_string(),
        };
        self.end(StopCause::of_error(&error, self.config.rank()), Some(text));
        error
    }

    /// Tells the others, and returns once nothing will touch the caller's buffers any more.
    pub fn end(&self, cause: StopCause, text: Option<String>) {
        let first = self.failure.set((cause, text)).is_ok();
        let mut executor = self.executor.lock();
        if first {
            self.control.own().end.cause.set(cause);
            self.control.notify();
            let (members, number) = (&self.config.members, self.config.number);
            (self.peers).report_end(members, number, cause, self.completed());
        }
        self.gpu.iter().for_each(Streams::drain);
        *executor = Executor::default();
        for slot in &mut self.steps.lock().slots {
            if matches!(slot, SlotState::Started(_)) {
                *slot = SlotState::Running;
            }
        }
    }
}
