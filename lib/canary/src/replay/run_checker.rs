//! Gives each flow of a run a checker as it appears.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grainline::{Domain, FlowChange, Interrupt, ReaderOptions, WaitPolicy};

use super::flow_checker::{Arrivals, FlowChecker};
use super::run_plan::RunPlan;

/// What has not arrived this long after the run is lost.
const DRAIN: Duration = Duration::from_secs(2);

pub(super) struct RunChecker<'a> {
    domain: &'a Domain,
    run_plan: RunPlan<'a>,
    options: ReaderOptions,
    stop: Interrupt,
    attached: AtomicUsize,
    finished: AtomicUsize,
}

impl<'a> RunChecker<'a> {
    pub fn new(domain: &'a Domain, run_plan: RunPlan<'a>, wait: WaitPolicy) -> Self {
        Self {
            domain,
            run_plan,
            options: ReaderOptions::new().wait(wait),
            stop: Interrupt::new(),
            attached: 0.into(),
            finished: 0.into(),
        }
    }

    /// How many flows have had a reader so far.
    pub fn attached(&self) -> usize {
        self.attached.load(Relaxed)
    }

    /// Checks the flows while `run` lasts. Gives its outcome, and what arrived of each flow.
    pub fn during<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Arrivals>)> {
        scope(|scope| {
            let watcher = Builder::new().name("canary-watch".into());
            let watcher = watcher.spawn_scoped(scope, || self.watch())?;
            let outcome = run();
            let (ended, flows) = (Instant::now(), self.run_plan.trace.flows.len());
            while outcome.is_ok() && self.finished.load(Relaxed) < flows && ended.elapsed() < DRAIN
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            self.stop.raise();
            let arrivals = watcher.join().expect("the watcher panicked")?;
            Ok((outcome?, arrivals))
        })
    }

    fn watch(&self) -> Result<Vec<Arrivals>> {
        let flows = self.run_plan.flows().enumerate();
        let mut awaited: HashMap<_, _> = flows.map(|entry| (entry.1.id, entry)).collect();
        let mut arrivals: Vec<_> = awaited.keys().map(|_| Arrivals::default()).collect();
        let mut watch = self.domain.watch().interrupt(self.stop.clone());
        scope(|scope| {
            let mut threads = Vec::new();
            while !awaited.is_empty() && !self.stop.is_raised() {
                let (number, flow) = match watch.next(Duration::from_secs(1)) {
                    Ok(Some(FlowChange::Added(id))) if let Some(entry) = awaited.remove(&id) => {
                        entry
                    }
                    Ok(_) | Err(grainline::Error::Interrupted) => continue,
                    Err(error) => return Err(error.into()),
                };
                let check = move || {
                    let attached = || _ = self.attached.fetch_add(1, Relaxed);
                    let checker = FlowChecker::new(flow);
                    let outcome = checker.run(self.domain, &self.options, &self.stop, attached);
                    self.finished.fetch_add(1, Relaxed);
                    outcome
                };
                let thread = Builder::new().name("canary-check".into());
                let thread = thread.spawn_scoped(scope, check);
                threads.push((number, thread.context("cannot start a thread for a flow")?));
            }
            for (number, thread) in threads {
                arrivals[number] = thread.join().expect("a checker panicked")?;
            }
            Ok(arrivals)
        })
    }
}
