//! A trace's file, and its content hash.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use grainline::Definition;
use serde::{Deserialize, Serialize};

use super::{Commit, MAX_COMMITS, MAX_DEFINITION_BYTES, MAX_FLOWS, Trace, TracedFlow};
use crate::file::{Document, Format};

/// A key that the hash does not cover would be an edit that goes unnoticed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredTrace {
    format: String,
    version: u64,
    hash: String,
    recorded_unix: u64,
    duration_us: u64,
    flows: Vec<StoredFlow>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredFlow {
    definition: String,
    depth: u32,
    slices: u16,
    commit_batch: u32,
    sync_batch: u32,
    on_device: bool,
    appears_us: u64,
    leaves_us: Option<u64>,
    estimated: u64,
    /// Time and index, each less that of the commit before, and the amount.
    commits: Vec<(u64, u64, Option<u32>)>,
}

pub(super) fn hash(trace: &Trace) -> String {
    StoredTrace::of(trace).hash
}

pub(super) fn encode(trace: &Trace) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(&StoredTrace::of(trace)).expect("numbers and strings");
    bytes.push(b'\n');
    bytes
}

pub(super) fn decode(bytes: Vec<u8>) -> Result<Trace> {
    let document = Document::new(bytes)?;
    ensure!(
        document.format == Format::Trace,
        "it is {}",
        document.format.noun()
    );
    let stored: StoredTrace = document.parse()?;
    drop(document);
    stored.check_size()?;
    ensure!(
        stored.hash == stored.content_hash(),
        "its content does not match its hash, so it was edited or damaged; copy or record it again"
    );
    let flows = stored
        .flows
        .into_iter()
        .enumerate()
        .map(|(number, traced)| {
            traced
                .unpack()
                .with_context(|| format!("flow {}", number + 1))
        });
    Ok(Trace {
        recorded_unix: stored.recorded_unix,
        duration: stored.duration_us,
        flows: flows.collect::<Result<_>>()?,
    })
}

/// The same file with the hash that its content should have.
#[cfg(any(test, fuzzing))]
pub(crate) fn rehashed(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut stored: StoredTrace = serde_json::from_slice(bytes).ok()?;
    stored.hash = stored.content_hash();
    serde_json::to_vec(&stored).ok()
}

impl StoredTrace {
    fn of(trace: &Trace) -> Self {
        let mut stored = Self {
            format: Format::Trace.key().into(),
            version: Format::VERSION,
            hash: String::new(),
            recorded_unix: trace.recorded_unix,
            duration_us: trace.duration,
            flows: trace.flows.iter().map(StoredFlow::of).collect(),
        };
        stored.hash = stored.content_hash();
        stored
    }

    fn check_size(&self) -> Result<()> {
        let total = |size: fn(&StoredFlow) -> usize| self.flows.iter().map(size).sum::<usize>();
        ensure!(
            self.flows.len() <= MAX_FLOWS,
            "it has more than the limit of {MAX_FLOWS} flows"
        );
        ensure!(
            total(|traced| traced.commits.len()) <= MAX_COMMITS,
            "it has more than the limit of {MAX_COMMITS} commits"
        );
        ensure!(
            total(|traced| traced.definition.len()) <= MAX_DEFINITION_BYTES,
            "its definitions are over the limit of 16 MiB"
        );
        Ok(())
    }

    /// Of the values and not of the text, so that other line ends or indentation change nothing.
    fn content_hash(&self) -> String {
        const NULL: u64 = u64::MAX;
        fn add<const N: usize>(sum: &mut digest::Context, numbers: [u64; N]) {
            sum.update(numbers.map(u64::to_le_bytes).as_flattened());
        }
        let mut sum = digest::Context::new(&digest::SHA256);
        let flows = self.flows.len() as u64;
        add(
            &mut sum,
            [self.version, self.recorded_unix, self.duration_us, flows],
        );
        for traced in &self.flows {
            add(&mut sum, [traced.definition.len() as u64]);
            sum.update(traced.definition.as_bytes());
            let numbers = [
                traced.depth.into(),
                traced.slices.into(),
                traced.commit_batch.into(),
                traced.sync_batch.into(),
                traced.on_device.into(),
                traced.appears_us,
                traced.leaves_us.unwrap_or(NULL),
                traced.estimated,
                traced.commits.len() as u64,
            ];
            add(&mut sum, numbers);
            for &(wait, step, amount) in &traced.commits {
                add(&mut sum, [wait, step, amount.map_or(NULL, u64::from)]);
            }
        }
        let sum = sum.finish();
        let digits = sum.as_ref().iter().map(|byte| format!("{byte:02x}"));
        format!("sha256:{}", digits.collect::<String>())
    }
}

impl StoredFlow {
    fn of(traced: &TracedFlow) -> Self {
        let commits = traced.commits.iter().scan((0, 0), |before, commit| {
            let (at, index) = std::mem::replace(before, (commit.at, commit.index));
            let wait = commit.at.wrapping_sub(at);
            Some((wait, commit.index.wrapping_sub(index), commit.amount))
        });
        Self {
            definition: traced.definition.json().into(),
            depth: traced.depth,
            slices: traced.slices,
            commit_batch: traced.commit_batch,
            sync_batch: traced.sync_batch,
            on_device: traced.on_device,
            appears_us: traced.appears,
            leaves_us: traced.leaves,
            estimated: traced.estimated,
            commits: commits.collect(),
        }
    }

    fn unpack(self) -> Result<TracedFlow> {
        let (mut at, mut index) = (0u64, 0u64);
        // A sum that saturates is out of range, and refused as such.
        let commits = self.commits.into_iter().map(|(wait, step, amount)| {
            (at, index) = (at.saturating_add(wait), index.saturating_add(step));
            Commit { at, index, amount }
        });
        Ok(TracedFlow {
            definition: Definition::parse(&self.definition)?,
            depth: self.depth,
            slices: self.slices,
            commit_batch: self.commit_batch,
            sync_batch: self.sync_batch,
            on_device: self.on_device,
            appears: self.appears_us,
            leaves: self.leaves_us,
            estimated: self.estimated,
            commits: commits.collect(),
        })
    }
}
