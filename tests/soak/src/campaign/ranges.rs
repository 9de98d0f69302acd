//! Sets of indices, kept as runs.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each run's end by its start. Runs neither touch nor overlap.
#[derive(Clone, Debug, Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&first, &last)) = self
            .0
            .range(..=end)
            .next_back()
            .filter(|&(_, &last)| last >= start)
        {
            self.0.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.0.insert(start, end);
    }

    /// The parts of `window` that are in the set, in order.
    pub fn within(&self, window: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let before = self.0.range(..=window.start).next_back();
        let from = before.map_or(window.start, |(&start, _)| start);
        (self.0.range(from..window.end.max(from)))
            .map(move |(&start, &end)| start.max(window.start)..end.min(window.end))
            .filter(|run| !run.is_empty())
    }

    /// The parts of `window` that are not in the set, in order.
    pub fn gaps(&self, window: Range<u64>) -> Vec<Range<u64>> {
        let mut from = window.start;
        (self
            .within(window.clone())
            .chain(std::iter::once(window.end..window.end)))
        .map(|run| std::mem::replace(&mut from, run.end)..run.start)
        .filter(|gap| !gap.is_empty())
        .collect()
    }

    /// The index after the last one in the set.
    pub fn end(&self) -> u64 {
        self.0.values().next_back().copied().unwrap_or(0)
    }
}

pub fn total(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_agree_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut ranges, mut plain) = (Ranges::default(), [false; 60]);
            for _ in 0..6 {
                let start = random.u64(..50);
                let run = start..start + random.u64(..10);
                run.clone().for_each(|index| plain[index as usize] = true);
                ranges.insert(run);
            }
            let window = random.u64(..60)..random.u64(..60);
            let (inside, outside): (Vec<_>, Vec<_>) =
                window.clone().partition(|&index| plain[index as usize]);
            assert_eq!(
                ranges.within(window.clone()).flatten().collect::<Vec<_>>(),
                inside
            );
            assert_eq!(
                ranges
                    .gaps(window)
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>(),
                outside
            );
        }
    }
}
