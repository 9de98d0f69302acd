//! A domain of a replay's own, inside the one that it was given.
//!
//! Programs that use the outer domain do not look into it, so no flow of theirs can be joined,
//! replaced or pulled by mistake.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use grainline::Domain;
use tempfile::TempDir;

const PREFIX: &str = ".grainline-canary-";

pub(super) struct ScratchDomain {
    pub domain: Domain,
    _directory: TempDir,
    /// Says that this is no leftover of a replay that was killed.
    _lock: File,
}

impl ScratchDomain {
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

/// Removes the scratch domains of replays that were killed.
pub(super) fn sweep(outer: &Path) {
    for entry in std::fs::read_dir(outer).into_iter().flatten().flatten() {
        let path = entry.path();
        // A scratch domain is empty until its lock is held, so one in the making is spared.
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && std::fs::read_dir(&path).is_ok_and(|mut inside| inside.next().is_some())
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            let _ = std::fs::remove_dir_all(&path);
        }
    }
}
