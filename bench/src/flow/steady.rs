//! The steady state allocates nothing, and reads make no system call beyond their bookkeeping.

use std::time::{Duration, Instant};

use crate::harness::{
    Better, Measurement, Options, Report, Samples, Target, allocations, syscalls,
};
use anyhow::{Context, Result, bail, ensure};
use grainline::{Error, Event, GrainReader, SyncGroup, WaitPolicy, time};

use crate::flow::fixture::{BATCH, CHANNELS, Fixture, RATE};
use crate::flow::paced_writer::{PATIENCE, PacedWriter, next_commit};

/// A reader may record that it reads ten times a second.
const NOTES_A_SECOND: f64 = 10.0;
/// Misses may look for a deletion once a millisecond.
const LOOKS_A_SECOND: f64 = 1000.0;

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let paced_writer = PacedWriter::start()?;
    count_allocations(options, report, &paced_writer)?;
    time_paced_reads(options, report, &paced_writer.reader()?)?;
    match syscalls::count(|| ()) {
        Ok(_) => count_system_calls(options, report, &paced_writer)?,
        Err(error) => report.skip("system calls", error),
    }
    Ok(())
}

fn count_allocations(
    options: &Options,
    report: &mut Report,
    paced_writer: &PacedWriter,
) -> Result<()> {
    let fixture = Fixture::new()?;
    let (writer, reader) = fixture.video(96, 54)?;
    let (audio_writer, audio_reader) = fixture.audio()?;
    let mut follower = fixture.domain.follow(writer.id());
    let mut group = SyncGroup::new();
    group.add(reader.clone());
    group.add(audio_reader.clone());
    let mut picture = vec![0x55; writer.layout().grain_size];
    let mut samples = vec![0.25f32; BATCH * CHANNELS];
    let mut index = RATE.current_index();

    // One frame's worth of everything that a program does in its loop.
    let mut frame = || {
        index += 1;
        let mut loan = writer.open(index)?;
        loan.write_at(0, &picture)?;
        loan.commit_slices(27)?;
        reader.try_get_slices(index, 27)?.verify()?;
        loan.commit()?;
        reader.try_get(index)?.copy_to(&mut picture)?;
        ensure!(reader.try_get(index + 1).is_err(), "a miss succeeded");
        let end = audio_writer.info().rate.index_at(RATE.time_of(index));
        for end in [end - BATCH as u64, end] {
            audio_writer.write_interleaved(end, &samples)?;
            audio_reader
                .try_get(end, BATCH)?
                .copy_interleaved(&mut samples)?;
        }
        group.wait(RATE.time_of(index), PATIENCE)?;
        while !matches!(
            follower.next(PATIENCE)?.context("no grain came")?,
            Event::Grain(_)
        ) {}
        Ok(())
    };
    // Start-up ends once the thread that records reads has run, since a new thread allocates.
    let (created, start) = (writer.runtime().last_read, Instant::now());
    frame()?;
    while writer.runtime().last_read == created && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    let frames = options.pick(20_000, 200);
    let (result, hot) = allocations::in_process(|| (0..frames).try_for_each(|_| frame()));
    result?;

    let paced_reader = paced_writer.reader()?;
    let commits = options.pick(25, 2);
    let (result, paced) = allocations::in_process(|| {
        for policy in [WaitPolicy::Sleep, WaitPolicy::Paced] {
            paced_reader.set_wait_policy(policy);
            for _ in 0..commits {
                next_commit(&paced_reader)?;
                frame()?;
            }
        }
        anyhow::Ok(())
    });
    result?;

    for (name, count, frames) in [("hot", hot, frames), ("50 Hz", paced, 2 * commits)] {
        report.add(
            Measurement::single(
                format!("allocations, {name}"),
                "",
                Better::Lower,
                count as f64,
            )
            .with(
                "note",
                format!("in {frames} frames of video and audio, written and read"),
            ),
        );
    }
    report.target(Target::at_most(
        "allocations in steady reads and writes",
        (hot + paced) as f64,
        0.0,
    ));
    Ok(())
}

/// Sleeps to the middle of the next period and times a read of the head, with cold caches.
fn paced_read(reader: &GrainReader) -> Result<Duration> {
    let period = RATE.time_of(1);
    time::sleep_until((time::now() / period + 1) * period + period / 2);
    // The clock's own code and data have gone cold too.
    std::hint::black_box(Instant::now());
    let start = Instant::now();
    let head = reader.head().context("the paced writer has not started")?;
    match reader.try_get(head).and_then(|grain| grain.verify()) {
        // Only being descheduled for a whole ring gives these, and the time then shows it.
        Ok(()) | Err(Error::TooLate { .. } | Error::Overwritten { .. }) => Ok(start.elapsed()),
        Err(error) => bail!(error),
    }
}

fn time_paced_reads(options: &Options, report: &mut Report, reader: &GrainReader) -> Result<()> {
    let (mut medians, mut all) = (Samples::new(), Samples::new());
    for _ in 0..options.rounds_or(5) {
        let reads = (0..options.pick(20, 2)).map(|_| Ok(paced_read(reader)?.as_nanos() as f64));
        let round: Samples = reads.collect::<Result<_>>()?;
        medians.push(round.median());
        all.extend(round.values().iter().copied());
    }
    let (mean, tail) = (all.mean(), all.percentile(99.0));
    report.add(
        Measurement::new("read and verify, 50 Hz", "ns", Better::Lower, &medians)
            .with("mean_ns", mean)
            .with("p99_ns", tail)
            .with("note", format!("mean {mean:.0} ns, p99 {tail:.0} ns")),
    );
    Ok(())
}

fn count_system_calls(
    options: &Options,
    report: &mut Report,
    paced_writer: &PacedWriter,
) -> Result<()> {
    let span = Duration::from_millis(options.pick(1000, 60));
    let fixture = Fixture::new()?;
    let (writer, reader) = fixture.video(1920, 1080)?;
    let paced_reader = paced_writer.reader()?;
    let head = RATE.current_index();
    writer.open(head)?.commit()?;

    let mut excess = 0;
    let mut measure =
        |name: &str, allowed_a_second: f64, call: &(dyn Fn() -> Result<()> + Sync)| {
            let start = Instant::now();
            let (calls, counts) = syscalls::count(|| {
                let mut calls = 0u64;
                while start.elapsed() < span || calls == 0 {
                    call()?;
                    calls += 1;
                }
                anyhow::Ok(calls)
            })?;
            let calls = calls?;
            // The pacing is this benchmark's own: one sleep before each read.
            let own = counts.of(libc::SYS_clock_nanosleep).min(calls);
            let made = counts.total() - own;
            let allowed = 1 + (start.elapsed().as_secs_f64() * allowed_a_second).ceil() as u64;
            excess += made.saturating_sub(allowed);
            report.add(
                Measurement::single(
                    format!("system calls, {name}"),
                    "",
                    Better::Lower,
                    made as f64,
                )
                .with("calls", calls)
                .with("allowed", allowed)
                .with("seen", counts.to_string())
                .with(
                    "note",
                    format!("in {calls} calls; bookkeeping may make {allowed}"),
                ),
            );
            anyhow::Ok(())
        };
    measure("hot reads", NOTES_A_SECOND, &|| {
        Ok(reader.try_get(head)?.verify()?)
    })?;
    measure("reads at 50 Hz", NOTES_A_SECOND, &|| {
        paced_read(&paced_reader).map(drop)
    })?;
    measure("hot misses", LOOKS_A_SECOND, &|| {
        ensure!(reader.try_get(head + 1).is_err(), "a miss succeeded");
        Ok(())
    })?;
    report.target(Target::at_most(
        "system calls in reads beyond bookkeeping",
        excess as f64,
        0.0,
    ));

    // A commit must wake its readers, so this also shows that the counter sees calls.
    const COMMITS: u64 = 100;
    let (result, counts) =
        syscalls::count(|| (1..=COMMITS).try_for_each(|n| writer.open(head + n)?.commit()))?;
    result?;
    ensure!(counts.total() > 0, "the system call counter saw nothing");
    let each = counts.total() as f64 / COMMITS as f64;
    report.add(
        Measurement::single("system calls in a commit", "", Better::Lower, each)
            .with("note", counts.to_string()),
    );
    Ok(())
}
