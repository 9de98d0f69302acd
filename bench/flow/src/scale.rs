//! Ten times the usual load: 2,000 flows, 64 readers of one flow, and 8K.

use std::time::Instant;

use anyhow::Result;
use grainline::{Definition, GrainReader, WriterOptions};
use grainline_bench::usage::own_memory;
use grainline_bench::{Better, Measurement, Options, Report, Samples, Target};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::fixture::{Fixture, RATE};
use crate::metronome::{Metronome, next_commit};

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    many_readers(options, report)?;
    many_flows(options, report)?;
    large_grains(options, report)
}

fn many_flows(options: &Options, report: &mut Report) -> Result<()> {
    // Each writer holds a descriptor for its lock.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;

    let mut totals = Vec::new();
    for flows in options.pick([200, 2000], [2, 20]) {
        let fixture = Fixture::new()?;
        let each = |start: Instant| start.elapsed().as_secs_f64() * 1e6 / f64::from(flows);
        let start = Instant::now();
        let mut pairs = Vec::new();
        for _ in 0..flows {
            let definition = Definition::ancillary(RATE).build()?;
            let writer = fixture
                .domain
                .grain_writer(&definition, &WriterOptions::new())?;
            pairs.push((fixture.domain.grain_reader(writer.id())?, writer));
        }
        let (create, start) = (each(start), Instant::now());
        for id in fixture.domain.flows()? {
            fixture.domain.status(id)?;
        }
        let (list, start) = (each(start), Instant::now());
        let megabytes = own_memory()? as f64 / 1e6;
        drop(pairs);
        let release = each(start);
        for (name, unit, value) in [
            ("create and open", "µs", create),
            ("status", "µs", list),
            ("release", "µs", release),
        ] {
            report.add(Measurement::single(
                format!("{name}, each of {flows} flows"),
                unit,
                Better::Lower,
                value,
            ));
        }
        report.add(Measurement::single(
            format!("own memory with {flows} flows"),
            "MB",
            Better::Lower,
            megabytes,
        ));
        totals.push(create + list + release);
    }
    report.target(Target::at_most(
        "time a flow, ten times the flows",
        totals[1] / totals[0],
        2.0,
    ));
    Ok(())
}

fn many_readers(options: &Options, report: &mut Report) -> Result<()> {
    let (readers, commits) = options.pick((64, 100), (4, 2));
    let metronome = Metronome::start()?;
    let opened = (0..readers).map(|_| metronome.reader());
    let opened = opened.collect::<Result<Vec<GrainReader>>>()?;
    let listen = |reader| {
        (0..commits)
            .map(|_| next_commit(reader))
            .collect::<Result<Vec<u64>>>()
    };
    let mut microseconds = Samples::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = opened
            .iter()
            .map(|reader| scope.spawn(move || listen(reader)))
            .collect();
        for thread in threads {
            let latencies = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            microseconds.extend(latencies.into_iter().map(|latency| latency as f64 / 1e3));
        }
        anyhow::Ok(())
    })?;
    let (name, tail) = (
        format!("commit to each of {readers} sleeping readers"),
        microseconds.percentile(99.0),
    );
    report.add(
        Measurement::single(name, "µs", Better::Lower, microseconds.median())
            .with("p99_us", tail)
            .with("note", format!("p99 {tail:.1} µs")),
    );
    Ok(())
}

fn large_grains(options: &Options, report: &mut Report) -> Result<()> {
    let fixture = Fixture::new()?;
    let definition = Definition::video(7680, 4320, RATE).build()?;
    let slots = options.pick(10, 2);
    let writer = fixture
        .domain
        .grain_writer(&definition, &WriterOptions::new().slots(slots))?;
    let mut milliseconds = Samples::new();
    for index in 1..=u64::from(slots) * 2 {
        let start = Instant::now();
        let mut loan = writer.open(index)?;
        loan.fill(0x55)?;
        loan.commit()?;
        milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
    }
    report.add(Measurement::new(
        "fill an 8K grain, first two laps",
        "ms",
        Better::Lower,
        &milliseconds,
    ));
    Ok(())
}
