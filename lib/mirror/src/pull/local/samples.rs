//! Copies audio.

use grainline::{Error, Result, SampleReader, SampleWriter};
use grainline_fabric::raw::{Lookout, Skip};

use super::counts::Counts;

pub(super) struct SampleCopy {
    source: SampleReader,
    /// The first sample that the replica lacks; absent while it is empty.
    next: Option<u64>,
    from_oldest: bool,
    began: bool,
    lookout: Lookout,
}

impl SampleCopy {
    pub fn new(source: SampleReader, resume_at: Option<u64>, from_oldest: bool) -> Self {
        Self {
            source,
            next: resume_at,
            from_oldest,
            began: false,
            lookout: Lookout::default(),
        }
    }

    /// Copies what has been committed since the last call.
    pub fn catch_up(&mut self, replica: &SampleWriter, counts: &mut Counts) -> Result<()> {
        let runtime = self.source.runtime();
        let Some(head) = runtime.head else {
            return Ok(());
        };
        let oldest = self.source.oldest().unwrap_or(head);
        let live = head
            .saturating_sub(self.source.info().commit_batch.into())
            .max(oldest);
        let mut start = match self.next {
            None if self.from_oldest => oldest,
            Some(next) if next <= head => next,
            _ => live,
        };
        let skip = |Skip { to, lost }, counts: &mut Counts| {
            counts.pending_loss = counts.pending_loss.saturating_add(lost);
            to
        };
        if let Some(overrun) = self.lookout.watch_samples(&self.source, start) {
            start = skip(overrun, counts);
        }
        let layout = self.source.layout();
        // Half a window, so that the source's writer is not at the heels of the copy.
        let most = (layout.max_window().min(replica.layout().max_window()) as u64).div_ceil(2);
        while start < head {
            let count = (head - start).min(most);
            let end = start + count;
            match self.copy(replica, end, count as usize) {
                Ok(()) => {
                    counts.totals.grains += count;
                    counts.totals.bytes += count * u64::from(layout.channels * layout.sample_size);
                    counts.arrived(
                        end,
                        (self.began && end == head).then_some(runtime.last_write),
                    );
                }
                // The next commit turns the gap into silence.
                Err(Error::TooLate { .. } | Error::Overwritten { .. }) => {
                    start = skip(self.lookout.skip_samples(&self.source, start), counts);
                    continue;
                }
                Err(Error::TooEarly { .. }) => break,
                Err(cause) => return Err(cause),
            }
            start = end;
        }
        (self.next, self.began) = (Some(start), true);
        Ok(())
    }

    fn copy(&self, replica: &SampleWriter, end: u64, count: usize) -> Result<()> {
        let window = self.source.try_get(end, count)?;
        let mut loan = replica.open(end, count)?;
        loan.copy_from(&window)?;
        loan.commit()
    }
}
