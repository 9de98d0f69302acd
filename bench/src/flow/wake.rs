//! The wait policies: from the commit of a 1080p frame in one process until a reader in another has
//! read it, and the CPU time of the wait, at 50 Hz.

use crate::harness::{Options, Report, Target, alternate_with};
use anyhow::Result;
use grainline::WaitPolicy;

use crate::flow::commit_latency::{CommitLatency, summarize};
use crate::flow::paced_writer::{PacedWriter, next_commit};

const POLICIES: [(&str, WaitPolicy); 3] = [
    ("default", WaitPolicy::Sleep),
    ("opt-in paced wait", WaitPolicy::Paced),
    ("opt-in polling", WaitPolicy::Poll),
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
        let cpu = summarize(report, name, &rounds).waiting_cpu;
        if policy == WaitPolicy::Paced {
            report.target(Target::at_most(
                "paced wait (opt-in), % of a core",
                cpu.median(),
                5.0,
            ));
        }
    }
    Ok(())
}
