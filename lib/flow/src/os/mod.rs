//! What programs that build on flows need from Linux: futexes, file locks, threads and signals.

pub(crate) mod file_lock;
pub mod futex;
pub(crate) mod socket;
pub(crate) mod truncation;

use std::io;
use std::path::Path;

pub use crate::thread::spawn_without_signals;
pub use file_lock::FileLock;
pub use truncation::guard_against_truncation;

/// Whether `path` is on a tmpfs or ramfs.
pub fn is_tmpfs(path: &Path) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    let kind = rustix::fs::statfs(path)?.f_type as u32;
    Ok(matches!(kind, TMPFS | RAMFS))
}
