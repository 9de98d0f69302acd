//! Ring slots lent to upstream, so that it draws straight into the flow.
//!
//! A frame's index is known only when it arrives with its timestamp, so each slot is lent on a
//! guess: the last index, plus the frames under way, plus one. A wrong guess costs a copy. So does
//! a frame that someone keeps, or writes to once it is published: it is detached from its slot.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use grainline::{GrainLayout, GrainLoan, GrainWriter};
use parking_lot::{Condvar, Mutex};

use super::slot_mapping::Pages;
use crate::memory::{self, Backing};

/// Frames to copy after upstream has kept one, since detaching costs several copies.
const COPIES_AFTER_DETACH: u32 = 250;
/// How long a slot that is needed for another frame may go on being drawn in.
const DRAW_TIMEOUT: Duration = Duration::from_secs(1);

/// The pages of one frame, and who is drawing in them.
struct FrameMemory {
    state: Mutex<MemoryState>,
    no_writers: Condvar,
}

struct MemoryState {
    pages: Pages,
    role: Role,
    writers: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It shares no pages with the ring.
    Private,
    /// It is a slot that readers are not given.
    Lent,
    /// It is a slot that readers are given.
    Published,
}

impl MemoryState {
    fn detach(&mut self) -> io::Result<()> {
        if self.role != Role::Private {
            self.pages.detach()?;
            self.role = Role::Private;
        }
        Ok(())
    }
}

impl FrameMemory {
    fn new(pages: Pages, role: Role) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(MemoryState {
                pages,
                role,
                writers: 0,
            }),
            no_writers: Condvar::new(),
        })
    }

    /// Whether a buffer has it, besides the lender.
    fn is_held(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Gives the slot up, once nobody is drawing in it.
    fn vacate(&self) -> io::Result<()> {
        let drawing = |state: &mut MemoryState| state.role == Role::Lent && state.writers > 0;
        let mut state = self.state.lock();
        let waited = (self.no_writers).wait_while_for(&mut state, drawing, DRAW_TIMEOUT);
        if waited.timed_out() {
            return Err(io::Error::other("upstream keeps drawing in its slot"));
        }
        state.detach()
    }
}

/// One use of a frame's memory, which lasts as long as any buffer has it.
struct Lease(Arc<FrameMemory>);

// SAFETY: the memory's pages keep their address and length until the memory is dropped.
unsafe impl Backing for Lease {
    fn len(&self) -> usize {
        self.0.state.lock().pages.len
    }

    fn map(&self, write: bool) -> *mut u8 {
        let mut state = self.0.state.lock();
        if write {
            if state.role == Role::Published && state.detach().is_err() {
                return std::ptr::null_mut();
            }
            state.writers += 1;
        }
        state.pages.as_ptr()
    }

    fn unmap(&self, write: bool) {
        if write {
            self.0.state.lock().writers -= 1;
            self.0.no_writers.notify_all();
        }
    }
}

/// A frame that upstream has acquired and the sink has not yet seen.
struct Acquired {
    lease: Weak<Lease>,
    loan: Option<GrainLoan>,
}

#[derive(Default)]
struct Lending {
    /// Gone once the sink stops, however long upstream keeps the pool.
    writer: Option<GrainWriter>,
    last_index: Option<u64>,
    acquired: VecDeque<Acquired>,
    /// By slot. They are kept, because mapping a slot costs more than copying it.
    aliases: Vec<Option<Arc<FrameMemory>>>,
    private: Vec<Arc<FrameMemory>>,
    /// Frames still to be copied before slots are lent again.
    copies_left: u32,
}

pub(super) struct Slots {
    layout: GrainLayout,
    lending: Mutex<Lending>,
}

impl Slots {
    pub(super) fn new(writer: GrainWriter, layout: GrainLayout) -> Self {
        let aliases = vec![None; layout.slots as usize];
        Self {
            layout,
            lending: Mutex::new(Lending {
                writer: Some(writer),
                aliases,
                ..Lending::default()
            }),
        }
    }

    /// Memory for upstream's next frame: the slot that it should land in, or else private pages.
    pub(super) fn lend(&self) -> io::Result<gst::Memory> {
        let mut lending = self.lending.lock();
        lending
            .acquired
            .retain(|frame| frame.lease.strong_count() > 0);
        let (memory, loan) = match self.next_slot(&mut lending) {
            Some((memory, loan)) => (memory, Some(loan)),
            None => (self.private_memory(&mut lending)?, None),
        };
        let lease = Arc::new(Lease(memory));
        lending.acquired.push_back(Acquired {
            lease: Arc::downgrade(&lease),
            loan,
        });
        Ok(memory::wrap(lease))
    }

    fn next_slot(&self, lending: &mut Lending) -> Option<(Arc<FrameMemory>, GrainLoan)> {
        // A loan takes a grain from the readers, so they are left more than half of the ring.
        let most_ahead = ((self.layout.slots - 1) / 2).max(1) as usize;
        if lending.copies_left > 0 || lending.acquired.len() >= most_ahead {
            return None;
        }
        let next = lending.last_index?.checked_add(1)?;
        let index = next.checked_add(lending.acquired.len() as u64)?;
        let writer = lending.writer.as_ref()?;
        if !(next..=index).all(|index| writer.may_open_ahead(index)) {
            return None;
        }
        let alias = &mut lending.aliases[self.layout.slot_of(index) as usize];
        alias.take_if(|memory| memory.state.lock().role == Role::Private);
        if alias.as_ref().is_some_and(FrameMemory::is_held) {
            return None;
        }
        let mut loan = writer.open(index).ok()?;
        let memory = match alias {
            Some(memory) => memory,
            None => {
                // SAFETY: a host loan's payload is `grain_size` bytes of a writable, shared mapping.
                let pages =
                    unsafe { Pages::alias(loan.as_mut_ptr().ok()?, self.layout.grain_size) }
                        .ok()?;
                alias.insert(FrameMemory::new(pages, Role::Lent))
            }
        };
        memory.state.lock().role = Role::Lent;
        Some((memory.clone(), loan))
    }

    fn private_memory(&self, lending: &mut Lending) -> io::Result<Arc<FrameMemory>> {
        if let Some(free) = lending.private.iter().find(|memory| !memory.is_held()) {
            return Ok(free.clone());
        }
        let pages = Pages::private(0, self.layout.grain_size)?;
        let memory = FrameMemory::new(pages, Role::Private);
        lending.private.push(memory.clone());
        Ok(memory)
    }

    /// Gives the loan of `index` if the frame is in its slot already, and otherwise frees that slot to
    /// be opened. `is_grain` says that `buffer` is laid out as a grain is.
    pub(super) fn claim(
        &self,
        buffer: &gst::BufferRef,
        is_grain: bool,
        index: u64,
    ) -> io::Result<Option<GrainLoan>> {
        let lease = (buffer.n_memory() == 1)
            .then(|| memory::backing::<Lease>(buffer.peek_memory(0)))
            .flatten();
        let slot = self.layout.slot_of(index);
        let mut lending = self.lending.lock();
        lending.last_index = Some(index);
        lending.copies_left = lending.copies_left.saturating_sub(1);

        // Frames acquired before this one were dropped on the way, or will come out of order.
        let this = lease.as_ref().map(Arc::as_ptr);
        let is_this = |frame: &Acquired| Some(frame.lease.as_ptr()) == this;
        let position = lending.acquired.iter().position(is_this);
        let own =
            position.and_then(|position| lending.acquired.drain(..=position).next_back()?.loan);
        for frame in &mut lending.acquired {
            frame
                .loan
                .take_if(|loan| loan.index() <= index || self.layout.slot_of(loan.index()) == slot);
        }

        if let (Some(lease), Some(loan)) =
            (lease, own.filter(|loan| is_grain && loan.index() == index))
        {
            let mut state = lease.0.state.lock();
            if state.role == Role::Lent {
                if state.writers > 0 {
                    lending.copies_left = COPIES_AFTER_DETACH;
                    state.detach()?;
                } else {
                    state.role = Role::Published;
                }
                return Ok(Some(loan));
            }
        }

        let Some(occupant) = lending.aliases[slot as usize]
            .clone()
            .filter(|memory| Arc::strong_count(memory) > 2)
        else {
            return Ok(None);
        };
        if occupant.state.lock().role == Role::Published {
            lending.copies_left = COPIES_AFTER_DETACH;
        }
        // Upstream may want its next frame before it finishes this one.
        drop(lending);
        occupant
            .vacate()
            .inspect_err(|_| self.lending.lock().copies_left = COPIES_AFTER_DETACH)?;
        Ok(None)
    }

    /// Ends every tie to the flow. Buffers that are still held keep their contents.
    pub(super) fn close(&self) -> io::Result<()> {
        let mut lending = self.lending.lock();
        let held = lending
            .aliases
            .iter()
            .flatten()
            .filter(|memory| memory.is_held());
        let detached = held.map(|memory| memory.state.lock().detach());
        let detached = detached.fold(Ok(()), Result::and);
        *lending = Lending::default();
        detached
    }
}
