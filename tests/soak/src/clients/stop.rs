//! The request to end in good order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// How long an actor waits before it looks for the request, or tries something again.
pub const GLANCE: Duration = Duration::from_millis(250);

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn on_sigterm() -> std::io::Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::clone(&REQUESTED)).map(drop)
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
