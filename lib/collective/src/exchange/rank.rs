//! One rank's end of an exchange: what its caller and its progress thread share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use grainline::GrainLoan;
use grainline::payload::Region;

use super::board::Board;
use super::flows::Flows;
use super::ledger::{Cell, Ledger, Step};
use super::memory::{Gpu, Private, nothing};
use super::remote::{Remote, Stage};
use super::stores::Stores;
use super::terms::Terms;
use crate::cause::Cause;
use crate::error::{Error, Result};
use crate::peers::Peers;
use crate::plan::{INPUT, PHASES, Place, Source, Span};
use crate::sync::lock;

/// What a rank is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Obstacle {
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
        keeper: usize,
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
    Blocked(Obstacle),
}

/// Where the one step that is being run has got to. Steps run in order.
#[derive(Default)]
pub(super) struct Engine {
    pub step: Option<Step>,
    pub action: usize,
    /// The slot of the phase that is being written.
    pub grain: Option<GrainLoan>,
    pub operands: Vec<Region>,
    /// Whether the device has work that the fence has not been recorded after.
    pub unfenced: bool,
    /// Whether the fence has been recorded and not yet seen to complete.
    pub fencing: bool,
}

/// When a rank last looked for deaths, and since when a link has been broken. Both outlast a
/// wait, because callers may wait in short slices.
#[derive(Default)]
pub(super) struct Vigil {
    pub probed: Option<Instant>,
    pub broken: Option<Instant>,
}

// Fields drop in this order: slots, then links, then flows, and the group last.
pub(super) struct Rank {
    pub engine: Mutex<Engine>,
    /// Never held across anything slow.
    pub ledger: Mutex<Ledger>,
    /// Mirrors the ledger's count, for waiters.
    pub retired: AtomicU64,
    pub vigil: Mutex<Vigil>,
    /// By phase.
    pub stores: [Mutex<Stores>; PHASES],
    /// Why the exchange ended, and a better text than the cause's own.
    pub failure: OnceLock<(Cause, Option<String>)>,
    pub remote: Option<Remote>,
    pub gpu: Option<Gpu>,
    pub identity: Option<Private>,
    pub flows: Flows,
    pub board: Arc<Board>,
    /// For each flow, by [`Source::index`], the rank that publishes it on this node.
    pub publishers: Vec<usize>,
    pub terms: Terms,
    pub peers: Arc<Peers>,
}

impl Rank {
    pub fn own(&self, phase: usize) -> Source {
        Source {
            rank: self.terms.me,
            phase,
        }
    }

    pub fn completed(&self) -> u64 {
        // Pairs with the release in the engine.
        self.board.own().completed.load(Ordering::Acquire)
    }

    pub fn is_published(&self, source: Source, step: u64) -> bool {
        self.board
            .length(source, self.publishers[source.index()], step)
            .is_some()
    }

    /// The rank of this node that clears the obstacle.
    pub fn bell_for(&self, obstacle: Obstacle) -> usize {
        match obstacle {
            Obstacle::Unpublished { source, .. } => self.publishers[source.index()],
            Obstacle::Unreleased { consumer, .. } => consumer,
            _ => self.terms.me,
        }
    }

    /// The memory that a span of a step's plan stands for.
    pub fn resolve(&self, step: &Step, span: Span, len: usize) -> Region {
        let whole = match span.place {
            Place::Flow(source) if source == self.own(INPUT) && step.input.is_some() => step.input,
            Place::Flow(source) => {
                return self
                    .flows
                    .region(source, self.board.slot(step.number), span.offset, len);
            }
            Place::Output => step
                .scratch
                .as_ref()
                .map(Private::region)
                .or(step.output)
                .or(step.joined),
            Place::Identity => self.identity.as_ref().map(Private::region),
        };
        whole
            .filter(|_| len > 0)
            .map_or_else(nothing, |whole| whole.slice(span.offset, len))
    }

    /// Takes the slot of one of this rank's phases, once its readers on this node have released it.
    ///
    /// Those on other nodes read a replica: this rank's earlier step completed only when that had
    /// been filled.
    pub fn open(&self, phase: usize, step: u64) -> Result<Attempt<Option<GrainLoan>>> {
        let source = self.own(phase);
        let mut consumers = self.terms.routes.local_consumers(source, self.terms.me);
        let lagging = consumers.find(|&rank| {
            !self
                .board
                .released(source, rank)
                .admits(step, self.board.depth)
        });
        Ok(match lagging {
            Some(consumer) => Attempt::Blocked(Obstacle::Unreleased {
                source,
                consumer,
                step,
            }),
            None => Attempt::Ready(
                self.flows.writers[phase]
                    .as_ref()
                    .map(|writer| writer.open(step))
                    .transpose()?,
            ),
        })
    }

    /// Hands a slot that has been filled to its readers on every node.
    pub fn publish(&self, step: &Step, phase: usize, grain: Option<GrainLoan>) -> Result<()> {
        let Some(mut grain) = grain else {
            return Ok(());
        };
        let length = step.schedule.plan.lengths[phase];
        self.board.publish(self.own(phase), step.number, length);
        grain.set_len(length)?;
        grain.commit_without_wake()?;
        if let Some(remote) = &self.remote {
            remote.send(phase, step.number, &step.schedule.sends[phase]);
        }
        Ok(())
    }

    /// Lets go of a completed step's result.
    pub fn retire(&self, ledger: &mut Ledger, step: &mut Step) {
        ledger.free(step);
        self.board
            .release(&step.schedule.plan.borrowed, ledger.retired);
        // Pairs with the acquire in `is_clear`.
        self.retired.store(ledger.retired, Ordering::Release);
        self.board.ring();
    }

    /// Retires the results that the caller's streams have finished with. Returns whether any remain.
    pub fn retire_drained(&self, ledger: &mut Ledger) -> Result<bool> {
        let Some(gpu) = &self.gpu else {
            return Ok(false);
        };
        let mut remain = false;
        for (slot, event) in gpu.read.iter().enumerate() {
            if !matches!(ledger.cells[slot], Cell::Draining(_)) {
                continue;
            }
            if !event.is_complete()? {
                remain = true;
            } else if let Cell::Draining(mut step) = std::mem::take(&mut ledger.cells[slot]) {
                self.retire(ledger, &mut step);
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

    /// Ends the exchange because of `error`, and gives it back. The engine must not be locked.
    pub fn fail(&self, error: Error) -> Error {
        let text = match &error {
            Error::Mismatch { detail: text, .. } | Error::Aborted { reason: text, .. } => {
                text.clone()
            }
            other => other.to_string(),
        };
        self.end(Cause::of_error(&error, self.terms.rank()), Some(text));
        error
    }

    /// Tells the others, and returns once nothing will touch the caller's buffers any more.
    pub fn end(&self, cause: Cause, text: Option<String>) {
        let first = self.failure.set((cause, text)).is_ok();
        let mut engine = lock(&self.engine);
        if first {
            self.board.own().ending.post(cause);
            self.board.ring();
            if let Some(mesh) = &self.peers.mesh {
                mesh.announce_end(
                    &self.terms.members,
                    self.terms.number,
                    cause,
                    self.completed(),
                );
            }
        }
        self.gpu.iter().for_each(Gpu::drain);
        *engine = Engine::default();
        for cell in lock(&self.ledger)
            .cells
            .iter_mut()
            .filter(|cell| matches!(cell, Cell::Started(_)))
        {
            *cell = Cell::Running;
        }
    }
}
