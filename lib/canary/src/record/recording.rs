//! What the observers of one recording share: its clock, its limits and its end.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::trace::{MAX_COMMITS, MAX_DEFINITION_BYTES, MAX_FLOWS};

pub(super) struct Recording {
    start: Instant,
    end: OnceLock<u64>,
    flows: AtomicUsize,
    definition_bytes: AtomicUsize,
    commits: AtomicUsize,
}

impl Recording {
    pub fn start() -> Self {
        Self {
            start: Instant::now(),
            end: OnceLock::new(),
            flows: 0.into(),
            definition_bytes: 0.into(),
            commits: 0.into(),
        }
    }

    /// Microseconds since the start.
    pub fn now(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    /// The time of a writer's recent TAI stamp. Only its age is taken from that clock, which may
    /// be stepped during a recording.
    pub fn time_of(&self, stamp: u64) -> u64 {
        let age = grainline::time::now().saturating_sub(stamp);
        self.now().saturating_sub(age / 1000)
    }

    /// Ends the recording unless it has ended, and says when it did.
    pub fn end(&self) -> u64 {
        *self.end.get_or_init(|| self.now())
    }

    pub fn end_early(&self, cause: &str) {
        if self.end.set(self.now()).is_ok() {
            tracing::warn!("the recording ends here: {cause}");
        }
    }

    pub fn is_over(&self) -> bool {
        self.end.get().is_some()
    }

    /// Makes room for a flow, or ends the recording.
    pub fn admit_flow(&self, definition_bytes: usize) -> bool {
        let used = &self.definition_bytes;
        self.admit(&self.flows, 1, MAX_FLOWS, "flows")
            && self.admit(
                used,
                definition_bytes,
                MAX_DEFINITION_BYTES,
                "bytes of definitions",
            )
    }

    /// Makes room for commits, or ends the recording.
    pub fn admit_commits(&self, count: usize) -> bool {
        self.admit(&self.commits, count, MAX_COMMITS, "commits")
    }

    fn admit(&self, used: &AtomicUsize, more: usize, limit: usize, what: &str) -> bool {
        let fits = used.fetch_add(more, Relaxed) + more <= limit;
        if !fits {
            self.end_early(&format!("a trace holds at most {limit} {what}"));
        }
        fits
    }
}
