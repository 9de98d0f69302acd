//! Ring slots lent to upstream, so that it draws straight into the flow.
//!
//! A frame's index is known only when it arrives with its timestamp, so each slot is lent on a
//! guess: the last index, plus the frames under way, plus one. A wrong guess costs a copy. So does
//! a frame that someone keeps, or writes to once it is published: it is detached from its slot.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use grainline::{GrainLayout, GrainLoan, GrainWriter};

use super::pages::Pages;
use crate::element::locked;
use crate::memory::{self, Backing};

/// Frames to copy after upstream has kept one, since detaching costs several copies.
const REST: u32 = 250;
/// Frames in a row written in place, after which the ring is left whole for a moment.
///
/// The reference's source, once a ring behind, asks for the oldest grain and for nothing else. That
/// is the slot on loan, so without this break it would never get another frame.
const LONGEST_RUN: u32 = 50;
/// How long a slot that is needed for another frame may go on being drawn in.
const PATIENCE: Duration = Duration::from_secs(1);

struct Canvas {
    state: Mutex<CanvasState>,
    no_writers: Condvar,
    len: usize,
}

struct CanvasState {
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

impl CanvasState {
    fn detach(&mut self) -> io::Result<()> {
        if self.role != Role::Private {
            self.pages.detach()?;
            self.role = Role::Private;
        }
        Ok(())
    }
}

impl Canvas {
    fn new(pages: Pages, role: Role, len: usize) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(CanvasState {
                pages,
                role,
                writers: 0,
            }),
            no_writers: Condvar::new(),
            len,
        })
    }

    /// Whether a buffer has it, besides the lender.
    fn is_held(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Gives the slot up, once nobody is drawing in it.
    fn vacate(&self) -> io::Result<()> {
        let drawing = |state: &mut CanvasState| state.role == Role::Lent && state.writers > 0;
        let waited = self
            .no_writers
            .wait_timeout_while(locked(&self.state), PATIENCE, drawing);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            Err(io::Error::other("upstream keeps drawing in its slot"))
        } else {
            state.detach()
        }
    }
}

/// One use of a canvas, which lasts as long as any buffer has its memory.
struct Lease(Arc<Canvas>);

// SAFETY: the canvas's pages keep their address and length until the canvas is dropped.
unsafe impl Backing for Lease {
    fn len(&self) -> usize {
        self.0.len
    }

    fn map(&self, write: bool) -> *mut u8 {
        let mut state = locked(&self.0.state);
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
            locked(&self.0.state).writers -= 1;
            self.0.no_writers.notify_all();
        }
    }
}

/// A frame that upstream has acquired and the sink has not yet seen.
struct UnderWay {
    lease: Weak<Lease>,
    loan: Option<GrainLoan>,
}

#[derive(Default)]
struct Ledger {
    /// Gone once the sink stops, however long upstream keeps the pool.
    writer: Option<Arc<GrainWriter>>,
    last_index: Option<u64>,
    under_way: VecDeque<UnderWay>,
    /// By slot. They are kept, because mapping a slot costs more than copying it.
    aliases: Vec<Option<Arc<Canvas>>>,
    private: Vec<Arc<Canvas>>,
    resting: u32,
    in_place_run: u32,
}

/// The slot for a frame that has arrived.
pub(super) enum Claim {
    /// The frame is in it already.
    Drawn(GrainLoan),
    /// It is free to be opened and copied to.
    Vacant,
}

pub(super) struct Slots {
    layout: GrainLayout,
    ledger: Mutex<Ledger>,
}

impl Slots {
    pub(super) fn new(writer: Arc<GrainWriter>, layout: GrainLayout) -> Self {
        let aliases = vec![None; layout.slots as usize];
        Self {
            layout,
            ledger: Mutex::new(Ledger {
                writer: Some(writer),
                aliases,
                ..Ledger::default()
            }),
        }
    }

    /// Memory for upstream's next frame: the slot that it should land in, or else private pages.
    pub(super) fn lend(&self) -> io::Result<gst::Memory> {
        let mut ledger = locked(&self.ledger);
        ledger
            .under_way
            .retain(|frame| frame.lease.strong_count() > 0);
        let (canvas, loan) = match self.next_slot(&mut ledger) {
            Some((canvas, loan)) => (canvas, Some(loan)),
            None => (self.private_canvas(&mut ledger)?, None),
        };
        let lease = Arc::new(Lease(canvas));
        ledger.under_way.push_back(UnderWay {
            lease: Arc::downgrade(&lease),
            loan,
        });
        Ok(memory::wrap(lease))
    }

    fn next_slot(&self, ledger: &mut Ledger) -> Option<(Arc<Canvas>, GrainLoan)> {
        // A loan takes a grain from the readers, so they are left more than half of the ring.
        let most_ahead = ((self.layout.slots - 1) / 2).max(1) as usize;
        if ledger.resting > 0 || ledger.under_way.len() >= most_ahead {
            return None;
        }
        let index = ledger
            .last_index?
            .checked_add(1 + ledger.under_way.len() as u64)?;
        let alias = &mut ledger.aliases[self.layout.slot_of(index) as usize];
        alias.take_if(|canvas| locked(&canvas.state).role == Role::Private);
        if alias.as_ref().is_some_and(Canvas::is_held) {
            return None;
        }
        let mut loan = ledger.writer.as_ref()?.open(index).ok()?;
        let canvas = match alias {
            Some(canvas) => canvas,
            None => {
                // SAFETY: a host loan's payload is `grain_size` bytes of a writable, shared mapping.
                let pages =
                    unsafe { Pages::alias(loan.as_mut_ptr().ok()?, self.layout.grain_size) }
                        .ok()?;
                alias.insert(Canvas::new(pages, Role::Lent, self.layout.grain_size))
            }
        };
        locked(&canvas.state).role = Role::Lent;
        Some((canvas.clone(), loan))
    }

    fn private_canvas(&self, ledger: &mut Ledger) -> io::Result<Arc<Canvas>> {
        if let Some(free) = ledger.private.iter().find(|canvas| !canvas.is_held()) {
            return Ok(free.clone());
        }
        let len = self.layout.grain_size;
        let canvas = Canvas::new(Pages::private(len)?, Role::Private, len);
        ledger.private.push(canvas.clone());
        Ok(canvas)
    }

    /// Finds the slot for `index`. `is_grain` says that `buffer` is laid out as a grain is.
    pub(super) fn claim(
        &self,
        buffer: &gst::BufferRef,
        is_grain: bool,
        index: u64,
    ) -> io::Result<Claim> {
        let lease = (buffer.n_memory() == 1)
            .then(|| memory::backing::<Lease>(buffer.peek_memory(0)))
            .flatten();
        let slot = self.layout.slot_of(index);
        let mut ledger = locked(&self.ledger);
        ledger.last_index = Some(index);
        ledger.resting = ledger.resting.saturating_sub(1);

        // Frames acquired before this one were dropped on the way, or will come out of order.
        let is_this = |frame: &UnderWay| {
            lease
                .as_ref()
                .is_some_and(|lease| frame.lease.as_ptr() == Arc::as_ptr(lease))
        };
        let position = ledger.under_way.iter().position(is_this);
        let own =
            position.and_then(|position| ledger.under_way.drain(..=position).next_back()?.loan);
        for frame in &mut ledger.under_way {
            frame
                .loan
                .take_if(|loan| loan.index() <= index || self.layout.slot_of(loan.index()) == slot);
        }

        if let (Some(lease), Some(loan)) =
            (lease, own.filter(|loan| is_grain && loan.index() == index))
        {
            let mut state = locked(&lease.0.state);
            if state.role == Role::Lent {
                if state.writers > 0 {
                    ledger.resting = REST;
                    state.detach()?;
                } else {
                    state.role = Role::Published;
                }
                ledger.in_place_run += 1;
                if ledger.in_place_run == LONGEST_RUN {
                    ledger.resting = ledger.resting.max(ledger.under_way.len() as u32 + 1);
                }
                return Ok(Claim::Drawn(loan));
            }
        }

        ledger.in_place_run = 0;
        let Some(tenant) = ledger.aliases[slot as usize]
            .clone()
            .filter(|canvas| Arc::strong_count(canvas) > 2)
        else {
            return Ok(Claim::Vacant);
        };
        if locked(&tenant.state).role == Role::Published {
            ledger.resting = REST;
        }
        // Upstream may want its next frame before it finishes this one.
        drop(ledger);
        tenant
            .vacate()
            .inspect_err(|_| locked(&self.ledger).resting = REST)?;
        Ok(Claim::Vacant)
    }

    /// Ends every tie to the flow. Buffers that are still held keep their contents.
    pub(super) fn close(&self) -> io::Result<()> {
        let mut ledger = locked(&self.ledger);
        let held = ledger
            .aliases
            .iter()
            .flatten()
            .filter(|canvas| canvas.is_held());
        let detached = held
            .map(|canvas| locked(&canvas.state).detach())
            .fold(Ok(()), Result::and);
        *ledger = Ledger::default();
        detached
    }
}
