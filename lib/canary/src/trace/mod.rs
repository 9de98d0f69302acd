//! A domain's shape and commit timing.

mod flow;
mod stored;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::file::{self, Destination};
pub(crate) use flow::{Commit, MAX_INDEX, TracedFlow};
#[cfg(any(test, fuzzing))]
pub(crate) use stored::rehashed;

pub(crate) const MAX_MEBIBYTES: u64 = 256;
pub(crate) const MAX_COMMITS: usize = 10_000_000;
pub(crate) const MAX_FLOWS: usize = 4000;
pub(crate) const MAX_DEFINITION_BYTES: usize = 16 << 20;
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// What a domain held and when each commit was made. It holds no media.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(crate) recorded_unix: u64,
    /// In microseconds, as are all times in a trace.
    pub(crate) duration: u64,
    pub(crate) flows: Vec<TracedFlow>,
}

/// A trace in a few figures.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// The content hash, as `sha256:` and 64 hex digits.
    pub hash: String,
    /// Its length.
    pub duration_us: u64,
    /// A flow that leaves and comes back counts each time.
    pub flows: usize,
    /// Flows that were on a GPU. A replay has them in host memory.
    pub device_flows: usize,
    /// Commits of all flows.
    pub commits: usize,
    /// Commits that the recorder did not see one by one, so that their times are interpolated.
    pub estimated: u64,
}

impl Trace {
    /// Reads a file, and refuses one whose content does not match its hash.
    pub fn read(path: &Path) -> Result<Self> {
        file::read(path, MAX_MEBIBYTES)
            .and_then(Self::parse)
            .with_context(|| format!("cannot use the trace {path:?}"))
    }

    /// [`read`](Self::read) for a file's bytes.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let trace = stored::decode(bytes)?;
        trace.check()?;
        Ok(trace)
    }

    /// The bytes of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        stored::encode(self)
    }

    /// Writes its file.
    pub fn save(&self, destination: &Destination) -> Result<()> {
        destination.write(&self.to_bytes())
    }

    /// Counts what it holds, and works out its hash.
    pub fn summary(&self) -> Summary {
        Summary {
            hash: stored::hash(self),
            duration_us: self.duration,
            flows: self.flows.len(),
            device_flows: self.flows.iter().filter(|traced| traced.on_device).count(),
            commits: self.commits(),
            estimated: (self.flows.iter())
                .fold(0, |sum, traced| sum.saturating_add(traced.estimated)),
        }
    }

    pub(crate) fn commits(&self) -> usize {
        self.flows.iter().map(|traced| traced.commits.len()).sum()
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            u128::from(self.duration) <= MAX_DURATION.as_micros(),
            "it is longer than the limit of 24 hours"
        );
        for (number, traced) in self.flows.iter().enumerate() {
            traced
                .check(self.duration)
                .with_context(|| format!("flow {} ({})", number + 1, traced.definition.id()))?;
        }
        Ok(())
    }

    /// Its first `length` microseconds.
    pub(crate) fn shortened(mut self, length: u64) -> Self {
        self.duration = self.duration.min(length);
        self.flows.retain(|traced| traced.appears <= length);
        for traced in &mut self.flows {
            traced.leaves = traced.leaves.filter(|&leaves| leaves <= length);
            traced.commits.retain(|commit| commit.at <= length);
        }
        self
    }
}
