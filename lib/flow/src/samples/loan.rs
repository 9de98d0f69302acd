//! A run of samples as a writer fills it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use super::integrity::{self, Placement};
use super::span::{Fragments, Sample, Span};
use super::window::Window;
use crate::error::{Error, Result};
use crate::info::SampleLayout;
use crate::store::claim::Claim;
use crate::store::open::SampleRing;
use crate::thread::lock;

/// What a writer and its loan share.
#[derive(Debug)]
pub(super) struct Sink {
    pub claim: Claim,
    pub ring: SampleRing,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, Default)]
struct Ledger {
    /// The end of the range that is on loan.
    lent: Option<u64>,
    /// A fabric has filled these samples, and the head has not reached their end yet.
    landed: Option<std::ops::Range<u64>>,
}

impl Sink {
    pub(super) fn new(claim: Claim, ring: SampleRing) -> Self {
        Self {
            claim,
            ring,
            ledger: Mutex::default(),
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }
}

/// The right to fill a run of samples on every channel.
///
/// The run still holds older samples: write every channel. Dropping the loan cancels it.
#[derive(Debug)]
#[must_use = "dropping a loan cancels it"]
pub struct SampleLoan {
    sink: Arc<Sink>,
    end: u64,
    count: usize,
    placement: Placement,
    touched: bool,
    /// Whether it is the writer's one loan, and not a fabric's copy beside that.
    lent: bool,
}

impl SampleLoan {
    pub(super) fn new(sink: &Arc<Sink>, end: u64, count: usize, lent: bool) -> Result<Self> {
        let (flow, layout) = (&sink.claim.flow, &sink.ring.layout);
        if count > layout.max_window() {
            let (id, most) = (flow.info.id, layout.max_window());
            return Err(Error::argument(format!(
                "flow {id}: one write may span {most} samples, not {count}"
            )));
        }
        let mut ledger = sink.ledger();
        if lent {
            if let Some(lent) = ledger.lent {
                return Err(Error::Busy {
                    flow: flow.info.id,
                    index: end,
                    lent,
                });
            }
            ledger.lent = Some(end);
        }
        let placement =
            integrity::announce(&flow.header, layout, end.saturating_sub(count as u64)..end);
        Ok(Self {
            sink: Arc::clone(sink),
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
        &self.sink.ring.layout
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

    /// Makes the samples readable. Any gap since the head reads as silence.
    pub fn commit(mut self) -> Result<()> {
        let sink = Arc::clone(&self.sink);
        let (header, extension) = (&sink.claim.flow.header, sink.claim.flow.header.extension());
        let mut ledger = sink.ledger();
        let filled_from = self.silence_gap(&ledger);
        ledger
            .landed
            .take_if(|landed| landed.end <= self.end || landed.start > self.end);
        match self.placement {
            Placement::Ahead => drop(
                extension
                    .lost
                    .fetch_add(filled_from.saturating_sub(header.head()), Relaxed),
            ),
            Placement::Rewrite => {}
            Placement::Restart => {
                extension.origin.store(filled_from, Relaxed);
                extension.intact_from.store(0, Relaxed);
            }
        }
        extension.own_head.store(self.end, Relaxed);
        header.publish(self.end);
        if self.placement != Placement::Ahead {
            integrity::end_rewrite(header);
        }
        // Nothing is left for the drop to undo.
        self.placement = Placement::Ahead;
        drop(ledger);
        header.wake();
        Ok(())
    }

    /// Keeps the samples without moving the head, so that a later commit does not take them for a gap.
    #[doc(hidden)]
    pub fn land(self) {
        let mut ledger = self.sink.ledger();
        ledger.landed = Some(self.silence_gap(&ledger)..self.end);
    }

    /// Zeroes what readers could reach between the samples before these and these. Gives the start
    /// of the unbroken run of new samples that ends here.
    fn silence_gap(&self, ledger: &Ledger) -> u64 {
        let start = self.start();
        let filled_to = match (&ledger.landed, self.placement) {
            (Some(landed), _) if (landed.start..=landed.end).contains(&start) => {
                return landed.start;
            }
            (_, Placement::Rewrite) => start,
            (Some(landed), _) if landed.end < start => landed.end,
            (_, Placement::Ahead) => self.sink.claim.flow.header.head(),
            (_, Placement::Restart) => 0,
        };
        let from = filled_to.max(self.end.saturating_sub(self.layout().ring_len.into()));
        if from < start {
            Span::new(&self.sink.ring, start, (start - from) as usize).silence();
        }
        start
    }

    fn touch(&mut self) -> Span<'_> {
        self.touched = true;
        Span::new(&self.sink.ring, self.end, self.count)
    }
}

impl Drop for SampleLoan {
    fn drop(&mut self) {
        if self.placement != Placement::Ahead && !self.touched {
            integrity::end_rewrite(&self.sink.claim.flow.header);
        }
        if self.lent {
            self.sink.ledger().lent = None;
        }
    }
}
