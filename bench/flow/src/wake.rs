//! The wait policies: latency from a commit in one process to its reader in another, and the
//! reader's CPU time, at 50 Hz.

use anyhow::Result;
use grainline::WaitPolicy;
use grainline_bench::{
    Better, CpuMeter, Measurement, Options, Report, Samples, Target, alternate_with,
};

use crate::metronome::{Metronome, next_commit};

const POLICIES: [(&str, WaitPolicy); 3] = [
    ("sleep", WaitPolicy::Sleep),
    ("paced", WaitPolicy::Paced),
    ("poll", WaitPolicy::Poll),
];

struct Round {
    microseconds: Samples,
    cpu: f64,
}

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let commits = options.pick(25, 2);
    let metronome = Metronome::start()?;
    let reader = metronome.reader()?;
    let results = alternate_with(options.rounds_or(6), POLICIES.len(), |which| {
        reader.set_wait_policy(POLICIES[which].1);
        let mut microseconds = Samples::with_capacity(commits);
        let meter = CpuMeter::thread();
        for _ in 0..commits {
            microseconds.push(next_commit(&reader)? as f64 / 1e3);
        }
        Ok(Round {
            microseconds,
            cpu: meter.percent()?,
        })
    })?;

    for ((name, policy), rounds) in POLICIES.into_iter().zip(results) {
        let medians = rounds
            .iter()
            .map(|round| round.microseconds.median())
            .collect();
        let all: Samples = rounds
            .iter()
            .flat_map(|round| round.microseconds.values())
            .copied()
            .collect();
        let cpu: Samples = rounds.iter().map(|round| round.cpu).collect();
        let tail = all.percentile(99.0);
        report.add(
            Measurement::new(
                format!("commit to reader, {name}"),
                "µs",
                Better::Lower,
                &medians,
            )
            .with("p99_us", tail)
            .with("note", format!("p99 {tail:.1} µs")),
        );
        report.add(Measurement::new(
            format!("reader's CPU, {name}"),
            "% core",
            Better::Lower,
            &cpu,
        ));
        if policy == WaitPolicy::Paced {
            report.target(Target::at_most(
                "paced reader's CPU, % of a core",
                cpu.median(),
                5.0,
            ));
        }
    }
    Ok(())
}
