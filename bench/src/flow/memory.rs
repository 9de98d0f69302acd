//! The own memory of a UHD writer and of its reader, each a process, as they keep working.
//!
//! Each round adds the calls of a long run to half a second of real video: 100,000 grains, which
//! is half an hour at 50 Hz, and 50 flows that come and go.

use std::path::PathBuf;

use crate::harness::usage::own_memory_of;
use crate::harness::{Better, Measurement, Options, Parent, Report, Samples, Target, Worker};
use anyhow::{Context, Result, ensure};
use grainline::{Definition, Domain, Error, Event, FlowId, WriterOptions, time};
use serde::{Deserialize, Serialize};

use crate::flow::fixture::{Fixture, RATE};
use crate::flow::paced_writer::PATIENCE;

pub(crate) const WRITER: &str = "memory-writer";
pub(crate) const READER: &str = "memory-reader";

/// Allows for a page here and there that is first touched late.
const FLAT_KB: f64 = 256.0;

#[derive(Serialize, Deserialize)]
struct Work {
    frames: u64,
    calls: u64,
    cycles: u64,
}

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let work = options.pick(
        Work {
            frames: 25,
            calls: 100_000,
            cycles: 50,
        },
        Work {
            frames: 2,
            calls: 100,
            cycles: 2,
        },
    );
    let fixture = Fixture::new()?;
    // Shows a lack of space here, as a skip, instead of in a worker.
    drop(fixture.video(3840, 2160)?);
    let flow = FlowId::random();
    let mut workers = Vec::new();
    for role in [WRITER, READER] {
        let mut worker = Worker::spawn(role)?;
        worker.send(&(fixture.domain.path(), flow))?;
        worker.receive::<()>()?;
        workers.push((worker, Samples::new()));
    }
    for round in 0..=options.rounds_or(10) {
        for (worker, _) in &mut workers {
            worker.send(&work)?;
        }
        for (worker, megabytes) in &mut workers {
            worker.receive::<()>()?;
            if round > 0 {
                megabytes.push(own_memory_of(worker.id())? as f64 / 1e6);
            }
        }
    }

    let (mut most, mut growth) = (0.0, 0.0);
    for ((worker, megabytes), name) in workers.into_iter().rev().zip(["reader", "writer"]) {
        worker.finish()?;
        report.add(Measurement::new(
            format!("own memory, UHD {name}"),
            "MB",
            Better::Lower,
            &megabytes,
        ));
        most = megabytes.max().max(most);
        growth = (megabytes.max() - megabytes.values()[0]).max(growth);
    }
    report.target(Target::at_most(
        "own memory beyond the rings, MB",
        most,
        20.0,
    ));
    report.target(Target::at_most(
        "growth of own memory, kB",
        growth * 1e3,
        FLAT_KB,
    ));
    Ok(())
}

pub(crate) fn write(parent: &mut Parent) -> Result<()> {
    let (path, flow): (PathBuf, FlowId) = parent.receive()?;
    let (domain, options) = (Domain::open(path)?, WriterOptions::new());
    let video = domain.grain_writer(
        &Definition::video(3840, 2160, RATE).id(flow).build()?,
        &options,
    )?;
    let data = domain.grain_writer(&Definition::ancillary(RATE).build()?, &options)?;
    parent.send(&())?;
    let (mut video_index, mut data_index) = (0, 0);
    while let Some(work) = parent.receive_or_end::<Work>()? {
        let start = time::now();
        for frame in 0..work.frames {
            time::sleep_until(start + RATE.time_of(frame));
            video_index += 1;
            let mut loan = video.open(video_index)?;
            loan.fill(frame as u8)?;
            loan.commit()?;
        }
        for _ in 0..work.calls {
            data_index += 1;
            data.open(data_index)?.commit()?;
        }
        for _ in 0..work.cycles {
            domain.writer(&Definition::ancillary(RATE).build()?, &options)?;
        }
        parent.send(&())?;
    }
    Ok(())
}

pub(crate) fn read(parent: &mut Parent) -> Result<()> {
    let (path, flow): (PathBuf, FlowId) = parent.receive()?;
    let domain = Domain::open(path)?;
    let (mut follower, reader) = (domain.follow(flow), domain.grain_reader(flow)?);
    let mut band = vec![1; reader.layout().grain_size / 30];
    parent.send(&())?;
    let (mut reached, mut last) = (0, 0);
    while let Some(work) = parent.receive_or_end::<Work>()? {
        last += work.frames;
        while reached < last {
            if let Event::Grain(grain) = follower.next(PATIENCE)?.context("the writer stopped")? {
                reached = grain.index();
                for offset in (0..grain.len()).step_by(band.len()) {
                    let copied = grain.read_at(offset, &mut band);
                    ensure!(
                        matches!(copied, Ok(()) | Err(Error::Overwritten { .. })),
                        "{copied:?}"
                    );
                }
            }
        }
        for _ in 0..work.calls {
            reader.try_get(last)?;
        }
        for _ in 0..work.cycles {
            domain.reader(flow)?;
        }
        parent.send(&())?;
    }
    Ok(())
}
