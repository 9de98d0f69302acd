//! A writer in another process that commits a 1080p grain every 20 ms.

use std::path::PathBuf;
use std::time::Duration;

use crate::harness::usage::monotonic_ns;
use crate::harness::{Parent, Worker};
use anyhow::{Context, Result};
use grainline::{Definition, Domain, FlowId, Grain, GrainReader, WriterOptions, time};

use crate::flow::fixture::{Fixture, RATE};

pub(crate) const ROLE: &str = "paced-writer";

/// Long enough for a loaded machine, and still an end if the writer has died.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct PacedWriter {
    pub flow: FlowId,
    _worker: Worker,
    pub fixture: Fixture,
}

impl PacedWriter {
    /// Returns once the first grain is committed.
    pub fn start() -> Result<Self> {
        let fixture = Fixture::new()?;
        let mut worker = Worker::spawn(ROLE)?;
        worker.send(&fixture.domain.path())?;
        Ok(Self {
            flow: worker.receive()?,
            _worker: worker,
            fixture,
        })
    }

    pub fn reader(&self) -> Result<GrainReader> {
        Ok(self.fixture.domain.grain_reader(self.flow)?)
    }
}

/// Waits for the next commit, and gives the nanoseconds from just before it until now.
pub(crate) fn next_commit(reader: &GrainReader) -> Result<u64> {
    loop {
        let next = reader.head().context("the paced writer has not started")? + 1;
        let grain = reader.get(next, PATIENCE);
        let arrival = monotonic_ns();
        match grain.and_then(|grain| stamp(&grain)) {
            // This process was kept off the CPU for a whole ring, so there is nothing to time.
            Err(grainline::Error::TooLate { .. } | grainline::Error::Overwritten { .. }) => {}
            committed => return Ok(arrival.saturating_sub(committed?)),
        }
    }
}

fn stamp(grain: &Grain) -> grainline::Result<u64> {
    let mut bytes = [0; 8];
    grain.read_at(0, &mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

/// The worker, which runs until it is killed.
pub(crate) fn work(parent: &mut Parent) -> Result<()> {
    let domain = Domain::open(parent.receive::<PathBuf>()?)?;
    let definition = Definition::video(1920, 1080, RATE).build()?;
    let writer = domain.grain_writer(&definition, &WriterOptions::new())?;
    let first = RATE.current_index();
    for index in first.. {
        let mut loan = writer.open(index)?;
        time::sleep_until(RATE.time_of(index));
        // The first store brings the page into the caches, which is no part of the commit.
        loan.write_at(0, &[0; 8])?;
        loan.write_at(0, &monotonic_ns().to_ne_bytes())?;
        loan.commit()?;
        if index == first {
            parent.send(&definition.id())?;
        }
    }
    Ok(())
}
