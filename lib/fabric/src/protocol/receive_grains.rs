//! The receiving side of one flow of grains: lends slots, and publishes what has landed in them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use grainline::{Error, GrainLayout, GrainLoan, GrainWriter};

use super::output::{Output, PADDING, USER_DATA};
use super::pulse::Now;
use super::record::Record;
use super::respite::Respite;
use super::send_grains::MAX_WINDOW;
use crate::link::options::ReceiveOptions;
use crate::link::status::End;
use crate::link::tally::Tally;
use crate::staging::{Place, Ring, write_header};

/// How soon to try again for a slot that an earlier link has not given back yet.
const BUSY_SLOT_POLL: Duration = Duration::from_millis(5);
const FLAG_INVALID: u32 = 1;

/// How many grains to lend at once. Each takes one grain of history from the replica's readers.
pub(super) fn window(layout: &GrainLayout, lossless: bool) -> u32 {
    let window = match layout.slots {
        slots if lossless => slots,
        ..=4 => 1,
        slots => (slots / 4).max(2),
    };
    window.min(MAX_WINDOW)
}

struct Lent {
    index: u64,
    /// `None` once the grain is finished.
    loan: Option<GrainLoan>,
    place: Place,
}

pub(super) struct GrainReceiver {
    channel: u32,
    // Declared before the loans: dropping it ends its copies and revokes its keys first.
    ring: Ring,
    /// Consecutive indices, ending just before `next_credit`.
    lent: VecDeque<Lent>,
    layout: GrainLayout,
    respite: Respite,
    tally: Arc<Tally>,
    options: ReceiveOptions,
    seek: u32,
    /// `None` until the first seek.
    next_credit: Option<u64>,
    uncommitted_bytes: usize,
    /// Counted with the next commit. Without one, the next link finds the same gap and counts it.
    pending_loss: u64,
    reported: Option<(u64, u64)>,
}

impl GrainReceiver {
    pub fn new(
        channel: u32,
        ring: Ring,
        writer: &GrainWriter,
        tally: Arc<Tally>,
        options: ReceiveOptions,
    ) -> Self {
        let layout = *writer.layout();
        let window = window(&layout, options.lossless_from.is_some()) as usize;
        Self {
            channel,
            ring,
            lent: VecDeque::with_capacity(window),
            layout,
            respite: Respite::new(writer.info().rate.period(), window),
            tally,
            seek: 0,
            next_credit: None,
            uncommitted_bytes: 0,
            pending_loss: 0,
            reported: options.lossless_from.map(|first| (first, first)),
            options,
        }
    }

    /// Acts on the channel's next record, all earlier writes having landed. `false` means that a
    /// copy is under way, and the record must be offered again.
    pub fn apply(
        &mut self,
        writer: &GrainWriter,
        record: &Record<'_>,
        latency: Duration,
        now: Now,
    ) -> Result<bool, End> {
        if let Record::Wrote {
            index, offset, len, ..
        } = *record
        {
            let at = self.position(index)?;
            let end = offset
                .checked_add(len.into())
                .filter(|&end| end <= self.layout.grain_size as u64);
            let end = end.ok_or_else(|| misled("a write outside the grain"))?;
            self.ring.unstage(
                &self.lent[at].place,
                self.layout.slot_of(index),
                offset as usize..end as usize,
            )?;
            self.uncommitted_bytes += len as usize;
            return Ok(true);
        }
        if !self.ring.is_settled()? {
            return Ok(false);
        }
        match *record {
            Record::Commit { .. } => self.commit(writer, record, latency, now)?,
            Record::Abandon { index, lost, .. } => {
                let at = self.position(index)?;
                self.lent[at].loan = None;
                self.pending_loss = self.pending_loss.saturating_add(lost.into());
            }
            Record::Seek {
                seek, index, lost, ..
            } => self.seek_to(seek, index, lost)?,
            _ => return Err(misled("a record that does not fit a flow of grains")),
        }
        while let Some(finished) = self.lent.pop_front_if(|lent| lent.loan.is_none()) {
            self.ring.recycle(finished.place.buffer);
        }
        Ok(true)
    }

    fn position(&self, index: u64) -> Result<usize, End> {
        let is_open = |lent: &Lent| lent.index == index && lent.loan.is_some();
        self.lent
            .iter()
            .position(is_open)
            .ok_or_else(|| misled("a grain that it has no credit for"))
    }

    fn commit(
        &mut self,
        writer: &GrainWriter,
        record: &Record<'_>,
        latency: Duration,
        now: Now,
    ) -> Result<(), End> {
        let Record::Commit {
            index,
            slices,
            flags,
            len,
            user_data,
            padding,
            ..
        } = *record
        else {
            return Ok(());
        };
        let at = self.position(index)?;
        let is_invalid = flags & FLAG_INVALID != 0;
        let is_whole = slices == self.layout.total_slices && !is_invalid;
        let fits = user_data.len() <= USER_DATA.len()
            && padding.len() <= PADDING.len()
            && len <= self.layout.grain_size as u64;
        let Some(loan) = self.lent[at]
            .loan
            .as_mut()
            .filter(|_| fits && slices <= self.layout.total_slices)
        else {
            return Err(misled("a commit that does not fit the grain"));
        };

        let mut header = [0; PADDING.end];
        header[USER_DATA][..user_data.len()].copy_from_slice(user_data);
        header[PADDING][..padding.len()].copy_from_slice(padding);
        write_header(writer, loan, USER_DATA.start, &header[USER_DATA.start..]);
        loan.set_flags(flags);
        if len < self.layout.grain_size as u64 && !is_invalid {
            loan.set_len(len as usize).map_err(failed)?;
        }
        // Counted first, so that whoever has read a grain finds it in the counters.
        let bytes = std::mem::take(&mut self.uncommitted_bytes);
        let lost = std::mem::take(&mut self.pending_loss);
        let is_counted = self.tally.update_unless_stopped(|counts| {
            counts.count_media(index, is_whole.into(), bytes, now.instant);
            counts.count_loss(lost);
            if is_whole {
                counts.status.latency.record(latency);
            }
        });
        if !is_counted {
            return Ok(());
        }
        if is_whole && loan.valid_slices() == 0 && self.options.lossless_from.is_none() {
            self.respite.note_whole_grain(now.instant);
        }
        if !is_whole && !is_invalid {
            return loan.commit_slices(slices).map_err(failed);
        }
        match self.lent[at].loan.take() {
            Some(loan) if is_invalid => loan.commit_invalid().map_err(failed)?,
            Some(loan) => loan.commit().map_err(failed)?,
            None => {}
        }
        if let Some(on_grain) = self.options.on_grain.0.as_ref().filter(|_| is_whole) {
            on_grain(index, len as usize);
        }
        Ok(())
    }

    fn seek_to(&mut self, seek: u32, index: u64, lost: u64) -> Result<(), End> {
        if self
            .options
            .lossless_from
            .is_some_and(|first| index != first || self.next_credit.is_some())
        {
            return Err(misled("a skip in a lossless flow"));
        }
        self.pending_loss = self.pending_loss.saturating_add(lost);
        for lent in self.lent.drain(..) {
            self.ring.recycle(lent.place.buffer);
            // A begun grain that is skipped would otherwise keep its readers waiting for the rest.
            if let Some(loan) = lent
                .loan
                .filter(|loan| loan.valid_slices() > 0 && lent.index < index)
            {
                let lost = self.pending_loss.min(1);
                self.pending_loss -= lost;
                if self
                    .tally
                    .update_unless_stopped(|counts| counts.count_loss(lost))
                {
                    loan.commit_invalid().map_err(failed)?;
                }
            }
        }
        (self.seek, self.next_credit, self.uncommitted_bytes) = (seek, Some(index), 0);
        Ok(())
    }

    /// Gives out the credits that there is room for, and says how soon to come back unprompted.
    pub fn lend(
        &mut self,
        writer: &GrainWriter,
        output: &mut Output,
        now: Now,
    ) -> Result<Option<Duration>, End> {
        let Some(mut index) = self.next_credit else {
            return Ok(None);
        };
        let mut limit = u64::MAX;
        if let Some(reported) = &mut self.reported {
            let (delivered, released) = (
                self.lent.front().map_or(index, |lent| lent.index),
                self.tally.read().released,
            );
            if std::mem::replace(reported, (delivered, released)) != (delivered, released) {
                output.send(&Record::Progress {
                    channel: self.channel,
                    delivered,
                    released,
                });
            }
            limit = released.saturating_add(self.layout.slots.into());
        }
        let (window, changes_in) = self.respite.window(self.lent.len(), now.instant);
        while self.lent.len() < window && index < limit {
            let mut loan = match writer.open(index) {
                Ok(loan) => loan,
                Err(Error::Busy { .. }) => return Ok(Some(BUSY_SLOT_POLL)),
                Err(error) => return Err(failed(error)),
            };
            // An earlier link may have left slices of this very grain, which are about to be written again.
            loan.clear();
            let place = self.ring.reserve(loan.slot());
            output.send(&Record::Credit {
                channel: self.channel,
                seek: self.seek,
                index,
                address: place.address,
                key: place.key,
            });
            self.lent.push_back(Lent {
                index,
                loan: Some(loan),
                place,
            });
            index += 1;
            self.next_credit = Some(index);
        }
        Ok(changes_in)
    }
}

pub(super) fn misled(what: &str) -> End {
    End::Failed(format!("the sender named {what}"))
}

pub(super) fn failed(error: Error) -> End {
    End::Failed(error.to_string())
}
