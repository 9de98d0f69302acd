//! One flow from its creation to its removal.

use anyhow::{Context, Result, ensure};
use grainline::{Definition, Media};

/// Leaves room to add to an index.
pub(crate) const MAX_INDEX: u64 = 1 << 62;

/// One commit. Times are microseconds from the start of the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub at: u64,
    /// The grain, or the end of the samples.
    pub index: u64,
    /// The grain's slices so far, an opaque grain's bytes, or the samples that this commit adds.
    /// `None` flags a grain invalid.
    pub amount: Option<u32>,
}

/// A flow that is removed and comes back, or whose writer goes back in time, counts as a new one each time.
#[derive(Clone, Debug)]
pub(crate) struct TracedFlow {
    pub definition: Definition,
    /// Slots, or samples in each channel's ring.
    pub depth: u32,
    /// Slices in a whole grain; 0 for audio.
    pub slices: u16,
    pub commit_batch: u32,
    pub sync_batch: u32,
    pub on_device: bool,
    pub appears: u64,
    pub leaves: Option<u64>,
    /// Commits whose time the recorder had to interpolate.
    pub estimated: u64,
    pub commits: Vec<Commit>,
}

impl TracedFlow {
    pub fn is_audio(&self) -> bool {
        matches!(self.definition.media(), Media::Audio { .. })
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self.definition.media(), Media::Opaque { .. })
    }

    /// Whether `commit` is the one that makes its grain whole. Samples always are.
    pub fn completes(&self, commit: &Commit) -> bool {
        commit.amount.is_some_and(|amount| {
            self.is_audio() || self.is_opaque() || amount == u32::from(self.slices)
        })
    }

    /// The bytes of a grain, or of one sample on every channel.
    pub fn unit_bytes(&self) -> u64 {
        match *self.definition.media() {
            Media::Audio {
                channels,
                bit_depth,
                ..
            } => u64::from(channels) * u64::from(bit_depth / 8),
            _ => self.definition.grain_size().unwrap_or(0) as u64,
        }
    }

    /// Refuses what no writer could have done within `duration`.
    pub fn check(&self, duration: u64) -> Result<()> {
        let end = self.leaves.unwrap_or(duration);
        ensure!(
            self.appears <= end && end <= duration,
            "it appears or leaves outside the trace"
        );
        ensure!(
            self.commit_batch > 0 && self.sync_batch > 0,
            "a batch size is 0"
        );
        let (depths, slices) = match (self.is_audio(), self.is_opaque()) {
            (true, _) => (2..=u32::MAX, 0..=0),
            (_, true) => (2..=16_384, 1..=1),
            _ => (2..=16_384, 1..=u16::MAX),
        };
        ensure!(
            depths.contains(&self.depth) && slices.contains(&self.slices),
            "it cannot have a depth of {} with {} slices",
            self.depth,
            self.slices
        );
        let mut before = None;
        for (number, commit) in self.commits.iter().enumerate() {
            self.check_commit(before, commit, end)
                .with_context(|| format!("commit {}", number + 1))?;
            before = Some(commit);
        }
        Ok(())
    }

    fn check_commit(&self, before: Option<&Commit>, commit: &Commit, end: u64) -> Result<()> {
        let earliest = before.map_or(self.appears, |before| before.at);
        ensure!(
            (earliest..=end).contains(&commit.at),
            "it lies outside the flow's life"
        );
        let least = before.map_or(0, |before| before.index);
        ensure!(
            (least..MAX_INDEX).contains(&commit.index),
            "its index is out of range"
        );
        let most = match (self.is_audio(), self.is_opaque()) {
            (true, _) => u64::from(self.depth / 2).min(commit.index - least),
            (_, true) => self.unit_bytes(),
            _ => self.slices.into(),
        };
        let fits = match commit.amount {
            Some(amount) => u64::from(amount) <= most && (amount > 0 || self.is_opaque()),
            None => !self.is_audio(),
        };
        ensure!(fits, "its amount does not fit the flow");
        if let Some(before) = before.filter(|before| before.index == commit.index) {
            let goes_on = before.amount.is_some_and(|had| {
                !self.completes(before) && commit.amount.is_none_or(|has| has > had)
            });
            ensure!(goes_on, "it repeats the one before");
        }
        Ok(())
    }
}
