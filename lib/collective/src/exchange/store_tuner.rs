//! Chooses, by timing both, whether a slot is written through the cache or past it.
//!
//! A slot was last read by other ranks. Where they share a cache with the writer, ordinary stores
//! are twice as fast as those that bypass it. Where they do not, an ordinary store must first take
//! its line away from them, and is a third as fast. A virtual machine is not told which holds, and
//! its processors move while it runs. The bytes written are the same either way.

use std::time::Instant;

use parking_lot::Mutex;

use super::processor::Processor;
use crate::fold::streaming::BYPASS_FROM;

/// Shorter writes are too quick to time, and go through the cache.
const TIMED_FROM: usize = 64 << 10;
/// Bypassing must be this much faster, since readers then fetch from memory, which is not timed.
const BYPASS_HANDICAP: f64 = 1.2;
/// The other kind is tried after this many writes; less often each time that it loses.
const SHORTEST_INTERVAL: u32 = 2;
const LONGEST_INTERVAL: u32 = 256;
/// It is also tried once writes have become this much slower.
const SLOWDOWN: f64 = 1.4;

/// Writes the slots of one flow in host memory.
#[derive(Default)]
pub(super) struct StoreTuner(Mutex<Timings>);

impl StoreTuner {
    /// Has `work` write `len` bytes of a slot.
    pub fn write<T>(&self, len: usize, work: impl FnOnce(Processor) -> T) -> T {
        if !(TIMED_FROM..BYPASS_FROM).contains(&len) {
            return work(Processor::new(None, len));
        }
        let (mut timings, begun) = (self.0.lock(), Instant::now());
        let bypass_cache = timings.next_bypasses();
        let done = work(Processor::Host { bypass_cache });
        timings.record(begun.elapsed().as_secs_f64() / len as f64);
        done
    }
}

/// Costs are times for a byte.
struct Timings {
    bypass: bool,
    /// The costs of the last two usual writes. The lower counts, as either may have been interrupted.
    recent: [f64; 2],
    cost_at_trial: f64,
    interval: u32,
    until_trial: u32,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            bypass: false,
            recent: [f64::INFINITY; 2],
            cost_at_trial: f64::INFINITY,
            interval: SHORTEST_INTERVAL,
            until_trial: SHORTEST_INTERVAL,
        }
    }
}

impl Timings {
    fn next_bypasses(&self) -> bool {
        self.bypass != (self.until_trial == 0)
    }

    fn record(&mut self, mut cost: f64) {
        if self.next_bypasses() {
            cost *= BYPASS_HANDICAP;
        }
        if self.until_trial > 0 {
            self.recent = [self.recent[1], cost];
            self.until_trial -= 1;
            if self.usual_cost() > SLOWDOWN * self.cost_at_trial {
                (self.until_trial, self.interval) = (0, SHORTEST_INTERVAL);
            }
            return;
        }
        if cost < self.usual_cost() {
            (self.bypass, self.recent, self.interval) =
                (!self.bypass, [cost; 2], SHORTEST_INTERVAL);
        } else {
            self.interval = (2 * self.interval).min(LONGEST_INTERVAL);
        }
        (self.until_trial, self.cost_at_trial) = (self.interval, self.usual_cost());
    }

    fn usual_cost(&self) -> f64 {
        self.recent[0].min(self.recent[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The costs of ordinary and bypassing stores, with a shared cache and without.
    const NEAR: [f64; 2] = [15.0, 42.0];
    const FAR: [f64; 2] = [68.0, 23.0];

    /// Returns how many of the writes bypassed the cache.
    fn run(stores: &mut Timings, costs: [f64; 2], writes: usize) -> usize {
        let write = |_: &usize| {
            let bypasses = stores.next_bypasses();
            stores.record(costs[usize::from(bypasses)]);
            bypasses
        };
        (0..writes).filter(write).count()
    }

    #[test]
    fn the_faster_kind_is_found_and_followed_with_few_trials() {
        let mut stores = Timings::default();
        for (costs, bypass) in [(FAR, true), (NEAR, false), (FAR, true)] {
            run(&mut stores, costs, 3);
            assert_eq!(stores.bypass, bypass);
            let bypassed = run(&mut stores, costs, 2000);
            let trials = if bypass { 2000 - bypassed } else { bypassed };
            assert!((1..20).contains(&trials), "{trials} trials");
        }
    }

    #[test]
    fn one_interrupted_write_changes_nothing() {
        for before in 1..40 {
            let mut stores = Timings::default();
            run(&mut stores, NEAR, before);
            run(&mut stores, [1e4; 2], 1);
            for _ in 0..4 {
                run(&mut stores, NEAR, 1);
                assert!(!stores.bypass);
            }
        }
    }
}
