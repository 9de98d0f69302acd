//! The latest runs of indices that no writer wrote. Silence looks like any other sound, and a ring
//! soon forgets a long jump, so followers learn of both here.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::AtomicU64;

#[repr(C)]
#[derive(Debug, Default)]
pub(crate) struct Gaps {
    /// How many were ever recorded.
    count: AtomicU64,
    /// The end of the last one to leave the table. Anything before it may be a gap.
    forgotten: AtomicU64,
    /// The start and end of each.
    table: [[[AtomicU64; 2]; 32]; 2],
}

impl Gaps {
    /// The commit that follows publishes this.
    pub(crate) fn record(&self, gap: Range<u64>) {
        let table = self.table.as_flattened();
        let [start, end] = &table[self.count.fetch_add(1, Relaxed) as usize % table.len()];
        self.forgotten.store(end.load(Relaxed), Relaxed);
        // Whoever sees the new end sees the new start. The new start with the old end is empty.
        start.store(gap.start, Release);
        end.store(gap.end, Release);
    }

    /// Drops everything from `index` on, where a writer has gone back to.
    pub(crate) fn forget_from(&self, index: u64) {
        let ends = self.recorded().iter().map(|[_, end]| end);
        for end in ends.chain([&self.forgotten]) {
            if end.load(Relaxed) > index {
                end.store(index, Relaxed);
            }
        }
    }

    /// The first gap within `range`, which ends at the head.
    pub(crate) fn first_in(&self, range: Range<u64>) -> Option<Range<u64>> {
        let recorded = self.recorded().iter().map(|[start, end]| {
            let end = end.load(Acquire);
            start.load(Acquire)..end
        });
        recorded
            .chain(std::iter::once_with(|| 0..self.forgotten.load(Relaxed)))
            .map(|gap| gap.start.max(range.start)..gap.end)
            .filter(|gap| !gap.is_empty() && gap.end <= range.end)
            .min_by_key(|gap| gap.start)
    }

    fn recorded(&self) -> &[[AtomicU64; 2]] {
        let table = self.table.as_flattened();
        &table[..table.len().min(self.count.load(Relaxed) as usize)]
    }
}
