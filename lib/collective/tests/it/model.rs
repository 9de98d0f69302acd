//! The cursor protocol, as it is in the library, under every interleaving and reordering.

use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::Arc;

#[path = "../../src/exchange/step_counters.rs"]
mod step_counters;

use step_counters::{Notifier, Published, Released, Sleepers};

mod atomics {
    use std::time::Duration;

    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
    use loom::sync::{Condvar, Mutex};

    pub const SLOTS: usize = 2;

    /// A futex that never times out, so that a lost wake-up is a deadlock.
    #[derive(Default)]
    pub struct Futex {
        word: AtomicU32,
        queue: Mutex<()>,
        woken: Condvar,
    }

    impl Futex {
        pub fn word(&self) -> &AtomicU32 {
            &self.word
        }

        pub fn wait(&self, seen: u32, _timeout: Duration) {
            let queue = self.queue.lock().unwrap();
            if self.word.load(Ordering::Relaxed) == seen {
                drop(self.woken.wait(queue));
            }
        }

        pub fn wake_all(&self) {
            let _queue = self.queue.lock().unwrap();
            self.woken.notify_all();
        }
    }
}

#[derive(Default)]
struct Rank {
    notifier: Notifier,
    sleepers: Sleepers,
    released: Released,
}

/// Rank 0 writes a flow that the others read.
struct Node {
    ranks: Vec<Rank>,
    published: Published,
    slots: Vec<UnsafeCell<u64>>,
}

impl Node {
    fn notify(&self, rank: usize) {
        self.ranks[rank].notifier.notify(
            self.ranks
                .iter()
                .enumerate()
                .filter(|(r, _)| *r != rank)
                .map(|(_, r)| &r.sleepers),
        );
    }

    fn wait(&self, rank: usize, on: usize, ready: impl Fn() -> bool) {
        while !ready() {
            self.ranks[on]
                .notifier
                .sleep(&self.ranks[rank].sleepers, Duration::MAX, &ready);
        }
    }

    fn write(&self, steps: u64) {
        for step in 0..steps {
            for consumer in 1..self.ranks.len() {
                self.wait(0, consumer, || {
                    self.ranks[consumer]
                        .released
                        .admits(step, self.slots.len() as u64)
                });
            }
            let slot = step as usize % self.slots.len();
            // SAFETY: loom fails the test if this can race with a read.
            self.slots[slot].with_mut(|payload| unsafe { *payload = step });
            self.published.publish(step, slot, 100 + step);
            self.notify(0);
        }
    }

    fn read(&self, rank: usize, steps: u64) {
        for step in 0..steps {
            let slot = step as usize % self.slots.len();
            self.wait(rank, 0, || self.published.stamp(step, slot).is_some());
            // SAFETY: loom fails the test if this can race with a write.
            assert_eq!(self.slots[slot].with(|payload| unsafe { *payload }), step);
            assert_eq!(self.published.stamp(step, slot), Some(100 + step));
            self.ranks[rank].released.release(step + 1);
            self.notify(rank);
        }
    }
}

fn explore(consumers: usize, depth: usize, steps: u64, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let node = Arc::new(Node {
            ranks: (0..=consumers).map(|_| Rank::default()).collect(),
            published: Published::default(),
            slots: (0..depth).map(|_| UnsafeCell::new(u64::MAX)).collect(),
        });
        let reader = |rank| {
            let node = Arc::clone(&node);
            loom::thread::spawn(move || node.read(rank, steps))
        };
        let readers: Vec<_> = (1..=consumers).map(reader).collect();
        node.write(steps);
        readers
            .into_iter()
            .for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn one_consumer_over_two_laps() {
    explore(1, 1, 2, 2);
    explore(1, 2, 3, 1);
}

#[test]
fn two_consumers_both_hold_the_writer_back() {
    explore(2, 1, 2, 0);
}

#[test]
#[ignore = "needs a few minutes"]
fn full_only_more_preemptions() {
    explore(1, 1, 2, 4);
    explore(1, 2, 3, 2);
    explore(2, 1, 2, 1);
}
