//! Log lines go to stderr, at the level that `MXL_LOG_LEVEL` names.

use std::sync::Once;

use tracing::level_filters::LevelFilter;

/// The subscriber is global to this library alone: a Rust host has its own copy of `tracing`.
pub fn start() {
    static START: Once = Once::new();
    START.call_once(|| {
        let level = grainline::os::log_level().unwrap_or(None);
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(level.unwrap_or(LevelFilter::INFO))
            .with_writer(std::io::stderr);
        // Reporting that stderr is closed, on stderr, would panic.
        let _ = subscriber.log_internal_errors(false).try_init();
    });
}
