//! Watches a domain and writes down its commits. It takes no lock and reads no media.

mod observer;
mod reconstruct;
mod recording;

use std::thread::{Builder, ScopedJoinHandle, scope};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use grainline::{Domain, FlowChange, FlowId, Interrupt};

use crate::mapping_limit;
use crate::trace::{MAX_DURATION, Trace};
use observer::Observer;
use recording::Recording;

/// Records `flows`, or all if there are none, until `length` has passed, `interrupt` is raised or
/// the trace is full. It calls `started` once it is watching.
pub fn record(
    domain: &Domain,
    flows: &[FlowId],
    length: Option<Duration>,
    interrupt: &Interrupt,
    started: impl FnOnce(),
) -> Result<Trace> {
    let length = length.unwrap_or(MAX_DURATION);
    ensure!(length <= MAX_DURATION, "a trace lasts at most 24 hours");
    let recorded_unix = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let mut watch = domain.watch().interrupt(interrupt.clone());
    let open = |change| match change {
        FlowChange::Added(id) if flows.is_empty() || flows.contains(&id) => {
            Observer::open(domain, id)
        }
        _ => None,
    };
    let (mut present, mut mapped) = (Vec::new(), 0);
    while let Some(change) = watch.next(Duration::ZERO)? {
        if let Some(observer) = open(change) {
            mapped += observer.mappings();
            mapping_limit::require(mapped)?;
            present.push(observer);
        }
    }
    let (recording, began) = (Recording::start(), Instant::now());
    present.iter_mut().for_each(Observer::skip_existing);

    let (duration, flows) = scope(|scope| {
        let mut threads: Vec<(ScopedJoinHandle<_>, u64)> = Vec::new();
        let mut observe = |observer: Observer| {
            let running = threads.iter().filter(|(thread, _)| !thread.is_finished());
            let (held, more) = (
                running.map(|(_, held)| held).sum::<u64>(),
                observer.mappings(),
            );
            // A thread that has ended keeps its stack until it is joined.
            mapping_limit::require(held + more + threads.len() as u64 * 2)?;
            let thread = Builder::new().name("canary-record".into());
            let thread = thread.spawn_scoped(scope, || observer.run(&recording));
            threads.push((thread.context("cannot start a thread for a flow")?, more));
            anyhow::Ok(())
        };
        let watched = present.into_iter().try_for_each(&mut observe).map(|()| {
            started();
            while began.elapsed() < length && !recording.is_over() && !interrupt.is_raised() {
                let wait = length.saturating_sub(began.elapsed());
                let outcome = match watch.next(wait.min(Duration::from_millis(100))) {
                    Ok(change) => change.and_then(open).map_or(Ok(()), &mut observe),
                    Err(grainline::Error::Interrupted) => Ok(()),
                    Err(error) => Err(error.into()),
                };
                if let Err(error) = outcome {
                    recording.end_early(&format!("{error:#}"));
                }
            }
        });
        let duration = recording.end().min(length.as_micros() as u64);
        let joined = threads.into_iter().map(|(thread, _)| thread.join());
        let flows = joined.flat_map(|flows| flows.expect("an observer panicked"));
        watched.map(|()| (duration, flows.collect::<Vec<_>>()))
    })?;

    let trace = Trace {
        recorded_unix,
        duration: u64::MAX,
        flows,
    };
    let trace = trace.shortened(duration);
    if trace.commits() == 0 {
        let (path, flows) = (domain.path(), trace.flows.len());
        bail!("nothing was committed in {path:?} ({flows} flows watched), so there is no trace");
    }
    trace
        .check()
        .context("the recording is not a valid trace")?;
    Ok(trace)
}
