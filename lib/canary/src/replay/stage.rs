//! A domain of a replay's own, inside the one that it was given.
//!
//! Programs that use the outer domain do not look into it, so no flow of theirs can be joined,
//! replaced or pulled by mistake.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grainline::Domain;
use tempfile::TempDir;

use crate::trace::{Life, Trace};

const PREFIX: &str = ".grainline-canary-";
/// A slot's header, and its share of a page.
const SLOT_OVERHEAD: u64 = 12 << 10;
/// How long a puller keeps the replica of a flow that has left, with some to spare.
const REPLICA_GRACE: u64 = 32_000_000;

pub(super) struct Stage {
    pub domain: Domain,
    _directory: TempDir,
    /// Says that this is no leftover of a replay that was killed.
    _lock: File,
}

impl Stage {
    /// Its history is that of `outer`.
    pub fn new(outer: &Domain) -> Result<Self> {
        let make = || {
            let directory = tempfile::Builder::new()
                .prefix(PREFIX)
                .tempdir_in(outer.path())
                .map_err(|error| std::io::Error::from(error.kind()))?;
            let lock = File::open(directory.path())?;
            lock.lock()?;
            let nanoseconds = outer.history().as_nanos();
            std::fs::write(
                directory.path().join("options.json"),
                format!(r#"{{"urn:x-mxl:option:history_duration/v1.0": {nanoseconds}}}"#),
            )?;
            anyhow::Ok(Self {
                domain: Domain::open(directory.path())?,
                _directory: directory,
                _lock: lock,
            })
        };
        make().with_context(|| format!("cannot make a folder for the replay in {:?}", outer.path()))
    }
}

/// Removes the stages of replays that were killed.
fn sweep(outer: &Path) {
    for entry in std::fs::read_dir(outer).into_iter().flatten().flatten() {
        let path = entry.path();
        // The options are written once the lock is held, so a stage in the making is spared.
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && path.join("options.json").exists()
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            let _ = std::fs::remove_dir_all(&path);
        }
    }
}

pub(super) fn ring_bytes(life: &Life, depth: u64) -> u64 {
    let overhead = if life.is_audio() { 0 } else { SLOT_OVERHEAD };
    (life.unit_bytes() + overhead).saturating_mul(depth)
}

/// The most that the trace's rings take at one time.
pub(super) fn source_bytes(trace: &Trace) -> u64 {
    peak(trace, 0, |life| life.depth.into())
}

/// The same for their replicas in a domain with this history.
pub(super) fn replica_bytes(trace: &Trace, history: Duration) -> u64 {
    peak(trace, REPLICA_GRACE, |life| {
        let nanoseconds = u64::try_from(history.as_nanos()).unwrap_or(u64::MAX);
        let periods = life.definition.rate().index_at(nanoseconds);
        match life.is_audio() {
            true => periods.saturating_mul(2).saturating_add(1024),
            false => periods.max(2),
        }
    })
}

fn peak(trace: &Trace, lingers: u64, depth: impl Fn(&Life) -> u64) -> u64 {
    let mut changes = Vec::new();
    for life in &trace.lives {
        let bytes = i128::from(ring_bytes(life, depth(life)));
        changes.push((life.appears, bytes));
        changes.extend(life.leaves.map(|leaves| (leaves + lingers + 1, -bytes)));
    }
    changes.sort_unstable();
    let held = changes.iter().scan(0, |held, (_, change)| {
        *held += change;
        Some(*held)
    });
    u64::try_from(held.max().unwrap_or(0)).unwrap_or(u64::MAX)
}

/// Refuses a replay that does not fit, or that would crowd the flows that are there.
pub(super) fn require_room(outer: &Domain, needed: u64) -> Result<()> {
    let path = outer.path();
    sweep(path);
    let space = rustix::fs::statvfs(path).with_context(|| format!("cannot examine {path:?}"))?;
    // A tmpfs without a size reports no blocks at all.
    let free = match space.f_blocks {
        0 => u64::MAX,
        _ => space.f_bavail.saturating_mul(space.f_frsize),
    };
    let (needed_mb, free_mb) = (needed.div_ceil(1_000_000), free / 1_000_000);
    ensure!(
        needed <= free,
        "the replay's rings need {needed_mb} MB, but {path:?} has {free_mb} MB free"
    );
    ensure!(
        needed <= free / 2 || outer.flows()?.is_empty(),
        "the replay's rings need {needed_mb} MB of the {free_mb} MB free in {path:?}; \
         it has flows of its own, so a replay takes at most half"
    );
    Ok(())
}
