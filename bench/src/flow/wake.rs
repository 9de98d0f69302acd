//! The wait policies: latency from a commit in one process to its reader in another, and the
//! reader's CPU time, at 50 Hz.

use crate::harness::{Better, Measurement, Options, Report, Target, alternate_with};
use anyhow::Result;
use grainline::WaitPolicy;

use crate::flow::commit_latency::{CommitLatency, summarize};
use crate::flow::paced_writer::{PacedWriter, next_commit};

const POLICIES: [(&str, WaitPolicy); 3] = [
    ("sleep", WaitPolicy::Sleep),
    ("paced", WaitPolicy::Paced),
    ("poll", WaitPolicy::Poll),
];

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let commits = options.pick(25, 2);
    let paced_writer = PacedWriter::start()?;
    let reader = paced_writer.reader()?;
    let results = alternate_with(options.rounds_or(6), POLICIES.len(), |which| {
        reader.set_wait_policy(POLICIES[which].1);
        CommitLatency::time(commits, |_| next_commit(&reader).map(Some))
    })?;

    for ((name, policy), rounds) in POLICIES.into_iter().zip(results) {
        let cpu = summarize(report, name, &rounds).cpu;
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
