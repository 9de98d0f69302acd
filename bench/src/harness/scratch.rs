//! Temporary directories on tmpfs that an interrupted benchmark does not leave behind.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;

static LIVE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// An empty directory in `/dev/shm`, or in `GRAINLINE_BENCH_DIR`, removed on drop.
#[derive(Debug)]
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// Makes the directory.
    pub fn new() -> Result<Self> {
        let parent = std::env::var_os("GRAINLINE_BENCH_DIR").unwrap_or("/dev/shm".into());
        let mut live = LIVE.lock();
        let directory = tempfile::Builder::new()
            .prefix("grainline-bench-")
            .tempdir_in(&parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        live.push(directory.path().to_owned());
        Ok(Self(directory))
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut live = LIVE.lock();
        let _ = std::fs::remove_dir_all(self.path());
        live.retain(|path| path != self.path());
    }
}

/// Removes every [`Scratch`], for a program that is about to exit without unwinding. Making or
/// dropping one blocks from then on.
pub fn remove_all_scratch() {
    let live = LIVE.lock();
    for path in live.iter() {
        // Other threads and workers may still be adding files. Under a new name they cannot.
        let aside = path.with_extension("removed");
        let path = std::fs::rename(path, &aside).map_or(path, |()| &aside);
        let _ = (0..10).find(|_| std::fs::remove_dir_all(path).is_ok());
    }
    std::mem::forget(live);
}
