//! What programs that build on flows need from Linux: futexes, file locks, threads and signals.

pub(crate) mod file_lock;
pub mod futex;
pub(crate) mod socket;
pub(crate) mod thread;
pub(crate) mod truncation;

use std::io;
use std::path::Path;

use tracing::level_filters::LevelFilter;

pub use file_lock::FileLock;
pub use thread::spawn_without_signals;
pub use truncation::guard_against_truncation;

/// Whether `path` is on a tmpfs or ramfs.
pub fn is_tmpfs(path: &Path) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    let kind = rustix::fs::statfs(path)?.f_type as u32;
    Ok(matches!(kind, TMPFS | RAMFS))
}

/// The level that `MXL_LOG_LEVEL` sets, if any. The error is a setting that names no level.
pub fn log_level() -> Result<Option<LevelFilter>, String> {
    let setting = std::env::var("MXL_LOG_LEVEL").unwrap_or_default();
    match setting.trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        // MXL's other names.
        "warning" => Ok(Some(LevelFilter::WARN)),
        "err" | "critical" => Ok(Some(LevelFilter::ERROR)),
        name => name.parse().map(Some).or(Err(setting)),
    }
}
