//! The outcome of a campaign, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::options::{FaultKind, spelling};
use crate::plant::Plant;

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    WrongByte,
    UncountedLoss,
    OvercountedLoss,
    MissedBackup,
    WrongSource,
    SecondWriter,
    Hang,
    Crash,
    Leak,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub defect: Defect,
    pub actor: String,
    pub round: u64,
    pub detail: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Keys may be added within a version.
    pub version: u32,
    pub passed: bool,
    pub seed: u64,
    pub plant: Option<Plant>,
    pub seconds: f64,
    pub rounds: u64,
    pub fault_count: u64,
    pub faults: BTreeMap<FaultKind, u64>,
    /// The kinds that could not be made, and why.
    pub skipped: BTreeMap<FaultKind, String>,
    /// The longest time from a round's last fault until every process had new media.
    pub slowest_recovery_seconds: f64,
    /// The process or flow that was waited for longest in that round.
    pub slowest_to_recover: String,
    pub checked: Checked,
    /// Of each puller that is audited.
    pub mirrors: BTreeMap<String, MirrorLosses>,
    /// Of the processes that ran from start to end.
    pub usage: BTreeMap<String, Growth>,
    /// Grains that a route had to have, since one of its sources had them on time.
    pub covered: u64,
    /// Times that a writer found the file system full.
    pub refusals: u64,
    /// Directories that killed processes had left for garbage collection.
    pub collected: usize,
    /// At most 20.
    pub findings: Vec<Finding>,
}

/// Summed over all readers and ranks.
#[derive(Debug, Default, Serialize)]
pub struct Checked {
    pub grains: u64,
    pub grains_lost: u64,
    pub samples: u64,
    pub samples_lost: u64,
    pub steps: u64,
    pub failed_epochs: u64,
    /// Times that a route's reader got another source than before.
    pub source_changes: u64,
    /// Indices of the shared flow that a writer had to leave to the other.
    pub conflicts: u64,
}

impl Checked {
    pub fn has_all(&self) -> bool {
        let counts = serde_json::to_value(self).expect("plain data");
        let mut counts = counts.as_object().into_iter().flatten();
        counts.all(|(_, count)| count != 0)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct MirrorLosses {
    pub grains: Losses,
    pub samples: Losses,
}

#[derive(Debug, Default, Serialize)]
pub struct Losses {
    /// Written at the source, and seen to be missing from the replica.
    pub missing: u64,
    /// What the puller's counter said.
    pub counted: u64,
    /// Not seen in the replica, whether or not the source had it.
    pub gaps: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    pub descriptors: u64,
    pub threads: u64,
    pub shared_mappings: u64,
    pub private_kib: u64,
}

#[derive(Debug, Serialize)]
pub struct Growth {
    /// The most in the first quarter of the run.
    pub early: Usage,
    /// In the calm at the end.
    pub late: Usage,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = (self.faults.iter())
            .map(|(kind, count)| format!("{count} {}", spelling(kind)))
            .collect();
        let (seed, rounds, seconds, kinds) =
            (self.seed, self.rounds, self.seconds, kinds.join(", "));
        writeln!(
            f,
            "seed {seed}: {} faults in {rounds} rounds and {seconds:.0} s ({kinds})",
            self.fault_count
        )?;
        for (kind, why) in &self.skipped {
            writeln!(f, "skipped: {} faults ({why})", spelling(kind))?;
        }
        let Checked {
            grains,
            grains_lost,
            samples,
            samples_lost,
            steps,
            failed_epochs,
            source_changes,
            conflicts,
        } = self.checked;
        writeln!(
            f,
            "readers checked {grains} grains and {samples} samples; {grains_lost} and {samples_lost} were reported lost"
        )?;
        writeln!(
            f,
            "ranks checked {steps} steps; {failed_epochs} epochs failed"
        )?;
        writeln!(
            f,
            "routes changed source {source_changes} times; {} grains had to be covered",
            self.covered
        )?;
        writeln!(
            f,
            "writers met a full file system {} times, and each other {conflicts} times",
            self.refusals
        )?;
        writeln!(
            f,
            "slowest recovery: {:.1} s ({})",
            self.slowest_recovery_seconds, self.slowest_to_recover
        )?;
        for (name, mirror) in &self.mirrors {
            for (
                unit,
                Losses {
                    missing,
                    counted,
                    gaps,
                },
            ) in [("grains", &mirror.grains), ("samples", &mirror.samples)]
            {
                writeln!(
                    f,
                    "{name}: {missing} {unit} missing, {counted} counted, {gaps} in all gaps"
                )?;
            }
        }
        for (name, Growth { early, late }) in &self.usage {
            writeln!(
                f,
                "{name}: descriptors {} to {}, threads {} to {}, shared mappings {} to {}, private memory {} to {} KiB",
                early.descriptors,
                late.descriptors,
                early.threads,
                late.threads,
                early.shared_mappings,
                late.shared_mappings,
                early.private_kib,
                late.private_kib
            )?;
        }
        writeln!(
            f,
            "left by killed processes, and collected: {} directories",
            self.collected
        )?;
        for Finding {
            defect,
            actor,
            round,
            detail,
        } in &self.findings
        {
            writeln!(f, "{defect:?} in round {round}: {actor}: {detail}")?;
        }
        writeln!(f, "{}", if self.passed { "passed" } else { "FAILED" })
    }
}
