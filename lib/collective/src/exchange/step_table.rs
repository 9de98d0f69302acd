//! This rank's steps, from loan to release.

use std::collections::VecDeque;
use std::sync::Arc;

use grainline::GrainLoan;
use grainline::payload::{Bands, Region};

use super::config::Config;
use super::control_files::Stamp;
use super::memory::PrivateBuffer;
use crate::error::Result;
use crate::plan::{Schedule, Source};

/// How many different counts keep their plans, so that steps of those sizes allocate nothing.
const SCHEDULES: usize = 16;

/// The stretch of each block of the caller's buffers that a step works on, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub start: usize,
    pub len: usize,
    /// The length of a whole block.
    pub block: usize,
}

/// It is kept in a box, because it changes hands a dozen times.
pub(super) struct Step {
    pub number: u64,
    pub slot: usize,
    /// The call of the group that it belongs to, or 0.
    pub call: u32,
    pub schedule: Arc<Schedule>,
    /// The input's slot, until it is published.
    pub grain: Option<GrainLoan>,
    /// Whether the slot's `filled` event must complete first.
    pub awaits_fill: bool,
    /// The marks of a running kernel that fills the input, which must all be made first.
    pub bands: Option<Bands>,
    /// Where this rank reads its own input, if not in the slot.
    pub input: Option<Region>,
    /// The caller's output.
    pub output: Option<Region>,
    /// Present if the step is one piece of a call.
    pub window: Option<Window>,
    /// Keeps the buffer around the output registered.
    pub registration: Option<Arc<Region>>,
    /// Takes a result that can be neither lent nor written straight to the caller's output.
    pub scratch: Option<PrivateBuffer>,
    /// Where a result in shares is lent.
    pub joined: Option<Region>,
}

impl Step {
    /// What this step of a flow must say of itself.
    pub fn stamp(&self, source: Source) -> Stamp {
        let (len, call) = (self.schedule.lengths[source.index()], self.call);
        Stamp { len, call }
    }

    /// Bytes that lie within one block of the step's input or result, in the buffer that holds it.
    pub fn slice(&self, whole: Region, offset: usize, len: usize) -> Region {
        let place = |it: Window| offset / it.len * it.block + it.start + offset % it.len;
        whole.slice(self.window.map_or(offset, place), len)
    }

    /// Where the parts of the result that lie in flows are copied to, unless they are lent.
    pub fn destination(&self) -> Option<Region> {
        self.output
            .or(self.scratch.as_ref().map(PrivateBuffer::region))
    }
}

/// What has become of the step in a slot.
#[derive(Default)]
pub(super) enum SlotState {
    #[default]
    Free,
    Started(Box<Step>),
    /// The executor has it.
    Running,
    Done(Box<Step>),
    /// The caller has the result.
    Held,
    /// The caller's stream is still reading the result.
    Draining(Box<Step>),
}

#[derive(Default)]
pub(super) struct StepTable {
    pub slots: Vec<SlotState>,
    /// By slot: nobody will wait for the step, so it is released when it completes.
    pub abandoned: Vec<bool>,
    pub loaned: bool,
    pub started: u64,
    /// Steps completed and released, with none missing in between.
    pub retired: u64,
    /// Taken from the end, where the one that is likeliest to be in the cache is.
    pub spare: Vec<PrivateBuffer>,
    /// Finished steps, whose boxes later ones take.
    #[expect(clippy::vec_box)]
    pub boxes: Vec<Box<Step>>,
    schedules: VecDeque<Arc<Schedule>>,
}

impl StepTable {
    pub fn new(depth: usize) -> Self {
        Self {
            slots: (0..depth).map(|_| SlotState::Free).collect(),
            abandoned: vec![false; depth],
            spare: Vec::with_capacity(depth),
            boxes: Vec::with_capacity(depth),
            ..Self::default()
        }
    }

    pub fn schedule(&mut self, config: &Config, count: usize) -> Result<Arc<Schedule>> {
        if let Some(known) = self.schedules.iter().find(|known| known.count == count) {
            return Ok(Arc::clone(known));
        }
        let schedule = Arc::new(config.schedule(count)?);
        self.schedules.truncate(SCHEDULES - 1);
        self.schedules.push_front(Arc::clone(&schedule));
        Ok(schedule)
    }

    /// Keeps a finished step's memory for a later one.
    pub fn recycle(&mut self, mut step: Box<Step>) {
        self.spare.extend(step.scratch.take());
        self.boxes.push(step);
    }

    /// Frees a step's slot. Results may be let go in any order, but slots retire in order.
    pub fn free(&mut self, slot: usize) {
        let depth = self.slots.len() as u64;
        self.slots[slot] = SlotState::Free;
        while self.retired < self.started
            && matches!(self.slots[(self.retired % depth) as usize], SlotState::Free)
        {
            self.retired += 1;
        }
    }
}
