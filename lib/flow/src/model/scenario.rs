//! A writer's steps beside a reader's, and all that can come of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use grainline_test_support::TempDomain;

use super::fault::{self, Fault};
use super::memory;
use crate::error::{Error, Result};

const STACK_SIZE: usize = 1 << 15;

/// What a reader came away with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Early,
    Late,
    Overwritten,
    Invalid,
    /// Passed as good: a mark for each slice or block of samples.
    Media(Vec<u32>),
}

pub(super) fn media<const N: usize>(marks: [u32; N]) -> Outcome {
    Outcome::Media(marks.into())
}

pub(super) struct Scenario {
    pub write: Arc<dyn Fn() -> Result<()> + Send + Sync>,
    pub read: Arc<dyn Fn() -> Result<Vec<u32>> + Send + Sync>,
    /// The addresses, in the writer's mappings, of the payload words that the reader may look at.
    pub payload: Vec<usize>,
    pub allowed: BTreeSet<Outcome>,
    pub directory: TempDomain,
}

impl Scenario {
    /// Asserts that each allowed outcome can happen, and no other.
    #[track_caller]
    pub(super) fn check(self) {
        assert_eq!(self.outcomes(), self.allowed);
    }

    /// Asserts that `fault` leads to an outcome that is not allowed.
    #[track_caller]
    pub(super) fn catches(self, fault: Fault) {
        let outcomes = fault.planted(|| self.outcomes());
        assert!(!outcomes.is_subset(&self.allowed), "missed {fault:?}");
    }

    /// A reader stores nothing, so it need not be scheduled between the writer's steps: it runs
    /// after them but unsynchronised, and each of its loads may give any value that the orderings
    /// permit. That covers every interleaving, and a writer that dies at any step.
    fn outcomes(&self) -> BTreeSet<Outcome> {
        let outcomes = Arc::new(Mutex::new(BTreeSet::new()));
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(0);
        memory::take_over(self.directory.path(), &self.payload, || {
            // Alone first, to learn which words it writes: their cells must be older than the reader.
            let write = Arc::clone(&self.write);
            model.check(move || {
                memory::reset();
                run_writer(&*write);
                memory::start_reading();
            });
            let (write, read) = (Arc::clone(&self.write), Arc::clone(&self.read));
            let outcomes = Arc::clone(&outcomes);
            model.check(move || {
                memory::reset();
                let (read, outcomes) = (Arc::clone(&read), Arc::clone(&outcomes));
                let reader = loom::thread::Builder::new()
                    .stack_size(STACK_SIZE)
                    .spawn(move || {
                        let outcome = outcome_of(read());
                        outcomes.lock().unwrap().insert(outcome);
                    });
                run_writer(&*write);
                memory::start_reading();
                reader.unwrap().join().unwrap();
            });
        });
        outcomes.lock().unwrap().clone()
    }
}

/// The writer may notice a planted fault too, but it is the reader that must not be misled.
fn run_writer(write: &dyn Fn() -> Result<()>) {
    let result = write();
    assert!(result.is_ok() || fault::is_planted(), "{result:?}");
}

fn outcome_of(read: Result<Vec<u32>>) -> Outcome {
    match read {
        Ok(marks) => Outcome::Media(marks),
        Err(Error::TooEarly { .. }) => Outcome::Early,
        Err(Error::TooLate { .. }) => Outcome::Late,
        Err(Error::Overwritten { .. }) => Outcome::Overwritten,
        Err(Error::InvalidGrain { .. }) => Outcome::Invalid,
        Err(error) => panic!("{error}"),
    }
}
