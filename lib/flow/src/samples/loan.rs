//! A run of samples as a writer fills it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::overwrite::{self, Placement};
use super::span::{Fragments, Sample, Span};
use super::window::Window;
use crate::error::{Error, Result};
use crate::info::SampleLayout;
use crate::store::open::SampleRing;
use crate::writer::state::WriterState;

/// What a writer and its loan share.
#[derive(Debug)]
pub(super) struct RingWriter {
    pub state: WriterState,
    pub ring: SampleRing,
    loans: Mutex<Loans>,
}

impl std::panic::RefUnwindSafe for RingWriter {}

#[derive(Debug, Default)]
struct Loans {
    /// This writer has claimed the ring while there are any. It is claimed whole because a commit
    /// silences all that lies between the head and its own samples.
    count: usize,
    /// The end of the range that is on loan.
    lent: Option<u64>,
    /// A fabric has filled these samples, and the head has not reached their end yet.
    landed: Option<std::ops::Range<u64>>,
}

impl RingWriter {
    pub(super) fn new(state: WriterState, ring: SampleRing) -> Self {
        Self {
            state,
            ring,
            loans: Mutex::default(),
        }
    }
}

/// The right to fill a run of samples on every channel.
///
/// The run still holds older samples: write every channel. Dropping the loan cancels it.
#[derive(Debug)]
#[must_use = "dropping a loan cancels it"]
pub struct SampleLoan {
    writer: Arc<RingWriter>,
    end: u64,
    count: usize,
    placement: Placement,
    touched: bool,
    /// Whether it is the writer's one loan, and not a fabric's copy beside that.
    lent: bool,
}

impl SampleLoan {
    pub(super) fn new(
        writer: &Arc<RingWriter>,
        end: u64,
        count: usize,
        lent: bool,
    ) -> Result<Self> {
        let (flow, layout) = (&writer.state.flow, &writer.ring.layout);
        if count > layout.max_window() {
            let (id, most) = (flow.info.id, layout.max_window());
            return Err(Error::argument(format!(
                "flow {id}: one write may span {most} samples, not {count}"
            )));
        }
        writer.state.check_reachable()?;
        let mut loans = writer.loans.lock();
        if let Some(lent) = loans.lent.filter(|_| lent) {
            return Err(Error::Busy {
                flow: flow.info.id,
                index: end,
                lent,
            });
        }
        if !writer.state.claim(&flow.header.extension().owner) {
            return Err(writer.state.conflict(end));
        }
        let (start, extension) = (end.saturating_sub(count as u64), flow.header.extension());
        let behind = flow.header.head().saturating_sub(start);
        // Readers that make no check would hear the other writer's samples turn into ours.
        if (1..=layout.ring_len.into()).contains(&behind)
            && writer.state.is_another_writer(&extension.last_writer)
        {
            if loans.count == 0 {
                writer.state.release(&extension.owner);
            }
            return Err(writer.state.conflict(end));
        }
        loans.count += 1;
        loans.lent = loans.lent.or(lent.then_some(end));
        let placement = overwrite::announce(&flow.header, layout, start..end);
        Ok(Self {
            writer: Arc::clone(writer),
            end,
            count,
            placement,
            touched: false,
            lent,
        })
    }

    /// The index of the first sample.
    pub fn start(&self) -> u64 {
        self.end.saturating_sub(self.count as u64)
    }

    /// The index after the last sample, which becomes the head on commit.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The geometry of the ring.
    pub fn layout(&self) -> &SampleLayout {
        &self.writer.ring.layout
    }

    /// Fills one channel from `samples`, which has as many as were opened.
    pub fn write_channel<T: Sample>(&mut self, channel: u32, samples: &[T]) -> Result<()> {
        self.touch().write(Some(channel), samples)
    }

    /// Fills every channel from interleaved samples.
    pub fn write_interleaved<T: Sample>(&mut self, samples: &[T]) -> Result<()> {
        self.touch().write(None, samples)
    }

    /// Fills every channel from the bytes of one channel after another.
    pub fn write_planar_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.touch().write_packed(bytes)
    }

    /// Copies a window of the same shape, and verifies that it held meanwhile.
    pub fn copy_from(&mut self, window: &Window) -> Result<()> {
        self.touch()
            .copy_from(window.span())
            .and_then(|()| window.verify())
    }

    /// Where the samples lie in shared memory, to fill them in place.
    pub fn fragments(&mut self) -> Fragments {
        self.touch().fragments()
    }

    /// Makes the samples readable. Any gap since the head reads as silence, and followers
    /// report it as lost.
    pub fn commit(mut self) -> Result<()> {
        let writer = Arc::clone(&self.writer);
        let (header, extension) = (
            &writer.state.flow.header,
            writer.state.flow.header.extension(),
        );
        let mut loans = writer.loans.lock();
        let filled_from = self.silence_gap(&loans);
        loans
            .landed
            .take_if(|landed| landed.end <= self.end || landed.start > self.end);
        match self.placement {
            Placement::Ahead => {
                let gap = header.head()..filled_from;
                if !gap.is_empty() {
                    extension.lost.fetch_add(gap.end - gap.start, Relaxed);
                    extension.gaps.record(gap);
                }
            }
            Placement::Rewrite => extension.gaps.forget_from(self.start()),
            Placement::Restart => {
                extension.gaps.forget_from(0);
                extension.origin.store(filled_from, Relaxed);
                extension.intact_from.store(0, Relaxed);
            }
        }
        writer.state.record_as(&extension.last_writer);
        extension.own_head.store(self.end, Relaxed);
        header.publish(self.end);
        if self.placement != Placement::Ahead {
            overwrite::end_rewrite(header);
        }
        // Nothing is left for the drop to undo.
        self.placement = Placement::Ahead;
        drop(loans);
        header.wake();
        writer.state.flow.check_truncation()
    }

    /// Keeps the samples without moving the head, so that a later commit does not take them for a gap.
    pub(super) fn land(self) {
        let mut loans = self.writer.loans.lock();
        loans.landed = Some(self.silence_gap(&loans)..self.end);
    }

    /// Zeroes what readers could reach between the samples before these and these. Gives the start
    /// of the unbroken run of new samples that ends here.
    fn silence_gap(&self, loans: &Loans) -> u64 {
        let start = self.start();
        let filled_to = match (&loans.landed, self.placement) {
            (Some(landed), _) if (landed.start..=landed.end).contains(&start) => {
                return landed.start;
            }
            (_, Placement::Rewrite) => start,
            (Some(landed), _) if landed.end < start => landed.end,
            (_, Placement::Ahead) => self.writer.state.flow.header.head(),
            (_, Placement::Restart) => 0,
        };
        let from = filled_to.max(self.end.saturating_sub(self.layout().ring_len.into()));
        if from < start {
            Span::new(&self.writer.ring, start, (start - from) as usize).silence();
        }
        start
    }

    fn touch(&mut self) -> Span<'_> {
        self.touched = true;
        Span::new(&self.writer.ring, self.end, self.count)
    }
}

impl Drop for SampleLoan {
    fn drop(&mut self) {
        let (state, mut loans) = (&self.writer.state, self.writer.loans.lock());
        if self.placement != Placement::Ahead && !self.touched {
            overwrite::end_rewrite(&state.flow.header);
        }
        loans.lent.take_if(|_| self.lent);
        loans.count -= 1;
        if loans.count == 0 {
            state.release(&state.flow.header.extension().owner);
        }
    }
}
