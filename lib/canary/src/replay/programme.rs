//! What a replay is to play.

use std::time::Duration;

use anyhow::{Result, ensure};
use grainline::FlowId;

use super::script::Script;
use crate::report::Played;
use crate::trace::Trace;

/// The most runs of one replay.
pub const MAX_RUNS: u32 = 1000;

/// A trace, or the start of one, and how often to play it.
#[derive(Debug)]
pub struct Programme {
    pub(super) trace: Trace,
    pub(super) played: Played,
    pub(super) runs: u32,
}

impl Programme {
    /// With `first`, each run plays only that much of the trace.
    pub fn new(trace: Trace, first: Option<Duration>, runs: u32) -> Result<Self> {
        ensure!(
            (1..=MAX_RUNS).contains(&runs),
            "a replay has 1 to {MAX_RUNS} runs"
        );
        let whole = trace.summary();
        let length = first.map_or(u128::MAX, |first| first.as_micros());
        let trace = trace.shortened(length.min(whole.duration_us.into()) as u64);
        let mut lives = trace.lives.iter();
        ensure!(
            lives.any(|life| life.commits.iter().any(|commit| life.completes(commit))),
            "there is no whole grain and no sample in the trace's first {:?}",
            Duration::from_micros(trace.duration)
        );
        let played = Played {
            hash: whole.hash,
            duration_us: whole.duration_us,
            played_us: trace.duration,
        };
        Ok(Self {
            trace,
            played,
            runs,
        })
    }

    pub(super) fn script(&self, session: FlowId, run: u32) -> Script<'_> {
        Script {
            trace: &self.trace,
            session,
            run,
        }
    }
}
