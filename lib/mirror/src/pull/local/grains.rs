//! Copies grains, slice by slice as they are committed.

use std::collections::VecDeque;

use grainline::{Error, GrainLoan, GrainReader, GrainWriter, Result};
use grainline_fabric::raw::{Lookout, Skip};

use super::counts::Counts;

/// The part of a grain's header that belongs to applications.
const USER_DATA_BYTES: usize = 4068;

pub(super) struct GrainCopy {
    source: GrainReader,
    /// The first index not yet looked at; absent until the source has a head.
    next: Option<u64>,
    from_oldest: bool,
    /// Grains that the source has yet to complete, oldest first. A writer may have several open.
    unfinished: VecDeque<GrainLoan>,
    began: bool,
    lookout: Lookout,
}

impl GrainCopy {
    /// `resume_at`: the first index that the replica lacks, unless it is empty.
    pub fn new(source: GrainReader, resume_at: Option<u64>, from_oldest: bool) -> Self {
        let unfinished = VecDeque::with_capacity(source.layout().slots as usize);
        Self {
            source,
            next: resume_at,
            from_oldest,
            unfinished,
            began: false,
            lookout: Lookout::default(),
        }
    }

    /// Where this pass starts: where the last one ended, unless that is out of reach.
    fn start(&mut self, head: u64, counts: &mut Counts) -> u64 {
        let next = match self.next {
            None if self.from_oldest => self.source.oldest().unwrap_or(head),
            None => head,
            Some(next) if next > head.saturating_add(1) => {
                // A writer that completes an open grain late moves the head back to it.
                if self.unfinished.iter().any(|loan| loan.index() == head) {
                    return next;
                }
                self.unfinished.clear();
                head
            }
            Some(next) => next,
        };
        let Some(Skip { to, lost }) = self.lookout.watch_grains(&self.source, next) else {
            return next;
        };
        counts.pending_loss = counts.pending_loss.saturating_add(lost);
        to
    }

    /// Brings one grain up to date, and gives its loan back if more may come.
    fn fill(
        &self,
        mut loan: GrainLoan,
        written: Option<u64>,
        counts: &mut Counts,
    ) -> Result<Option<GrainLoan>> {
        let (index, had) = (loan.index(), loan.valid_slices());
        let grain = match self.source.try_get_slices(index, had + 1) {
            Ok(grain) => grain,
            Err(Error::TooEarly { .. }) => return Ok(Some(loan)),
            Err(Error::TooLate { .. }) => return give_up(loan, 1, counts),
            Err(cause) => return Err(cause),
        };
        if grain.is_invalid() {
            return give_up(loan, 0, counts);
        }
        let slices = had..grain.valid_slices();
        let mut user_data = [0; USER_DATA_BYTES];
        let copied = (grain.read_user_data(&mut user_data))
            .and_then(|()| loan.set_user_data(&user_data))
            .and_then(|()| loan.copy_from(&grain, slices.clone()));
        loan.set_flags(grain.flags());
        match copied {
            Ok(()) => {}
            Err(Error::Overwritten { .. }) => return give_up(loan, 1, counts),
            Err(cause) => return Err(cause),
        }
        let bytes = grain.layout().byte_ranges(slices.clone());
        counts.totals.bytes += bytes
            .map(|range| range.end.min(grain.len()).saturating_sub(range.start) as u64)
            .sum::<u64>();
        if !grain.is_complete() {
            loan.commit_slices(slices.end)?;
            counts.arrived(index, None);
            return Ok(Some(loan));
        }
        loan.commit()?;
        counts.totals.grains += 1;
        counts.arrived(index, written);
        Ok(None)
    }

    /// Copies what has been committed since the last call.
    pub fn catch_up(&mut self, replica: &GrainWriter, counts: &mut Counts) -> Result<()> {
        let runtime = self.source.runtime();
        let Some(head) = runtime.head else {
            return Ok(());
        };
        // What was there before the first pass says nothing of latency.
        let written = std::mem::replace(&mut self.began, true).then_some(runtime.last_write);
        let written = |index| written.filter(|_| index == head);
        let last_head = self.next.map(|next| next.saturating_sub(1));

        let depth = u64::from(self.source.layout().slots.min(replica.layout().slots));
        for _ in 0..self.unfinished.len() {
            let Some(loan) = self.unfinished.pop_front() else {
                break;
            };
            let index = loan.index();
            // What the source was seen to leave partial stays so. The last may have been completed unseen.
            if Some(index) == last_head
                || head.saturating_sub(index) < u64::from(self.source.layout().slots)
            {
                self.unfinished
                    .extend(self.fill(loan, written(index), counts)?);
            }
        }
        let first = self.start(head, counts);
        for index in first..=head {
            self.unfinished.retain(|loan| index - loan.index() < depth);
            let mut loan = replica.open(index)?;
            // After a rewind the slot may hold this index already, with other bytes.
            loan.clear();
            self.unfinished
                .extend(self.fill(loan, written(index), counts)?);
        }
        self.next = Some(first.max(head.saturating_add(1)));
        Ok(())
    }
}

/// Flags a grain of the replica as invalid. `lost` is 1 if the source may have had it.
fn give_up(loan: GrainLoan, lost: u64, counts: &mut Counts) -> Result<Option<GrainLoan>> {
    counts.pending_loss = counts.pending_loss.saturating_add(lost);
    counts.count_loss();
    loan.commit_invalid().map(|()| None)
}
