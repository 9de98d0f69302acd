//! What a copy has done so far.

use std::time::{Duration, Instant};

use crate::Totals;

#[derive(Clone, Default)]
pub(super) struct Counts {
    pub totals: Totals,
    pub head: Option<u64>,
    pub moved_at: Option<Instant>,
    /// Counted once the replica has moved past it. Until then, the next copy would count it again.
    pub pending_loss: u64,
}

impl Counts {
    pub fn count_loss(&mut self) {
        let lost = std::mem::take(&mut self.pending_loss);
        self.totals.lost = self.totals.lost.saturating_add(lost);
    }

    /// Notes that the replica has got up to `head`, which the source committed at `written`.
    pub fn arrived(&mut self, head: u64, written: Option<u64>) {
        (self.head, self.moved_at) = (Some(head), Some(Instant::now()));
        self.count_loss();
        if let Some(written) = written {
            let latency = grainline::time::now().saturating_sub(written);
            self.totals.latency.record(Duration::from_nanos(latency));
        }
    }
}
