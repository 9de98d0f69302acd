//! One rank's end of an exchange: what its caller and its progress thread share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use grainline::GrainLoan;
use grainline::payload::Region;
use parking_lot::Mutex;

use super::config::Config;
use super::control_files::{ControlFiles, Stamp};
use super::failure::FailureTimers;
use super::flows::Flows;
use super::memory::{PrivateBuffer, Streams, nothing};
use super::step_table::{SlotState, Step, StepTable};
use super::store_tuner::StoreTuner;
use super::transfers::{Stage, Transfers};
use crate::cause::Cause;
use crate::error::{Error, Result};
use crate::peers::Peers;
use crate::plan::{INPUT, PHASES, Place, Source, Span};

/// What a rank is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blocker {
    Unpublished {
        source: Source,
        step: u64,
    },
    /// `consumer` has not released the slot that `step` goes into.
    Unreleased {
        source: Source,
        consumer: usize,
        step: u64,
    },
    Undelivered {
        receiver: usize,
        step: u64,
        stage: Stage,
    },
    /// This rank's own work on its device.
    Device,
    /// Another thread of this rank is running the step.
    Incomplete {
        step: u64,
    },
    /// Another thread of this rank has yet to free the slot that `step` goes into.
    Unretired {
        step: u64,
    },
}

pub(super) enum Attempt<T> {
    Ready(T),
    Blocked(Blocker),
}

/// Where the one step that is being run has got to. Steps run in order.
#[derive(Default)]
pub(super) struct Executor {
    pub step: Option<Box<Step>>,
    pub action: usize,
    /// The slot of the phase that is being written.
    pub grain: Option<GrainLoan>,
    pub operands: Vec<Region>,
    /// Whether the device has work that the fence has not been recorded after.
    pub unfenced: bool,
    /// Whether the fence has been recorded and not yet seen to complete.
    pub fencing: bool,
    /// Whether the slot that is about to be published is being copied to host memory.
    pub downloading: bool,
}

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
    pub stores: [Mutex<StoreTuner>; PHASES],
    /// Why the exchange ended, and a better text than the cause's own.
    pub failure: OnceLock<(Cause, Option<String>)>,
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
        self.control.own().ending.completed.load(Ordering::Acquire)
    }

    /// `None` until the step is published on this node.
    pub fn stamp(&self, source: Source, step: u64) -> Option<Stamp> {
        (self.control).stamp(source, self.publishers[source.index()], step)
    }

    /// The consumers on this node that still hold the slot that `step` goes into.
    pub fn lagging(&self, source: Source, step: u64) -> impl Iterator<Item = usize> {
        let consumers = self.config.routes.local_consumers(source, self.config.me);
        let depth = self.control.depth;
        consumers.filter(move |&rank| !self.control.released(source, rank).admits(step, depth))
    }

    /// The rank of this node that clears the blocker.
    pub fn cleared_by(&self, blocker: Blocker) -> usize {
        match blocker {
            Blocker::Unpublished { source, .. } => self.publishers[source.index()],
            Blocker::Unreleased { consumer, .. } => consumer,
            _ => self.config.me,
        }
    }

    /// The memory that a span of a step's plan stands for.
    pub fn resolve(&self, step: &Step, span: Span, len: usize) -> Region {
        let whole = match span.place {
            Place::Flow(source) if source == self.config.own(INPUT) && step.input.is_some() => {
                step.input
            }
            Place::Flow(source) => {
                return self
                    .flows
                    .region(source, self.control.slot(step.number), span.offset, len);
            }
            Place::Output => step
                .scratch
                .as_ref()
                .map(PrivateBuffer::region)
                .or(step.output)
                .or(step.joined),
            Place::Identity => self.identity.as_ref().map(PrivateBuffer::region),
        };
        whole
            .filter(|_| len > 0)
            .map_or_else(nothing, |whole| step.slice(whole, span.offset, len))
    }

    /// Takes the slot of one of this rank's phases, once its readers on this node have released it.
    ///
    /// Those on other nodes read a replica: this rank's earlier step completed only when that had
    /// been filled.
    pub fn open(&self, phase: usize, step: u64) -> Result<Attempt<Option<GrainLoan>>> {
        let source = self.config.own(phase);
        // Each cursor that is read costs a cache miss here, and another when it next moves.
        if step >= self.free_below[phase].load(Ordering::Acquire) {
            let consumers = self.config.routes.local_consumers(source, self.config.me);
            let counts = consumers.map(|rank| (self.control.released(source, rank).steps(), rank));
            let (released, consumer) = counts.min().unwrap_or((u64::MAX, self.config.me));
            let free_below = released.saturating_add(self.control.depth);
            if step >= free_below {
                return Ok(Attempt::Blocked(Blocker::Unreleased {
                    source,
                    consumer,
                    step,
                }));
            }
            // Pairs with the acquire above, and passes on the acquire of the cursors.
            self.free_below[phase].store(free_below, Ordering::Release);
        }
        let grain = self.flows.writers[phase]
            .as_ref()
            .map(|writer| writer.open(step));
        Ok(Attempt::Ready(grain.transpose()?))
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
        steps.free(step.number);
        self.control
            .release(&step.schedule.plan.borrowed, steps.retired);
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
        self.end(Cause::of_error(&error, self.config.rank()), Some(text));
        error
    }

    /// Tells the others, and returns once nothing will touch the caller's buffers any more.
    pub fn end(&self, cause: Cause, text: Option<String>) {
        let first = self.failure.set((cause, text)).is_ok();
        let mut executor = self.executor.lock();
        if first {
            self.control.own().ending.cause.set(cause);
            self.control.notify();
            let Config {
                members, number, ..
            } = &self.config;
            (self.peers).report_end(members, *number, cause, self.completed());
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
