//! Follows one flow's header, commit by commit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grainline::{Domain, Error, FlowId, Layout, Reader, ReaderOptions, Runtime};

use super::reconstruct::{self, Change, Position};
use super::recording::Recording;
use crate::mapping_limit;
use crate::trace::{Commit, MAX_INDEX, TracedFlow};

/// How long a sleep lasts if no commit ends it.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A stock audio writer neither stamps its commits nor wakes readers for each.
const UNSTAMPED_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A flow that looks older than this when it appears was made elsewhere and moved in.
const LONGEST_UNNOTICED: u64 = 1_000_000;

pub(super) struct Observer {
    reader: Reader,
    traced: TracedFlow,
    /// Whether the flow was there before the recording.
    was_present: bool,
    /// `None` until the flow has a commit.
    position: Option<Position>,
    /// The counters, as of the last commit that was written down.
    commits: u32,
    runtime: Runtime,
}

impl Observer {
    /// `None` for a flow that has gone again, or that cannot be recorded, which is logged.
    pub fn open(domain: &Domain, id: FlowId) -> Option<Self> {
        let error = match Self::try_open(domain, id) {
            Ok(observer) => return Some(observer),
            Err(error) => error,
        };
        if !matches!(
            error.downcast_ref(),
            Some(Error::NotFound { .. } | Error::Gone { .. })
        ) {
            tracing::warn!("flow {id} is left out: {error:#}");
        }
        None
    }

    fn try_open(domain: &Domain, id: FlowId) -> Result<Self> {
        let reader =
            domain.reader_with(id, &ReaderOptions::new().record_reads(false).fetch(false))?;
        let (definition, info) = (reader.definition()?, *reader.info());
        let (depth, slices, grain_size) = match info.layout {
            Layout::Grains(ring) => (ring.slots, ring.total_slices, Some(ring.grain_size)),
            Layout::Samples(ring) => (ring.ring_len, 0, None),
        };
        ensure!(
            definition.grain_size() == grain_size,
            "its definition does not describe its ring"
        );
        let traced = TracedFlow {
            definition,
            depth,
            slices,
            commit_batch: info.commit_batch.max(1),
            sync_batch: info.sync_batch.max(1),
            on_device: info.device_index.is_some(),
            appears: 0,
            leaves: None,
            estimated: 0,
            commits: Vec::new(),
        };
        traced.check(0)?;
        let mut runtime = reader.runtime();
        (runtime.lost, runtime.last_write) = (0, runtime.last_read.min(runtime.last_write));
        Ok(Self {
            reader,
            traced,
            was_present: false,
            position: None,
            commits: 0,
            runtime,
        })
    }

    /// The mappings that it holds while it runs.
    pub fn mappings(&self) -> u64 {
        mapping_limit::of_a_handle(&self.traced, self.traced.depth.into())
            + mapping_limit::OF_A_THREAD
    }

    /// Leaves out what the flow holds already.
    pub fn skip_existing(&mut self) {
        self.was_present = true;
        (self.commits, self.runtime) = self.counters();
        self.position = self.runtime.head.map(|head| {
            let mut position = self.position_at(head);
            if let Reader::Grains(reader) = &self.reader {
                let grain = reader.try_get_slices(head, 0).ok();
                let valid = grain.filter(|grain| !grain.is_invalid());
                position.slices = valid.map_or(self.traced.slices, |grain| grain.valid_slices());
            }
            position
        });
    }

    /// Records until the flow or the recording ends.
    pub fn run(mut self, recording: &Recording) -> Vec<TracedFlow> {
        let mut flows = Vec::new();
        if !self.was_present {
            // A flow's times start as that of its creation.
            let created = recording.time_of(self.runtime.last_write);
            self.traced.appears = created.max(recording.now().saturating_sub(LONGEST_UNNOTICED));
        }
        if !recording.admit_flow(self.traced.definition.json().len()) {
            return flows;
        }
        let (mut is_unstamped, mut is_last_look, mut fresh_at) = (false, false, Instant::now());
        loop {
            let (commits, runtime) = self.counters();
            let is_stamped = runtime.last_write != self.runtime.last_write;
            // A deletion moves the counter, but neither the stamp nor the head.
            let is_fresh = is_stamped || runtime.head != self.runtime.head;
            if is_fresh {
                (is_unstamped, fresh_at) = (!is_stamped && self.traced.is_audio(), Instant::now());
            }
            if is_fresh || commits != self.commits {
                let at = match is_stamped {
                    true => recording.time_of(runtime.last_write),
                    false => recording.now(),
                };
                if !self.take(recording, &mut flows, (commits, runtime), at) {
                    return flows;
                }
            }
            if is_last_look {
                break;
            }
            let look = match is_unstamped && fresh_at.elapsed() < POLL_INTERVAL {
                true => UNSTAMPED_POLL_INTERVAL,
                false => POLL_INTERVAL,
            };
            if !is_fresh && look == POLL_INTERVAL && self.reader.is_gone() {
                self.traced.leaves = Some(recording.now());
            }
            is_last_look = self.traced.leaves.is_some() || recording.is_over();
            if !is_last_look {
                self.reader.commit_counter().wait(commits, look);
            }
        }
        self.traced.leaves = self
            .traced
            .leaves
            .map(|leaves| leaves.max(self.last_time()));
        flows.push(self.traced);
        flows
    }

    /// The commit counter and the header, as of one moment unless the writer is very quick.
    fn counters(&self) -> (u32, Runtime) {
        let word = self.reader.commit_counter();
        let read = || (word.load(), self.reader.runtime());
        let mut settled = (0..4).map(|_| read());
        (settled.find(|(commits, _)| *commits == word.load())).unwrap_or_else(read)
    }

    fn last_time(&self) -> u64 {
        let last = self.traced.commits.last();
        last.map_or(self.traced.appears, |commit| commit.at)
    }

    fn position_at(&self, index: u64) -> Position {
        Position {
            index,
            slices: 0,
            stride: self.traced.commit_batch.min(u16::MAX.into()) as u16,
            length: self.traced.unit_bytes() as u32,
        }
    }

    /// Where a flow began whose first `commits` have brought it to `head`.
    fn first_index(&self, head: u64, commits: u32) -> u64 {
        let oldest = self.reader.oldest().unwrap_or(head).min(head);
        // Stock MXL does not note its first sample, so all that can be read seems written.
        if self.traced.is_audio() && head - oldest >= u64::from(self.traced.depth / 2) {
            let hinted = u64::from(self.traced.commit_batch) * u64::from(commits.max(1));
            return oldest.max(head.saturating_sub(hinted));
        }
        oldest
    }

    /// Writes down the commits up to the one made `at`. False if the trace has no room for the
    /// flow any more; all of it is in `flows` then.
    fn take(
        &mut self,
        recording: &Recording,
        flows: &mut Vec<TracedFlow>,
        (commits, runtime): (u32, Runtime),
        at: u64,
    ) -> bool {
        let counted = commits.wrapping_sub(std::mem::replace(&mut self.commits, commits));
        let before = std::mem::replace(&mut self.runtime, runtime);
        let Some(head) = runtime.head.filter(|&head| head < MAX_INDEX) else {
            return true;
        };
        let at = at.max(self.last_time());
        let mut position = match self.position {
            Some(position) if position.index <= head => position,
            Some(_) => {
                let commits = std::mem::take(&mut self.traced.commits);
                flows.push(TracedFlow {
                    leaves: Some(at),
                    commits,
                    ..self.traced.clone()
                });
                (self.traced.appears, self.traced.estimated) = (at, 0);
                if !recording.admit_flow(self.traced.definition.json().len()) {
                    return false;
                }
                let batch = u64::from(self.traced.commit_batch) * u64::from(self.traced.is_audio());
                self.position_at(head.saturating_sub(batch))
            }
            None => self.position_at(self.first_index(head, counted)),
        };
        let change = Change {
            head,
            commits: counted,
            lost: runtime.lost.saturating_sub(before.lost),
        };
        let steps = match &self.reader {
            Reader::Grains(reader) => {
                reconstruct::of_grains(reader, &self.traced, &mut position, change)
            }
            Reader::Samples(reader) => reconstruct::of_samples(reader, &mut position, change),
        };
        self.position = Some(position);
        if recording.admit_commits(steps.len()) {
            self.spread(&steps, at);
        }
        true
    }

    /// Only the last of `steps` has a stamp. The others go before it, evenly, and no further back
    /// than the flow's rate makes likely: the writer may have paused since the last look.
    fn spread(&mut self, steps: &[reconstruct::Step], at: u64) {
        let (Some(first), Some(last)) = (steps.first(), steps.last()) else {
            return;
        };
        let count = steps.len() as u64;
        let own = first.1.filter(|_| self.traced.is_audio()).unwrap_or(1);
        let rate = self.traced.definition.rate();
        let likely = rate.time_of(last.0 - first.0 + u64::from(own)) / 1000;
        let span = (at - self.last_time()).min(likely);
        self.traced.estimated += count - 1;
        let timed = (1..).zip(steps).map(|(number, &(index, amount))| Commit {
            at: at - span * (count - number) / count,
            index,
            amount,
        });
        self.traced.commits.extend(timed);
    }
}
