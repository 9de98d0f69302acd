//! SIGINT, SIGTERM and SIGHUP end a command cleanly.

use std::time::Duration;

use anyhow::{Context, Result};
use grainline::Interrupt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::output;

/// Set by `demo` for its children, so that they end even if it is killed.
pub const END_WITH_PARENT: &str = "GRAINLINE_END_WITH_PARENT";

/// How long a command may take to finish, for instance when its output is blocked.
const GRACE: Duration = Duration::from_secs(10);

/// An interrupt that those signals raise. The command then returns normally.
pub fn interrupt() -> Result<Interrupt> {
    interrupt_within(GRACE)
}

/// As [`interrupt`], giving the command only `grace` to return.
pub fn interrupt_within(grace: Duration) -> Result<Interrupt> {
    let interrupt = Interrupt::new();
    let raised = interrupt.clone();
    on_signal(move |signal| {
        raised.raise();
        std::thread::sleep(grace);
        output::note("gave up waiting for a clean end");
        std::process::exit(128 + signal);
    })?;
    Ok(interrupt)
}

/// Calls `react` on another thread at the first of those signals.
pub fn on_signal(react: impl FnOnce(i32) + Send + 'static) -> Result<()> {
    let hang_up = (!runs_under_nohup()).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))
        .context("cannot handle signals")?;
    if std::env::var_os(END_WITH_PARENT).is_some() {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
    }
    let thread = std::thread::Builder::new().name("signals".to_owned());
    // A thread allocates as it starts, which must be over before a benchmark counts allocations.
    let (started, has_started) = flume::bounded(1);
    thread.spawn(move || {
        let _ = started.send(());
        signals.forever().next().map(react)
    })?;
    Ok(has_started.recv()?)
}

fn runs_under_nohup() -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status
        .ok()
        .is_none_or(|status| status.sigign & 1 << (SIGHUP - 1) != 0)
}
