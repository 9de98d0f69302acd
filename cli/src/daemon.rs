//! Readies a long run, and waits for its end.

use std::time::Duration;

use anyhow::Result;
use grainline::Interrupt;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::{output, shutdown};

/// Readies the process for a long run with many flows; the interrupt says when to end.
pub fn prepare() -> Result<Interrupt> {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        // If this is refused, the limit that stays shows in the error of whatever runs into it.
        let _ = setrlimit(resource, limit);
    }
    shutdown::interrupt()
}

/// Says where the API is, then waits for a signal or for the work to give up.
pub fn wait(url: Option<&str>, interrupt: &Interrupt, is_finished: impl Fn() -> bool) {
    if let Some(url) = url {
        // The media matters more than whether anybody reads this line.
        let _ = output::line(format_args!("listening on {url}"));
    }
    while !is_finished() && interrupt.sleep(Duration::from_millis(250)).is_ok() {}
}
