//! A writer in another process that fills and commits a 1080p frame every 20 ms.

use std::path::PathBuf;
use std::time::Duration;

use crate::harness::{Parent, Worker};
use anyhow::{Context, Result};
use grainline::{Definition, Domain, FlowId, GrainReader, WriterOptions, time};

use crate::flow::commit_latency::{Arrival, fill_frame};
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

/// Waits for the next commit, and reads its frame in place.
pub(crate) fn next_commit(reader: &GrainReader) -> Result<Arrival> {
    loop {
        let next = reader.head().context("the paced writer has not started")? + 1;
        let grain = match reader.get(next, PATIENCE) {
            // This process was kept off the CPU for a whole ring, so there is nothing to time.
            Err(grainline::Error::TooLate { .. }) => continue,
            grain => grain?,
        };
        // SAFETY: the bytes are only compared, and the grain is checked afterwards.
        let arrival = Arrival::read_frame(unsafe { grain.as_slice() }?, next);
        if grain.is_intact() {
            return arrival.context("a frame is not what its writer wrote");
        }
    }
}

/// The worker, which runs until it is killed.
pub(crate) fn work(parent: &mut Parent) -> Result<()> {
    let domain = Domain::open(parent.receive::<PathBuf>()?)?;
    let definition = Definition::video(1920, 1080, RATE).build()?;
    let writer = domain.grain_writer(&definition, &WriterOptions::new())?;
    let first = RATE.current_index();
    for index in first.. {
        time::sleep_until(RATE.time_of(index));
        let mut loan = writer.open(index)?;
        // SAFETY: the loan keeps that many bytes mapped, and this is the flow's only writer.
        let payload = unsafe {
            std::slice::from_raw_parts_mut(loan.as_mut_ptr()?, writer.layout().grain_size)
        };
        fill_frame(payload, index);
        loan.commit()?;
        if index == first {
            parent.send(&definition.id())?;
        }
    }
    Ok(())
}
