//! One run of a trace, as both ends work it out.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use grainline::{Definition, FlowId, GrainLayout, WriterOptions};
use serde_json::{Value, json};

use super::pattern::Pattern;
use crate::trace::{Commit, Life, Trace};

/// Added to every index, since MXL takes a head of 0 for no commit at all. It keeps fields' parity.
const INDEX_BASE: u64 = 1 << 32;

/// The names and payloads of one run. They are its own, so that no media of another run, or of
/// the recorded show, can pass for them.
#[derive(Clone, Copy)]
pub(super) struct Script<'a> {
    pub trace: &'a Trace,
    pub session: FlowId,
    pub run: u32,
}

impl<'a> Script<'a> {
    /// The group hint by which a puller selects this run's flows.
    pub fn group(&self) -> String {
        format!("canary {} run {}", self.session, self.run)
    }

    pub fn id_of(&self, name: &str) -> FlowId {
        FlowId::from_name(&format!("{} {name}", self.group()))
    }

    pub fn parts(&self) -> impl Iterator<Item = Part<'a>> {
        self.trace.lives.iter().enumerate().map(|(number, life)| {
            let id = self.id_of(&number.to_string());
            let seed = u128::from_le_bytes(id.to_bytes()) as u64;
            Part {
                life,
                id,
                pattern: Pattern::new(seed),
                script: *self,
            }
        })
    }
}

/// One flow in one run.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub life: &'a Life,
    pub id: FlowId,
    pub pattern: Pattern,
    script: Script<'a>,
}

impl Part<'_> {
    pub fn definition(&self) -> Result<Definition> {
        let text = self.life.definition.json().trim_start_matches('\u{feff}');
        let mut object: Value = serde_json::from_str(text)?;
        let hint = format!("{}:{}", self.script.group(), self.id);
        object["id"] = json!(self.id);
        object["tags"] = json!({ "urn:x-nmos:tag:grouphint/v1.0": [hint] });
        Ok(Definition::parse(object.to_string())?)
    }

    pub fn options(&self) -> WriterOptions {
        let life = self.life;
        let options = match life.is_audio() {
            true => {
                // A ring holds twice its history, rounded up to whole pages.
                let half = life.definition.rate().time_of(u64::from(life.depth / 2));
                WriterOptions::new().history(Duration::from_nanos(half))
            }
            false => WriterOptions::new().slots(life.depth),
        };
        // Hints that do not divide came about by setting one and leaving the other's default.
        let (commit, sync) = (life.commit_batch, life.sync_batch);
        match (sync.is_multiple_of(commit), commit < sync) {
            (true, _) => options.commit_batch(commit).sync_batch(sync),
            (false, true) => options.commit_batch(commit),
            (false, false) => options.sync_batch(sync),
        }
    }

    pub fn index(&self, commit: &Commit) -> u64 {
        INDEX_BASE + commit.index
    }

    /// The bytes that commit `number` adds to its grain.
    pub fn new_bytes(
        &self,
        layout: &GrainLayout,
        number: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let commits = &self.life.commits;
        let (commit, before) = (commits[number], commits[..number].last());
        let had = before.filter(|before| before.index == commit.index);
        let had = had.and_then(|before| before.amount).unwrap_or(0);
        let amount = commit.amount.unwrap_or(0);
        let (slices, end) = match self.life.is_opaque() {
            true => (0..1, amount as usize),
            false => (had as u16..amount as u16, usize::MAX),
        };
        (layout.byte_ranges(slices)).map(move |bytes| bytes.start..bytes.end.min(end))
    }

    /// The numbers of the commits that a reader should get: not those of a grain that is left
    /// unfinished, which a link need not carry.
    pub fn expected(&self) -> Vec<usize> {
        let (mut expected, mut first) = (Vec::new(), 0);
        for grain in self.life.commits.chunk_by(|a, b| a.index == b.index) {
            if grain.last().is_some_and(|last| self.life.completes(last)) {
                expected.extend(first..first + grain.len());
            }
            first += grain.len();
        }
        expected
    }
}
