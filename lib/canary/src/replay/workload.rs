//! What a replay is to play.

use std::time::Duration;

use anyhow::{Result, ensure};
use grainline::FlowId;

use super::run_plan::RunPlan;
use crate::report::Played;
use crate::trace::Trace;

/// The most runs of one replay.
pub const MAX_RUNS: u32 = 1000;

/// A trace, or the start of one, and how often to play it.
#[derive(Debug)]
pub struct Workload {
    pub(super) trace: Trace,
    pub(super) played: Played,
    pub(super) runs: u32,
}

impl Workload {
    /// With `first`, each run plays only that much of the trace.
    pub fn new(trace: Trace, first: Option<Duration>, runs: u32) -> Result<Self> {
        ensure!(
            (1..=MAX_RUNS).contains(&runs),
            "a replay has 1 to {MAX_RUNS} runs"
        );
        let whole = trace.summary();
        let length = first.map_or(u128::MAX, |first| first.as_micros());
        let trace = trace.shortened(length.min(whole.duration_us.into()) as u64);
        let mut flows = trace.flows.iter();
        ensure!(
            flows.any(|traced| traced.commits.iter().any(|commit| traced.completes(commit))),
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

    pub(super) fn run_plan(&self, session: FlowId, run: u32) -> RunPlan<'_> {
        RunPlan {
            trace: &self.trace,
            session,
            run,
        }
    }
}
