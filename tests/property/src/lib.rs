//! What Grainline's property tests and fuzzers share. This crate's Rust API is internal.
//!
//! A parser's crate states its invariants once, as a [`Target`]. Its tests try that on seeded
//! edits of good input, and `fuzz/` tries it under libFuzzer.

mod edit;
mod target;

use proptest::test_runner::{Config, RngSeed, contextualize_config};

pub use edit::Edit;
pub use target::Target;

/// Settings that try the same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` is set.
pub fn seeded(cases: u32) -> Config {
    contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// Asserts that a message about bad input is one short line that cannot steer a terminal.
#[track_caller]
pub fn assert_printable(message: &impl ToString) {
    let message = message.to_string();
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}');
    assert!(
        (1..=2048).contains(&message.len()) && !message.contains(steers),
        "{message:?} is not fit to print"
    );
}
