//! A writer's record of its loans, and the changes to the ring that depend on it.

use std::hint::cold_path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::latch::Latch;
use crate::shm::slot_state::{CHANGING, FLAG_INVALID};
use crate::store::claim::Claim;
use crate::store::open::GrainRing;

/// What a writer and its loans share.
#[derive(Debug)]
pub(super) struct Sink {
    // Before the ring, so that the flow leaves the domain before its device memory is freed.
    pub claim: Claim,
    pub ring: Arc<GrainRing>,
    ledger: Latch<Ledger>,
    /// Whether any commit has been put on a stream.
    pub has_streamed: AtomicBool,
    /// The first such commit to fail since the last flush.
    pub stream_failure: Mutex<Option<Error>>,
}

#[derive(Debug)]
struct Ledger {
    slots: Box<[SlotUse]>,
    /// The head as this writer last set it.
    own_head: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct SlotUse {
    lent: Option<u64>,
    /// A fabric has put this grain in the slot, and it has not been opened since.
    landed: Option<u64>,
}

/// The state of one loan.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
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
}

impl Sink {
    pub(super) fn new(claim: Claim, ring: GrainRing) -> Self {
        let slots = vec![SlotUse::default(); ring.slots.len()].into();
        Self {
            claim,
            ring: Arc::new(ring),
            has_streamed: AtomicBool::new(false),
            stream_failure: Mutex::new(None),
            ledger: Latch::new(Ledger {
                slots,
                own_head: None,
            }),
        }
    }

    /// Fails with the index for which the slot is on loan already.
    #[inline(always)]
    pub(super) fn lend(&self, index: u64) -> Result<Entry, u64> {
        let slot = self.ring.layout.slot_of(index);
        let mut ledger = self.ledger.lock();
        let usage = &mut ledger.slots[slot as usize];
        if let Some(lent) = usage.lent {
            cold_path();
            return Err(lent);
        }
        usage.lent = Some(index);
        let landed = usage.landed.take() == Some(index);
        let rewinds = index < self.claim.flow.header.head();
        let mut entry = Entry {
            index,
            slot,
            valid_slices: 0,
            flags: 0,
            rewriting: false,
            torn: false,
            rewinds,
        };

        let state = self.ring.slot(slot).state();
        let seen = state.snapshot();
        if seen.index != index || state.is_marked_skipped(&seen) {
            state.retire(index);
        } else {
            cold_path();
            entry.valid_slices = seen.valid_slices.min(self.ring.layout.total_slices);
            entry.flags = seen.flags;
            entry.torn = !state.still_holds(&seen);
            entry.rewriting = entry.torn || (seen.is_committed() && !landed);
            if entry.rewriting {
                state.reopen(index);
            }
        }
        Ok(entry)
    }

    /// Drops whatever the slot of a loan held already.
    pub(super) fn clear(&self, entry: &mut Entry) {
        if entry.rewriting || entry.valid_slices > 0 || entry.flags != 0 {
            self.ring.slot(entry.slot).state().retire(entry.index);
            (entry.valid_slices, entry.flags, entry.rewriting) = (0, 0, false);
        }
    }

    /// Publishes the slot's header and then the head. The caller wakes the readers.
    pub(super) fn commit(&self, entry: &mut Entry, flags: u32, valid_slices: u16) -> Result<()> {
        self.publish(&mut self.ledger.lock(), entry, flags, valid_slices)
    }

    /// [`Self::commit`] of every slice, then [`Self::take_back`], for the price of one lock.
    #[inline(always)]
    pub(super) fn finish(&self, entry: &mut Entry, flags: u32) -> Result<()> {
        let mut ledger = self.ledger.lock();
        ledger.slots[entry.slot as usize].lent = None;
        self.publish(&mut ledger, entry, flags, self.ring.layout.total_slices)
    }

    #[inline(always)]
    fn publish(
        &self,
        ledger: &mut Ledger,
        entry: &mut Entry,
        flags: u32,
        valid_slices: u16,
    ) -> Result<()> {
        let (header, index) = (&self.claim.flow.header, entry.index);
        let state = self.ring.slot(entry.slot).state();
        if state.header.index.load(Relaxed) != index {
            cold_path();
            // Another writer has taken the slot, so its bytes are a mixture.
            return Err(Error::Overwritten {
                flow: self.claim.flow.info.id,
                index,
            });
        }
        state.commit(flags, valid_slices);
        if entry.rewriting || valid_slices < entry.valid_slices {
            cold_path();
            state.end_rewrite();
        }
        let mut lost = u64::from(flags & !entry.flags & FLAG_INVALID);
        (entry.flags, entry.valid_slices, entry.rewriting) = (flags, valid_slices, false);

        let head = match header.committed_head() {
            Some(head) if index > head && index - head > 1 => {
                lost += self.mark_jump(ledger, head, index);
                index
            }
            // Loans that overlap may finish in any order without hiding each other.
            Some(head) if index < head && !entry.rewinds && ledger.own_head == Some(head) => head,
            _ => index,
        };
        if lost > 0 {
            cold_path();
            header.extension().lost.fetch_add(lost, Relaxed);
        }
        ledger.own_head = Some(head);
        header.publish(head);
        Ok(())
    }

    /// Flags the indices between `head` and `index` that the ring could show, and counts all that are lost.
    #[cold]
    fn mark_jump(&self, ledger: &Ledger, head: u64, index: u64) -> u64 {
        let slots = u64::from(self.ring.layout.slots);
        let first = (head + 1).max(index.saturating_sub(slots - 1));
        // Anything nearer may be on its way in, from a fabric or another writer.
        let from_before_a_rewind = index.saturating_add(slots)..CHANGING;
        let mut lost = index - head - 1;
        for skipped in first..index {
            let slot = self.ring.layout.slot_of(skipped);
            let (usage, state) = (ledger.slots[slot as usize], self.ring.slot(slot).state());
            let seen = state.snapshot();
            if seen.index == skipped
                && (seen.is_committed() || usage.lent.or(usage.landed) == Some(skipped))
            {
                lost -= 1;
            } else if usage.lent.is_none()
                && (seen.index <= skipped
                    || (from_before_a_rewind.contains(&seen.index)
                        && usage.landed != Some(seen.index)))
            {
                if seen.index != skipped {
                    state.retire(skipped);
                }
                state.mark_skipped(skipped);
            }
        }
        lost
    }

    /// Ends a loan. `touched` says whether the payload may have changed since the last commit.
    pub(super) fn take_back(&self, entry: &Entry, touched: bool) {
        let (header, state) = (&self.claim.flow.header, self.ring.slot(entry.slot).state());
        let mut ledger = self.ledger.lock();
        ledger.slots[entry.slot as usize].lent = None;
        if state.header.index.load(Relaxed) != entry.index {
            return;
        }
        if entry.rewriting && !touched && !entry.torn {
            state.end_rewrite();
        }
        // A later commit spared this grain because it was on loan, and readers may be waiting for it.
        if entry.index < header.head() && !state.snapshot().is_committed() {
            state.mark_skipped(entry.index);
            header
                .extension()
                .lost
                .fetch_add((!entry.rewinds).into(), Relaxed);
            header.count_commit();
            header.wake();
        }
    }

    pub(super) fn land(&self, slot: u32, flags: u32, valid_slices: u16) -> Result<u64> {
        let (flow, layout) = (self.claim.flow.info.id, &self.ring.layout);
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
        self.ledger.lock().slots[slot as usize].landed = Some(seen.index);
        Ok(seen.index)
    }
}
