//! What Grainline's programs share: arguments, logging, printing, signals and exit status. This crate's Rust
//! API is internal. It takes over a whole process, so no library may start any of it.

pub mod arguments;
pub mod log;
pub mod output;
pub mod shutdown;

use std::process::ExitCode;

pub use tracing::level_filters::LevelFilter;

/// Runs a program's `work`, logging at `usual_level` unless `MXL_LOG_LEVEL` sets another. An error
/// is printed and gives status 1. A flow whose files are cut short is an error too, not a crash.
pub fn run(usual_level: LevelFilter, work: impl FnOnce() -> anyhow::Result<ExitCode>) -> ExitCode {
    log::start(usual_level);
    grainline::os::guard_against_truncation();
    let status = work().unwrap_or_else(|error| {
        // Whoever reads our output has seen enough, as with `grainline ls | head -1`.
        if output::is_broken_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    });
    log::flush();
    status
}
