//! From just before the commit of a 1080p frame in one process until its reader in another has read
//! every byte, at 50 Hz.
//!
//! The two are bound to different cores. Every contender gets the same steps: wait until the frame
//! is due, open, fill, store the time in the payload, and commit.

use std::path::PathBuf;

use crate::harness::usage::pin_to_core;
use crate::harness::{Options, Parent, Report, Scratch, Target, Worker, alternate_with};
use anyhow::Result;
use grainline::{Definition, FlowId, time};
use serde::{Deserialize, Serialize};

use super::library::Library;
use crate::flow::commit_latency::{CommitLatency, fill_frame, summarize};
use crate::flow::fixture::{RATE, SLOTS};

pub(crate) const ROLE: &str = "peer writer";

const TIMEOUT_NS: u64 = 30_000_000_000;
const POLL: u32 = 1;
const PACED: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Job {
    library: PathBuf,
    directory: PathBuf,
    flow: FlowId,
    first: u64,
    /// Frames that are not timed. Stock MXL takes its page faults in the ring's first lap.
    warm_up: u64,
    commits: u64,
}

pub(super) fn wake(
    [ours, peer]: &[Library; 2],
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let contenders = [
        ("default, peer", &peer.path, None),
        ("default, Grainline", &ours.path, None),
        ("opt-in paced wait, Grainline", &ours.path, Some(PACED)),
        ("opt-in polling, Grainline", &ours.path, Some(POLL)),
    ];
    let (warm_up, commits) = options.pick((SLOTS, 25), (1, 2));
    // The reference logs to stdout, which is the worker's way to answer.
    let mut worker = Worker::spawn_with(ROLE, |command| {
        command.env("MXL_LOG_LEVEL", "off");
    })?;
    let run_all = || {
        pin_to_core(0)?;
        alternate_with(options.rounds_or(8), contenders.len(), |which| {
            let (scratch, (_, library, policy)) = (Scratch::new()?, contenders[which]);
            let job = Job {
                library: library.clone(),
                directory: scratch.path().into(),
                flow: FlowId::random(),
                first: RATE.current_index(),
                warm_up,
                commits,
            };
            read(&mut worker, &job, policy)
        })
    };
    // On a thread of its own, so that the binding to a core ends with it.
    let rounds = std::thread::scope(|scope| scope.spawn(run_all).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    worker.finish()?;

    let [peer, default, paced, _] =
        [0, 1, 2, 3].map(|which| summarize(report, contenders[which].0, &rounds[which]));
    report.target(Target::at_least(
        "commit to frame read, peer / Grainline",
        peer.read.ratio_to(&default.read),
        1.0,
    ));
    report.target(Target::at_least(
        "wake-up alone, peer / opt-in paced wait",
        peer.woken.ratio_to(&paced.woken),
        10.0,
    ));
    report.target(Target::at_most(
        "paced wait (opt-in), % of a core",
        paced.waiting_cpu.median(),
        5.0,
    ));
    Ok(())
}

fn read(worker: &mut Worker, job: &Job, policy: Option<u32>) -> Result<CommitLatency> {
    worker.send(job)?;
    worker.receive::<()>()?;
    let library = Library::load(&job.library)?;
    let mut reader = library.reader(&job.directory, job.flow)?;
    policy.map_or(Ok(()), |policy| reader.set_wait_policy(policy))?;
    worker.send(&())?;
    let mut read = |commit| reader.read_frame(job.first + commit, TIMEOUT_NS);
    (1..=job.warm_up).try_for_each(|commit| read(commit).map(drop))?;
    let latency = CommitLatency::time(job.commits, |commit| read(job.warm_up + commit))?;
    worker.send(&())?;
    worker.receive::<()>()?;
    Ok(latency)
}

/// The writing process.
pub(crate) fn work(parent: &mut Parent) -> Result<()> {
    pin_to_core(1)?;
    while let Some(job) = parent.receive_or_end::<Job>()? {
        let library = Library::load(&job.library)?;
        let definition = Definition::video(1920, 1080, RATE).id(job.flow).build()?;
        let mut writer = library.writer(&job.directory, &definition)?;
        parent.send(&())?;
        parent.receive::<()>()?;
        let start = time::now();
        for commit in 1..=job.warm_up + job.commits {
            time::sleep_until(start + RATE.time_of(commit));
            let index = job.first + commit;
            writer.write(index, |payload| fill_frame(payload, index))?;
        }
        // The flow must last until the reader has finished.
        parent.receive::<()>()?;
        drop(writer);
        parent.send(&())?;
    }
    Ok(())
}
