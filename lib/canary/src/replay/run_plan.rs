//! One run of a trace, as both ends work it out.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use grainline::{Definition, FlowId, GrainLayout, WriterOptions};
use serde_json::json;

use super::pattern::Pattern;
use crate::trace::{Commit, Trace, TracedFlow};

/// Added to every index, since MXL takes a head of 0 for no commit at all. It keeps fields' parity.
const INDEX_BASE: u64 = 1 << 32;

/// The names and payloads of one run. They are its own, so that no media of another run, or of
/// the recorded show, can pass for them.
#[derive(Clone, Copy)]
pub(super) struct RunPlan<'a> {
    pub trace: &'a Trace,
    pub session: FlowId,
    pub run: u32,
}

impl<'a> RunPlan<'a> {
    /// The group hint by which a puller selects this run's flows.
    pub fn group(&self) -> String {
        format!("canary {} run {}", self.session, self.run)
    }

    pub fn id_of(&self, name: &str) -> FlowId {
        FlowId::from_name(&format!("{} {name}", self.group()))
    }

    pub fn flows(&self) -> impl Iterator<Item = PlannedFlow<'a>> {
        self.trace.flows.iter().enumerate().map(|(number, traced)| {
            let id = self.id_of(&number.to_string());
            let seed = u128::from_le_bytes(id.to_bytes()) as u64;
            PlannedFlow {
                traced,
                id,
                pattern: Pattern::new(seed),
                run_plan: *self,
            }
        })
    }
}

/// One flow in one run.
#[derive(Clone, Copy)]
pub(super) struct PlannedFlow<'a> {
    pub traced: &'a TracedFlow,
    pub id: FlowId,
    pub pattern: Pattern,
    run_plan: RunPlan<'a>,
}

impl PlannedFlow<'_> {
    pub fn definition(&self) -> Result<Definition> {
        let mut object = self.traced.definition.to_value();
        let hint = format!("{}:{}", self.run_plan.group(), self.id);
        object["id"] = json!(self.id);
        object["tags"] = json!({ "urn:x-nmos:tag:grouphint/v1.0": [hint] });
        Ok(Definition::parse(object.to_string())?)
    }

    pub fn options(&self) -> WriterOptions {
        let traced = self.traced;
        let options = match traced.is_audio() {
            true => {
                // A ring holds twice its history, rounded up to whole pages.
                let half = traced
                    .definition
                    .rate()
                    .time_of(u64::from(traced.depth / 2));
                WriterOptions::new().history(Duration::from_nanos(half))
            }
            false => WriterOptions::new().slots(traced.depth),
        };
        // Hints that do not divide came about by setting one and leaving the other's default.
        let (commit, sync) = (traced.commit_batch, traced.sync_batch);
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
        let commits = &self.traced.commits;
        let (commit, before) = (commits[number], commits[..number].last());
        let had = before.filter(|before| before.index == commit.index);
        let had = had.and_then(|before| before.amount).unwrap_or(0);
        let amount = commit.amount.unwrap_or(0);
        let (slices, end) = match self.traced.is_opaque() {
            true => (0..1, amount as usize),
            false => (had as u16..amount as u16, usize::MAX),
        };
        (layout.byte_ranges(slices)).map(move |bytes| bytes.start..bytes.end.min(end))
    }

    /// The numbers of the commits that a reader should get: not those of a grain that is left
    /// unfinished, which a link need not carry.
    pub fn expected(&self) -> Vec<usize> {
        let (mut expected, mut first) = (Vec::new(), 0);
        for grain in self.traced.commits.chunk_by(|a, b| a.index == b.index) {
            if grain.last().is_some_and(|last| self.traced.completes(last)) {
                expected.extend(first..first + grain.len());
            }
            first += grain.len();
        }
        expected
    }
}
