//! This rank's steps, from loan to release.

use std::collections::VecDeque;
use std::sync::Arc;

use grainline::GrainLoan;
use grainline::payload::Region;

use super::memory::Private;
use super::terms::Terms;
use crate::error::Result;
use crate::plan::Schedule;
use crate::registry::Claim;

/// How many different counts keep their plans, so that steps of those sizes allocate nothing.
const SCHEDULES: usize = 16;

pub(super) struct Step {
    pub number: u64,
    pub schedule: Arc<Schedule>,
    /// The input's slot, until it is published.
    pub grain: Option<GrainLoan>,
    /// Whether the slot's `filled` event must complete first.
    pub awaits_fill: bool,
    /// Where this rank reads its own input, if not in the slot.
    pub input: Option<Region>,
    /// The caller's output.
    pub output: Option<Region>,
    pub claim: Option<Claim>,
    /// Takes a result that can be neither lent nor written straight to the caller's output.
    pub scratch: Option<Private>,
    /// Where a result in shares is lent.
    pub joined: Option<Region>,
}

impl Step {
    pub fn new(number: u64, schedule: Arc<Schedule>) -> Self {
        Self {
            number,
            schedule,
            grain: None,
            awaits_fill: false,
            input: None,
            output: None,
            claim: None,
            scratch: None,
            joined: None,
        }
    }

    /// Where the parts of the result that lie in flows are copied to, unless they are lent.
    pub fn destination(&self) -> Option<Region> {
        self.output.or(self.scratch.as_ref().map(Private::region))
    }

    /// Moves out what a completed step's result needs.
    pub fn take_result(&mut self) -> Self {
        Self {
            scratch: self.scratch.take(),
            ..Self::new(self.number, Arc::clone(&self.schedule))
        }
    }
}

/// What has become of the step in a slot.
#[derive(Default)]
pub(super) enum Cell {
    #[default]
    Free,
    Started(Step),
    /// The engine has it.
    Running,
    Done(Step),
    /// The caller has the result.
    Held,
    /// The caller's stream is still reading the result.
    Draining(Step),
}

#[derive(Default)]
pub(super) struct Ledger {
    pub cells: Vec<Cell>,
    /// By slot: nobody will wait for the step, so it is released when it completes.
    pub abandoned: Vec<bool>,
    pub loaned: bool,
    pub started: u64,
    /// Steps completed and released, with none missing in between.
    pub retired: u64,
    /// Taken from the end, where the one that is likeliest to be in the cache is.
    pub spare: Vec<Private>,
    schedules: VecDeque<Arc<Schedule>>,
}

impl Ledger {
    pub fn new(depth: usize) -> Self {
        Self {
            cells: (0..depth).map(|_| Cell::Free).collect(),
            abandoned: vec![false; depth],
            spare: Vec::with_capacity(depth),
            ..Self::default()
        }
    }

    pub fn schedule(&mut self, terms: &Terms, count: usize) -> Result<Arc<Schedule>> {
        if let Some(known) = self
            .schedules
            .iter()
            .find(|schedule| schedule.count == count)
        {
            return Ok(Arc::clone(known));
        }
        let schedule = Arc::new(terms.schedule(count)?);
        self.schedules.truncate(SCHEDULES - 1);
        self.schedules.push_front(Arc::clone(&schedule));
        Ok(schedule)
    }

    /// Frees a step's slot. Results may be let go in any order, but slots retire in order.
    pub fn free(&mut self, step: &mut Step) {
        let depth = self.cells.len() as u64;
        self.spare.extend(step.scratch.take());
        self.cells[(step.number % depth) as usize] = Cell::Free;
        while self.retired < self.started
            && matches!(self.cells[(self.retired % depth) as usize], Cell::Free)
        {
            self.retired += 1;
        }
    }
}
