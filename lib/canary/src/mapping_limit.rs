//! Linux limits a process's mappings, and a thread that starts without room for its own aborts
//! the process. So they are counted beforehand.

use anyhow::{Result, ensure};

use crate::trace::TracedFlow;

/// A stack and a signal stack, each with a guard.
pub(crate) const OF_A_THREAD: u64 = 4;
/// For the program, its libraries and its allocator.
const RESERVE: u64 = 2000;

/// What one reader or writer of a ring takes.
pub(crate) fn of_a_handle(traced: &TracedFlow, depth: u64) -> u64 {
    if traced.is_audio() {
        2
    } else {
        depth.saturating_add(1)
    }
}

pub(crate) fn require(needed: u64) -> Result<()> {
    let (limit, needed) = (
        procfs::sys::vm::max_map_count().unwrap_or(65_530),
        needed.saturating_add(RESERVE),
    );
    ensure!(
        needed <= limit,
        "these flows need {needed} memory mappings, and a process may have {limit}; raise vm.max_map_count"
    );
    Ok(())
}
