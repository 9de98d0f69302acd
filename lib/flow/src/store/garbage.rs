//! Garbage collection: flows with no writer, and what interrupted creations and deletions left.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::directory::{FlowDirectory, LOCK_TIMEOUT, is_absent, remove_tree};
use super::names;
use crate::error::{Error, Result};
use crate::id::FlowId;

/// Stock MXL locks nothing at the start of a creation, so only age shows that one was given up.
const STOCK_SCRATCH_AGE: Duration = Duration::from_secs(10);

/// What [`Domain::collect_garbage`](crate::Domain::collect_garbage) did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Collected {
    /// The writerless flows that were removed, in order.
    pub flows: Vec<FlowId>,
    /// How many half-made or half-deleted directories were removed.
    pub leftovers: usize,
    /// What could not be removed, and why.
    pub failures: Vec<Error>,
}

pub(crate) fn collect_all(domain: &Path) -> Result<Collected> {
    let unreadable = |cause| Error::domain(domain, cause);
    let mut collected = Collected::default();
    for entry in std::fs::read_dir(domain).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let (name, path) = (entry.file_name(), entry.path());
        let result = match (names::flow_id(&name), name.to_str()) {
            (Some(id), _) => {
                collect_flow(&path).map(|removed| collected.flows.extend(removed.then_some(id)))
            }
            (None, Some(name)) if name.starts_with(names::SCRATCH_PREFIX) => absent_is_false(
                &path,
                sweep(&path, name.starts_with(names::OWN_SCRATCH_PREFIX)),
            )
            .map(|removed| collected.leftovers += usize::from(removed)),
            _ => Ok(()),
        };
        collected.failures.extend(result.err());
    }
    collected.flows.sort();
    Ok(collected)
}

/// Removes the flow at `path` if it has no writer, and says whether it did.
pub(crate) fn collect_flow(path: &Path) -> Result<bool> {
    let attempt = FlowDirectory::open(path).and_then(|directory| {
        let _directory_lock = directory.lock_directory(LOCK_TIMEOUT);
        if_writerless(&directory, || directory.remove())
    });
    absent_is_false(path, attempt)
}

fn sweep(path: &Path, ours: bool) -> io::Result<bool> {
    let directory = FlowDirectory::open(path)?;
    let Some(_directory_lock) = directory.lock_directory(Duration::ZERO) else {
        return Ok(false);
    };
    if !ours
        && std::fs::metadata(path)?
            .modified()?
            .elapsed()
            .unwrap_or_default()
            < STOCK_SCRATCH_AGE
    {
        return Ok(false);
    }
    if_writerless(&directory, || remove_tree(path))
}

/// Holds the lock while it removes, so that no writer can join in between.
fn if_writerless(
    directory: &FlowDirectory,
    remove: impl FnOnce() -> io::Result<()>,
) -> io::Result<bool> {
    let _lock = match directory.lock_out_writers() {
        Ok(None) => return Ok(false),
        Err(error) if !is_absent(&error) => return Err(error),
        locked_or_no_data => locked_or_no_data,
    };
    if !directory.is_current() {
        return Ok(false);
    }
    remove().map(|()| true)
}

fn absent_is_false(path: &Path, attempt: io::Result<bool>) -> Result<bool> {
    match attempt {
        Err(error) if is_absent(&error) => Ok(false),
        other => other.map_err(|error| Error::io("collect", path, error)),
    }
}
