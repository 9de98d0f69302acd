//! From just before a commit in one process until its reader in another has the first payload bytes.
//!
//! The two are bound to different cores. Every contender gets the same steps: wait until the
//! commit is due, open, fill, store the time in the payload, and commit.

use std::path::PathBuf;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use crate::harness::usage::{monotonic_ns, pin_to_core};
use crate::harness::{
    Better, Measurement, Options, Parent, Report, Scratch, Target, Worker, alternate_with,
};
use anyhow::Result;
use grainline::{Definition, FlowId};
use serde::{Deserialize, Serialize};

use super::bare;
use super::library::Library;
use crate::flow::commit_latency::{CommitLatency, Summary, summarize};
use crate::flow::fixture::RATE;

pub(crate) const ROLE: &str = "peer writer";

const FRAME_NS: u64 = 20_000_000;
/// Close enough together that nothing leaves the caches, and far enough apart that none queues.
const BURST_NS: u64 = 20_000;
const PATIENCE_NS: u64 = 30_000_000_000;
const POLL: u32 = 1;
const PACED: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
enum Contender {
    Mxl {
        library: PathBuf,
        policy: Option<u32>,
    },
    Bare,
}

impl Contender {
    fn mxl(library: &Library, policy: Option<u32>) -> Self {
        Self::Mxl {
            library: library.path.clone(),
            policy,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Job {
    contender: Contender,
    directory: PathBuf,
    flow: FlowId,
    first: u64,
    commits: u64,
    interval_ns: u64,
}

pub(super) fn wake(
    [ours, peer]: &[Library; 2],
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let contenders = [
        ("sleeping, peer", Contender::mxl(peer, None)),
        ("sleeping, Grainline", Contender::mxl(ours, None)),
        ("paced, Grainline", Contender::mxl(ours, Some(PACED))),
    ];
    let outcomes = race(&contenders, FRAME_NS, options, report)?;
    let (peer, sleeping, paced) = (&outcomes[0], &outcomes[1], &outcomes[2]);
    report.add(Measurement::new(
        "paced reader's CPU",
        "% core",
        Better::Lower,
        &paced.cpu,
    ));
    report.target(Target::at_least(
        "sleeping wake-up, peer / Grainline",
        peer.latency.ratio_to(&sleeping.latency),
        1.0,
    ));
    report.target(Target::at_least(
        "paced latency, peer / Grainline",
        peer.latency.ratio_to(&paced.latency),
        10.0,
    ));
    report.target(Target::at_most(
        "paced reader's CPU, % of a core",
        paced.cpu.median(),
        5.0,
    ));
    Ok(())
}

pub(super) fn poll(ours: &Library, options: &Options, report: &mut Report) -> Result<()> {
    for (pace, interval_ns) in [("at 50 Hz", FRAME_NS), ("at 50 kHz", BURST_NS)] {
        let names = ["Grainline", "bare floor"].map(|name| format!("polling {pace}, {name}"));
        let contenders = [
            (names[0].as_str(), Contender::mxl(ours, Some(POLL))),
            (names[1].as_str(), Contender::Bare),
        ];
        race(&contenders, interval_ns, options, report)?;
    }
    Ok(())
}

fn race(
    contenders: &[(&str, Contender)],
    interval_ns: u64,
    options: &Options,
    report: &mut Report,
) -> Result<Vec<Summary>> {
    let commits = if interval_ns == FRAME_NS {
        options.pick(25, 2)
    } else {
        options.pick(1000, 8)
    };
    // The reference logs to stdout, which is the worker's way to answer.
    let mut worker = Worker::spawn_with(ROLE, |command| {
        command.env("MXL_LOG_LEVEL", "off");
    })?;
    let run_all = || {
        pin_to_core(0)?;
        alternate_with(options.rounds_or(8), contenders.len(), |which| {
            let scratch = Scratch::new()?;
            let (contender, directory) = (contenders[which].1.clone(), scratch.path().into());
            let (flow, first) = (FlowId::random(), RATE.current_index());
            read(
                &mut worker,
                &Job {
                    contender,
                    directory,
                    flow,
                    first,
                    commits,
                    interval_ns,
                },
            )
        })
    };
    // On a thread of its own, so that the binding to a core ends with it.
    let results = std::thread::scope(|scope| scope.spawn(run_all).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    worker.finish()?;

    let named = contenders.iter().zip(results);
    Ok(named
        .map(|((name, _), rounds)| summarize(report, name, &rounds))
        .collect())
}

fn read(worker: &mut Worker, job: &Job) -> Result<CommitLatency> {
    worker.send(job)?;
    worker.receive::<()>()?;
    match &job.contender {
        Contender::Mxl { library, policy } => {
            let library = Library::load(library)?;
            let mut reader = library.reader(&job.directory, job.flow)?;
            policy.map_or(Ok(()), |policy| reader.set_wait_policy(policy))?;
            time_arrivals(worker, job, |index| {
                Ok(reader.first_word(index, PATIENCE_NS)?.map(age))
            })
        }
        Contender::Bare => {
            let mut ring = bare::Ring::open(&job.directory)?;
            time_arrivals(worker, job, |index| Ok(ring.first_word(index)?.map(age)))
        }
    }
}

/// `age_of` gives `None` for a commit that a busy machine made the reader miss.
fn time_arrivals(
    worker: &mut Worker,
    job: &Job,
    mut age_of: impl FnMut(u64) -> Result<Option<u64>>,
) -> Result<CommitLatency> {
    worker.send(&())?;
    // The first commit only sets the rhythm.
    age_of(job.first)?;
    let arrivals = CommitLatency::time(job.commits, |commit| age_of(job.first + commit))?;
    worker.send(&())?;
    worker.receive::<()>()?;
    Ok(arrivals)
}

#[inline]
fn stamp(payload: &mut [u8]) {
    // Filling the payload brings it into the caches, which is no part of the commit.
    payload[..8].fill(0);
    std::hint::black_box(&mut *payload);
    fence(Ordering::SeqCst);
    payload[..8].copy_from_slice(&monotonic_ns().to_ne_bytes());
}

#[inline]
fn age(stamp: u64) -> u64 {
    monotonic_ns().saturating_sub(stamp)
}

/// The writing process.
pub(crate) fn work(parent: &mut Parent) -> Result<()> {
    pin_to_core(1)?;
    while let Some(job) = parent.receive_or_end::<Job>()? {
        match &job.contender {
            Contender::Mxl { library, .. } => {
                let (library, definition) = (
                    Library::load(library)?,
                    Definition::video(1280, 720, RATE).id(job.flow).build()?,
                );
                let mut writer = library.writer(&job.directory, &definition)?;
                commit_in_rhythm(parent, &job, |index| writer.write(index, stamp))?;
            }
            Contender::Bare => {
                let mut ring = bare::Ring::open(&job.directory)?;
                commit_in_rhythm(parent, &job, |index| ring.write(index, stamp))?;
            }
        }
        parent.send(&())?;
    }
    Ok(())
}

fn commit_in_rhythm(
    parent: &mut Parent,
    job: &Job,
    mut commit: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    parent.send(&())?;
    parent.receive::<()>()?;
    let mut due = monotonic_ns() + FRAME_NS;
    for index in job.first..=job.first + job.commits {
        if job.interval_ns == FRAME_NS {
            std::thread::sleep(Duration::from_nanos(due.saturating_sub(monotonic_ns())));
        }
        while monotonic_ns() < due {}
        commit(index)?;
        due += job.interval_ns;
    }
    // The flow must last until the reader has finished.
    parent.receive()
}
