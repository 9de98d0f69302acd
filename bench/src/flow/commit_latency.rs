//! How long commits took to reach a reader, and what the waiting cost it.

use crate::harness::{Better, CpuMeter, Measurement, Report, Samples};
use anyhow::{Result, ensure};

/// One round of commits.
pub(crate) struct CommitLatency {
    microseconds: Samples,
    cpu: f64,
}

/// A figure for each round.
pub(crate) struct Summary {
    /// The median latency in microseconds.
    pub latency: Samples,
    /// The reader's share of a core, in per cent.
    pub cpu: Samples,
}

impl CommitLatency {
    /// `age_of` waits for the nth commit, from 1, and gives its age in nanoseconds, or `None` if a
    /// busy machine made the reader miss it.
    pub fn time(commits: u64, mut age_of: impl FnMut(u64) -> Result<Option<u64>>) -> Result<Self> {
        let mut microseconds = Samples::with_capacity(commits as usize);
        let meter = CpuMeter::thread();
        for commit in 1..=commits {
            if let Some(age) = age_of(commit)? {
                microseconds.push(age as f64 / 1e3);
            }
        }
        let cpu = meter.percent()?;
        ensure!(
            !microseconds.values().is_empty(),
            "the reader missed every commit"
        );
        Ok(Self { microseconds, cpu })
    }
}

/// Reports the latency of one contender's rounds.
pub(crate) fn summarize(report: &mut Report, name: &str, rounds: &[CommitLatency]) -> Summary {
    let times = || rounds.iter().map(|round| &round.microseconds);
    let all: Samples = times().flat_map(Samples::values).copied().collect();
    let (latency, tail) = (times().map(Samples::median).collect(), all.percentile(99.0));
    let name = format!("commit to reader, {name}");
    report.add(
        Measurement::new(name, "µs", Better::Lower, &latency)
            .with("p99_us", tail)
            .with("note", format!("p99 {tail:.1} µs")),
    );
    let cpu = rounds.iter().map(|round| round.cpu).collect();
    Summary { latency, cpu }
}
