//! A writer's record of its loans, and the changes to the ring that depend on it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::shm::slot_state::{CHANGING, FLAG_INVALID};
use crate::store::open::GrainRing;
use crate::writer::state::WriterState;

/// What a writer and its loans share.
#[derive(Debug)]
pub(super) struct RingWriter {
    // Before the ring, so that the flow leaves the domain before its device memory is freed.
    pub state: WriterState,
    pub ring: Arc<GrainRing>,
    loans: Mutex<Loans>,
    /// Whether any commit has been put on a stream.
    pub has_streamed: AtomicBool,
    /// The first such commit to fail since the last flush.
    pub stream_failure: Mutex<Option<Error>>,
}

impl std::panic::RefUnwindSafe for RingWriter {}

#[derive(Debug)]
struct Loans {
    slots: Box<[SlotUse]>,
    /// The head as this writer last set it.
    own_head: Option<u64>,
    /// While there are any, this writer keeps its claim on every slot.
    slot_writers: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct SlotUse {
    lent: Option<u64>,
    /// The loan has handed out a `&mut [u8]`.
    borrowed: bool,
    /// A fabric has put this grain in the slot, and it has not been opened since.
    landed: Option<u64>,
}

/// The state of one loan.
#[derive(Clone, Copy, Debug)]
pub(super) struct LoanState {
    pub index: u64,
    pub slot: u32,
    /// As last committed.
    pub valid_slices: u16,
    pub flags: u32,
    /// The slot held this grain already, so readers' checks fail until the next commit.
    pub rewriting: bool,
    /// An earlier rewrite of this grain never finished, so only a commit can make it good again.
    torn: bool,
    /// The head was past this index at the open, so committing it is meant to move the head back.
    rewinds: bool,
    /// Stock MXL, which makes no claims, has committed this very grain during the loan.
    mixed: bool,
}

impl RingWriter {
    pub(super) fn new(state: WriterState, ring: GrainRing) -> Self {
        let slots = vec![SlotUse::default(); ring.slots.len()].into();
        Self {
            state,
            ring: Arc::new(ring),
            has_streamed: AtomicBool::new(false),
            stream_failure: Mutex::new(None),
            loans: Mutex::new(Loans {
                slots,
                own_head: None,
                slot_writers: 0,
            }),
        }
    }

    #[inline]
    fn claim(&self, slot: u32) -> bool {
        self.state
            .claim(&self.ring.slot(slot).state().trailer.owner)
    }

    #[inline]
    fn release(&self, loans: &Loans, slot: u32) {
        if loans.slot_writers == 0 && loans.slots[slot as usize].lent.is_none() {
            self.state
                .release(&self.ring.slot(slot).state().trailer.owner);
        }
    }

    pub(super) fn lend(&self, index: u64) -> Result<LoanState> {
        self.state.check_reachable()?;
        let (flow, slot) = (self.state.flow.info.id, self.ring.layout.slot_of(index));
        let mut loans = self.loans.lock();
        let usage = &mut loans.slots[slot as usize];
        if let Some(lent) = usage.lent {
            return Err(Error::Busy { flow, index, lent });
        }
        if !self.claim(slot) {
            return Err(self.state.conflict(index));
        }
        let state = self.ring.slot(slot).state();
        let seen = state.snapshot();
        let landed = usage.landed.take() == Some(index);
        // Readers that make no check would see the other writer's grain turn into ours.
        if seen.index == index
            && seen.valid_slices >= self.ring.layout.total_slices
            && !seen.is_invalid()
            && !landed
            && state.still_holds(&seen)
            && self.state.is_another_writer(&state.trailer.last_writer)
        {
            self.release(&loans, slot);
            return Err(self.state.conflict(index));
        }
        self.state.record_as(&state.trailer.last_writer);
        usage.lent = Some(index);
        let rewinds = index < self.state.flow.header.head();
        let mut loan = LoanState {
            index,
            slot,
            valid_slices: 0,
            flags: 0,
            rewriting: false,
            torn: false,
            rewinds,
            mixed: false,
        };
        if seen.index != index || state.is_marked_skipped(&seen) {
            state.retire(index);
        } else {
            loan.valid_slices = seen.valid_slices.min(self.ring.layout.total_slices);
            loan.flags = seen.flags;
            loan.torn = !state.still_holds(&seen);
            loan.rewriting = loan.torn || (seen.is_committed() && !landed);
            if loan.rewriting {
                state.reopen(index);
            }
        }
        Ok(loan)
    }

    /// Fails if the loan's slot has gone to another grain, by a writer that makes no claims.
    #[inline]
    pub(super) fn check_slot(&self, loan: &LoanState) -> Result<()> {
        let file = self.ring.slot(loan.slot);
        let held = file.state().header.index.load(Relaxed);
        if self.state.flow.header.is_truncated_at(file) {
            return self.state.flow.check_truncation();
        }
        let (flow, index) = (self.state.flow.info.id, loan.index);
        (held == index)
            .then_some(())
            .ok_or(Error::Overwritten { flow, index })
    }

    /// Notes that a loan hands out a `&mut [u8]`, if nothing else can write to its slot.
    pub(super) fn borrow(&self, slot: u32) -> Result<()> {
        let (flow, mut loans) = (self.state.flow.info.id, self.loans.lock());
        if !self.state.is_exclusive() || loans.slot_writers > 0 {
            return Err(Error::argument(format!(
                "flow {flow}: only an exclusive writer with no fabric target can borrow a payload as a slice"
            )));
        }
        loans.slots[slot as usize].borrowed = true;
        Ok(())
    }

    /// Drops whatever the slot of a loan held already.
    pub(super) fn clear(&self, loan: &mut LoanState) {
        if loan.rewriting || loan.valid_slices > 0 || loan.flags != 0 {
            self.ring.slot(loan.slot).state().retire(loan.index);
            (loan.valid_slices, loan.flags, loan.rewriting) = (0, 0, false);
        }
    }

    /// Publishes the slot's header and then the head. The caller wakes the readers.
    ///
    /// If it succeeds and `is_last`, it also takes the loan back. That commit must give the grain
    /// slices or flag it invalid.
    pub(super) fn commit(
        &self,
        loan: &mut LoanState,
        flags: u32,
        valid_slices: u16,
        is_last: bool,
    ) -> Result<()> {
        let (header, index) = (&self.state.flow.header, loan.index);
        let state = self.ring.slot(loan.slot).state();
        let mut loans = self.loans.lock();
        self.check_slot(loan)?;
        let shown = state.header.valid_slices.load(Relaxed);
        loan.mixed |= shown.min(self.ring.layout.total_slices) != loan.valid_slices
            && loans.slot_writers == 0;
        if loan.mixed {
            state.retire(index);
            (loan.valid_slices, loan.flags, loan.rewriting) = (0, 0, false);
            return Err(self.state.conflict(index));
        }
        state.commit(flags, valid_slices);
        if loan.rewriting || valid_slices < loan.valid_slices {
            state.end_rewrite();
        }
        let mut lost = u64::from(flags & !loan.flags & FLAG_INVALID);
        (loan.flags, loan.valid_slices, loan.rewriting) = (flags, valid_slices, false);

        let head = match header.committed_head() {
            Some(head) if index > head && index - head > 1 => {
                lost += self.mark_jump(&loans, head, index);
                index
            }
            // Loans that overlap, of one writer or several, may finish in any order without hiding each other.
            Some(head)
                if index < head
                    && !loan.rewinds
                    && (loans.own_head == Some(head)
                        || head - index < self.ring.layout.slots.into()) =>
            {
                head
            }
            _ => index,
        };
        if lost > 0 {
            header.extension().lost.fetch_add(lost, Relaxed);
        }
        loans.own_head = Some(head);
        header.publish(head);
        if is_last {
            self.end_loan(&mut loans, loan.slot);
        }
        Ok(())
    }

    /// Flags the indices between `head` and `index` that the ring could show, and counts all that are lost.
    #[cold]
    fn mark_jump(&self, loans: &Loans, head: u64, index: u64) -> u64 {
        let slots = u64::from(self.ring.layout.slots);
        let first = (head + 1).max(index.saturating_sub(slots - 1));
        // Anything nearer may be on its way in, from a fabric or another writer.
        let from_before_a_rewind = index.saturating_add(slots)..CHANGING;
        let mut lost = index - head - 1;
        if lost >= slots || loans.own_head.is_none() {
            self.state
                .flow
                .header
                .extension()
                .gaps
                .record(head + 1..index);
        }
        for skipped in first..index {
            let slot = self.ring.layout.slot_of(skipped);
            let (usage, state) = (loans.slots[slot as usize], self.ring.slot(slot).state());
            let is_free = usage.lent.is_none() && self.claim(slot);
            let seen = state.snapshot();
            if seen.index == skipped
                && (seen.is_committed() || !is_free || usage.landed == Some(skipped))
            {
                lost -= 1;
            } else if is_free
                && (seen.index <= skipped
                    || (from_before_a_rewind.contains(&seen.index)
                        && usage.landed != Some(seen.index)))
            {
                if seen.index != skipped {
                    state.retire(skipped);
                }
                state.mark_skipped(skipped);
            }
            if is_free {
                self.release(loans, slot);
            }
        }
        lost
    }

    /// Ends a loan. `touched` says whether the payload may have changed since the last commit.
    pub(super) fn take_back(&self, loan: &LoanState, touched: bool) {
        let mut loans = self.loans.lock();
        if self.check_slot(loan).is_ok() {
            self.cancel_uncommitted(loan, touched);
        }
        self.end_loan(&mut loans, loan.slot);
    }

    #[inline]
    fn end_loan(&self, loans: &mut Loans, slot: u32) {
        let usage = &mut loans.slots[slot as usize];
        (usage.lent, usage.borrowed) = (None, false);
        self.release(loans, slot);
    }

    fn cancel_uncommitted(&self, loan: &LoanState, touched: bool) {
        let (header, state) = (&self.state.flow.header, self.ring.slot(loan.slot).state());
        if loan.rewriting && !touched && !loan.torn {
            state.end_rewrite();
        }
        // A later commit spared this grain because it was on loan, and readers may be waiting for it.
        if loan.index < header.head() && !state.snapshot().is_committed() {
            state.mark_skipped(loan.index);
            header
                .extension()
                .lost
                .fetch_add((!loan.rewinds).into(), Relaxed);
            header.count_commit();
            header.wake();
        }
    }

    /// Claims every slot. Whatever the outcome, [`Self::remove_slot_writer`] must follow.
    pub(super) fn add_slot_writer(&self) -> Result<()> {
        let (flow, mut loans) = (self.state.flow.info.id, self.loans.lock());
        loans.slot_writers += 1;
        for (slot, usage) in (0..).zip(&loans.slots) {
            if let Some(lent) = usage.lent.filter(|_| usage.borrowed) {
                return Err(Error::Busy {
                    flow,
                    index: lent,
                    lent,
                });
            }
            if !self.claim(slot) {
                return Err(self
                    .state
                    .conflict(self.ring.slot(slot).state().snapshot().index));
            }
        }
        Ok(())
    }

    pub(super) fn remove_slot_writer(&self) {
        let mut loans = self.loans.lock();
        loans.slot_writers -= 1;
        for slot in (0..self.ring.layout.slots).filter(|&slot| self.claim(slot)) {
            self.release(&loans, slot);
        }
    }

    pub(super) fn land(&self, slot: u32, flags: u32, valid_slices: u16) -> Result<u64> {
        let (flow, layout) = (self.state.flow.info.id, &self.ring.layout);
        if slot >= layout.slots {
            return Err(Error::argument(format!("flow {flow} has no slot {slot}")));
        }
        let file = self.ring.slot(slot);
        file.write_geometry(layout);
        let seen = file.state().snapshot();
        if layout.slot_of(seen.index) != slot || valid_slices > layout.total_slices {
            file.state().commit(FLAG_INVALID, 0);
            let index = seen.index;
            return Err(Error::argument(format!(
                "flow {flow}: {valid_slices} slices of grain {index} do not fit slot {slot}"
            )));
        }
        file.state().commit(flags, valid_slices);
        self.loans.lock().slots[slot as usize].landed = Some(seen.index);
        Ok(seen.index)
    }
}
