//! A parser with its invariants.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use rustix::time::{ClockId, clock_gettime};

use crate::{Edit, seeded};

/// Processor time, which other programs' load does not stretch.
const LONGEST_CHECK: Duration = Duration::from_secs(2);

/// A parser with its invariants.
#[derive(Clone, Copy)]
pub struct Target {
    /// Good inputs, made by the code that writes them.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if an invariant is broken. Says whether the parser accepted the input.
    pub check: fn(&[u8]) -> bool,
}

impl Target {
    /// [`check`](Self::check), within a limit of time.
    pub fn run(&self, input: &[u8]) -> bool {
        let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let before = used();
        let accepted = (self.check)(input);
        let taken = used() - before;
        assert!(taken < LONGEST_CHECK, "one input took {taken:?}");
        accepted
    }

    /// The property test: every seed is accepted, and `cases` edits of them keep the invariants.
    pub fn test(&self, cases: u32) {
        let seeds: Vec<_> = (self.seeds)().into_iter().map(Input).collect();
        for seed in &seeds {
            assert!(self.run(&seed.0), "a seed was refused: {seed:?}");
        }
        let edits = prop::collection::vec(any::<u64>(), 1..4);
        let inputs = (prop::sample::select(seeds), edits).prop_map(|(mut input, edits)| {
            for edit in edits {
                Edit::numbered(edit).apply(&mut input.0);
            }
            input
        });
        let (mut runner, accepted) = (TestRunner::new(seeded(cases)), Cell::new(0));
        let outcome = runner.run(&inputs, |input| {
            accepted.set(accepted.get() + u32::from(self.run(&input.0)));
            Ok(())
        });
        if let Err(failure) = outcome {
            panic!("{failure}");
        }
        // Edits that are all refused, or all accepted, would leave half of the invariants untried.
        let (accepted, cases) = (accepted.get(), runner.config().cases);
        assert!(
            cases < 100 || (1..cases).contains(&accepted),
            "{accepted} of {cases} inputs were accepted"
        );
    }
}

/// Prints as a byte string that can be pasted into a test.
#[derive(Clone)]
struct Input(Vec<u8>);

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "overflow")]
    fn a_planted_overflow_is_found() {
        let target = Target {
            seeds: || vec![br#"{"count":5}"#.to_vec()],
            check: |input| {
                let text = String::from_utf8_lossy(input);
                let count = text.trim_matches(|c: char| !c.is_ascii_digit()).parse();
                count.is_ok_and(|count: u32| count.checked_add(1).expect("overflow") > 1)
            },
        };
        target.test(2000);
    }

    #[test]
    #[should_panic(expected = "100 of 100 inputs were accepted")]
    fn a_check_that_refuses_nothing_is_reported() {
        let target = Target {
            seeds: || vec![vec![0; 8]],
            check: |_| true,
        };
        target.test(100);
    }
}
