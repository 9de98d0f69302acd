//! What a replay takes of the domain and of the process, worked out before it starts.

use std::ops::Add;

use anyhow::{Context, Result, ensure};
use grainline::Domain;

use super::scratch_domain;
use crate::mapping_limit;
use crate::trace::{Trace, TracedFlow};

/// A slot's header, and its share of a page.
const SLOT_OVERHEAD: u64 = 12 << 10;
/// What a commit adds to the sender's messages.
const MESSAGE_BYTES: u64 = 48;
/// How long a puller keeps the replica of a flow that has left, with some to spare.
const REPLICA_GRACE: u64 = 32_000_000;

pub(super) fn ring_bytes(traced: &TracedFlow, depth: u64) -> u64 {
    let overhead = if traced.is_audio() { 0 } else { SLOT_OVERHEAD };
    (traced.unit_bytes() + overhead).saturating_mul(depth)
}

/// The most that is taken at one time.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    bytes: u64,
    mappings: u64,
}

impl Footprint {
    /// Of the trace's flows, each with a writer and a reader.
    pub fn of_sources(trace: &Trace) -> Self {
        Self::of(trace, 0, |traced| traced.depth.into())
    }

    /// The same for their replicas in `domain`.
    pub fn of_replicas(trace: &Trace, domain: &Domain) -> Self {
        let history = u64::try_from(domain.history().as_nanos()).unwrap_or(u64::MAX);
        Self::of(trace, REPLICA_GRACE, |traced| {
            let periods = traced.definition.rate().index_at(history);
            match traced.is_audio() {
                true => periods.saturating_mul(2).saturating_add(1024),
                false => periods.max(2),
            }
        })
    }

    fn of(trace: &Trace, lingers: u64, depth: impl Fn(&TracedFlow) -> u64) -> Self {
        let bytes = peak(trace, lingers, |traced| ring_bytes(traced, depth(traced)));
        let handles = peak(trace, lingers, |traced| {
            mapping_limit::of_a_handle(traced, depth(traced))
        });
        let threads = 2 * mapping_limit::OF_A_THREAD * trace.flows.len() as u64;
        Self {
            bytes: bytes.saturating_add(MESSAGE_BYTES * trace.commits() as u64),
            mappings: handles.saturating_mul(2).saturating_add(threads),
        }
    }

    /// Refuses a replay that does not fit, or that would crowd the flows that are there.
    pub fn require_in(self, domain: &Domain) -> Result<()> {
        let path = domain.path();
        scratch_domain::sweep(path);
        let space =
            rustix::fs::statvfs(path).with_context(|| format!("cannot examine {path:?}"))?;
        // A tmpfs without a size reports no blocks at all.
        let free = match space.f_blocks {
            0 => u64::MAX,
            _ => space.f_bavail.saturating_mul(space.f_frsize),
        };
        let (needed_mb, free_mb) = (self.bytes.div_ceil(1_000_000), free / 1_000_000);
        ensure!(
            self.bytes <= free,
            "the replay's rings need {needed_mb} MB, but {path:?} has {free_mb} MB free"
        );
        ensure!(
            self.bytes <= free / 2 || domain.flows()?.is_empty(),
            "the replay's rings need {needed_mb} MB of the {free_mb} MB free in {path:?}; \
             it has flows of its own, so a replay takes at most half"
        );
        mapping_limit::require(self.mappings)
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            mappings: self.mappings.saturating_add(other.mappings),
        }
    }
}

fn peak(trace: &Trace, lingers: u64, amount: impl Fn(&TracedFlow) -> u64) -> u64 {
    let mut changes = Vec::new();
    for traced in &trace.flows {
        let amount = i128::from(amount(traced));
        changes.push((traced.appears, amount));
        changes.extend(traced.leaves.map(|leaves| (leaves + lingers + 1, -amount)));
    }
    changes.sort_unstable();
    let held = changes.iter().scan(0, |held, (_, change)| {
        *held += change;
        Some(*held)
    });
    u64::try_from(held.max().unwrap_or(0)).unwrap_or(u64::MAX)
}
