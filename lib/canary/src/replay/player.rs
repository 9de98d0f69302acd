//! Makes a trace's commits at their times, each flow on a thread of its own as its writer was.

use std::sync::OnceLock;
use std::thread::{Builder, scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use grainline::{Domain, FlowId, GrainLoan, GrainWriter, Interrupt, SampleWriter, Writer, time};

use super::footprint::ring_bytes;
use super::pattern::pieces;
use super::run_plan::{PlannedFlow, RunPlan};

/// Time for the threads to wake and for the first payloads to be filled.
const START_DELAY: Duration = Duration::from_millis(100);
/// Filling starts this many nanoseconds a byte before a commit is due, as if at 0.5 GB/s.
const FILL_PACE: u64 = 2;

/// When the commits were made, on the sender's TAI clock.
pub(super) struct CommitTimes {
    /// The trace's time 0.
    pub start: u64,
    /// For each flow, one for each commit.
    pub flows: Vec<Vec<u64>>,
}

/// Holds a run's flows; they go when it is dropped.
pub(super) struct Player<'a> {
    domain: &'a Domain,
    flows: Vec<(PlannedFlow<'a>, Option<Writer>)>,
}

impl<'a> Player<'a> {
    /// Creates the flows that are there from the start.
    pub fn new(domain: &'a Domain, run_plan: RunPlan<'a>) -> Result<Self> {
        let flows = run_plan.flows().map(|flow| {
            let writer = (flow.traced.appears == 0).then(|| create(domain, &flow));
            Ok((flow, writer.transpose()?))
        });
        Ok(Self {
            domain,
            flows: flows.collect::<Result<_>>()?,
        })
    }

    pub fn present(&self) -> Vec<FlowId> {
        let writers = self.flows.iter().filter_map(|(_, writer)| writer.as_ref());
        writers.map(Writer::id).collect()
    }

    pub fn play(&mut self, interrupt: &Interrupt) -> Result<CommitTimes> {
        let timer = Timer {
            start: OnceLock::new(),
            stops: [interrupt.clone(), Interrupt::new()],
        };
        let (domain, timer) = (self.domain, &timer);
        let mut start = 0;
        let outcomes: Vec<Result<_>> = scope(|scope| {
            let threads = self.flows.iter_mut().map(|(flow, writer)| {
                let play = move || timer.stop_on_error(play(domain, flow, writer, timer));
                let thread = Builder::new().name("canary-play".into());
                let thread = thread.spawn_scoped(scope, play);
                timer.stop_on_error(thread.context("cannot start a thread for a flow"))
            });
            let threads: Vec<_> = threads.collect();
            start = time::now() + START_DELAY.as_nanos() as u64;
            timer.start.get_or_init(|| Instant::now() + START_DELAY);
            let joined = threads.into_iter();
            joined
                .map(|thread| thread?.join().expect("a player panicked"))
                .collect()
        });
        let (flows, mut errors): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        // One flow's failure interrupts the others.
        errors.sort_by_key(|error| error.as_ref().is_err_and(super::settings::is_interruption));
        let flows = errors.into_iter().chain(flows).collect::<Result<_>>()?;
        Ok(CommitTimes { start, flows })
    }
}

struct Timer {
    /// Set once every flow has its thread.
    start: OnceLock<Instant>,
    /// The user's, and the one that a failure raises.
    stops: [Interrupt; 2],
}

impl Timer {
    /// Sleeps until `early` nanoseconds before the trace's time `at`.
    fn wait(&self, at: u64, early: u64) -> Result<()> {
        let due = *self.start.wait() + Duration::from_micros(at);
        loop {
            if self.stops.iter().any(Interrupt::is_raised) {
                return Err(grainline::Error::Interrupted.into());
            }
            let left = due.saturating_duration_since(Instant::now());
            match left.saturating_sub(Duration::from_nanos(early)) {
                Duration::ZERO => return Ok(()),
                left => std::thread::sleep(left.min(Duration::from_millis(100))),
            }
        }
    }

    /// Sleeps until it is time to fill `bytes` for a commit `at`. A sleep costs more than filling
    /// a few, so those are filled when they are due.
    fn wait_to_fill(&self, at: u64, bytes: usize) -> Result<()> {
        match bytes {
            ..50_000 => self.wait(at, 0),
            _ => self.wait(at, bytes as u64 * FILL_PACE),
        }
    }

    fn stop_on_error<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| self.stops[1].raise())
    }
}

fn create(domain: &Domain, flow: &PlannedFlow) -> Result<Writer> {
    let create = || {
        let writer = domain.writer(&flow.definition()?, &flow.options())?;
        if let Writer::Grains(writer) = &writer {
            let (has, traced) = (writer.layout().total_slices, flow.traced.slices);
            ensure!(has == traced, "it has {has} slices, not {traced}");
        }
        Ok(writer)
    };
    create().with_context(|| format!("cannot play flow {}", flow.traced.definition.id()))
}

fn play(
    domain: &Domain,
    flow: &PlannedFlow,
    held: &mut Option<Writer>,
    timer: &Timer,
) -> Result<Vec<u64>> {
    let traced = flow.traced;
    let writer = match held {
        Some(writer) => writer,
        None => {
            timer.wait(traced.appears, ring_bytes(traced, traced.depth.into()))?;
            held.insert(create(domain, flow)?)
        }
    };
    let commit_times = match writer {
        Writer::Grains(writer) => play_grains(writer, flow, timer)?,
        Writer::Samples(writer) => play_samples(writer, flow, timer)?,
    };
    if let Some(leaves) = traced.leaves {
        timer.wait(leaves, 0)?;
        *held = None;
    }
    Ok(commit_times)
}

fn play_grains(writer: &GrainWriter, flow: &PlannedFlow, timer: &Timer) -> Result<Vec<u64>> {
    let mut commit_times = Vec::with_capacity(flow.traced.commits.len());
    let mut unfinished: Option<GrainLoan> = None;
    for (number, commit) in flow.traced.commits.iter().enumerate() {
        let (index, bytes) = (flow.index(commit), || {
            flow.new_bytes(writer.layout(), number)
        });
        timer.wait_to_fill(commit.at, bytes().map(|range| range.len()).sum())?;
        let mut loan = match unfinished.take().filter(|loan| loan.index() == index) {
            Some(loan) => loan,
            None => writer.open(index)?,
        };
        for piece in bytes().flat_map(pieces) {
            loan.write_at(piece.start, flow.pattern.part(index).bytes(piece))?;
        }
        if let Some(length) = commit.amount.filter(|_| flow.traced.is_opaque()) {
            loan.set_len(length as usize)?;
        }
        timer.wait(commit.at, 0)?;
        commit_times.push(time::now());
        match commit.amount {
            None => loan.commit_invalid()?,
            Some(_) if flow.traced.completes(commit) => loan.commit()?,
            Some(slices) => unfinished.insert(loan).commit_slices(slices as u16)?,
        }
    }
    Ok(commit_times)
}

fn play_samples(writer: &SampleWriter, flow: &PlannedFlow, timer: &Timer) -> Result<Vec<u64>> {
    let mut commit_times = Vec::with_capacity(flow.traced.commits.len());
    let mut bytes = Vec::new();
    for commit in &flow.traced.commits {
        let (end, count) = (flow.index(commit), commit.amount.unwrap_or(0));
        timer.wait_to_fill(
            commit.at,
            count as usize * flow.traced.unit_bytes() as usize,
        )?;
        flow.pattern
            .samples(&mut bytes, writer.layout(), end, count);
        let mut loan = writer.open(end, count as usize)?;
        loan.write_planar_bytes(&bytes)?;
        timer.wait(commit.at, 0)?;
        commit_times.push(time::now());
        loan.commit()?;
    }
    Ok(commit_times)
}
