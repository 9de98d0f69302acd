//! Writers on the Rust API.

use std::path::Path;

use anyhow::Result;
use grainline::{Domain, Error, GrainWriter, Writer, WriterOptions};

use super::{pacing, stop};
use crate::media::{self, BATCH, CHANNELS, Flow, HEIGHT};
use crate::message::Message;
use crate::plant::Plant;

/// One grain of data in this many is flagged invalid.
const INVALID_EVERY: u64 = 13;
/// A planted defect recurs, so that no fault can hide it.
const PLANT_EVERY: usize = 20;

pub fn write(domain: &Path, flow: Flow, plant: Option<Plant>) -> Result<()> {
    let Some(writer) = open(&Domain::open(domain)?, flow)? else {
        return Ok(());
    };
    if plant == Some(Plant::FileLeak) {
        std::fs::write(domain.join("forgotten"), "left behind")?;
    }
    for (indices, count) in pacing::commits(flow).zip(1..) {
        let (index, plant) = (indices.start, plant.filter(|_| count % PLANT_EVERY == 0));
        match &writer {
            Writer::Grains(writer) if flow == Flow::Video => write_picture(writer, index, plant)?,
            Writer::Grains(writer) if index % INVALID_EVERY == 0 => {
                writer.write_invalid(index)?;
                continue;
            }
            Writer::Grains(writer) => writer.write(index, &flow.grain(index))?,
            Writer::Samples(writer) => {
                let mut samples = media::samples(indices.clone());
                if plant == Some(Plant::SilentSample) {
                    samples[..CHANNELS].fill(0.0);
                }
                let mut loan = writer.open(indices.end, BATCH as usize)?;
                loan.write_interleaved(&samples)?;
                pacing::dwell(flow, indices.end);
                loan.commit()?;
            }
        }
        Message::Wrote(flow, indices).send();
    }
    Ok(())
}

/// Waits for room in the domain, unless the actor is to stop first.
fn open(domain: &Domain, flow: Flow) -> Result<Option<Writer>> {
    let options = WriterOptions::new().exclusive(flow == Flow::Video);
    while !stop::requested() {
        match domain.writer(&flow.definition(), &options) {
            Err(Error::NoSpace { .. }) => Message::Refused.send(),
            other => return Ok(Some(other?)),
        }
        std::thread::sleep(stop::GLANCE);
    }
    Ok(None)
}

fn write_picture(writer: &GrainWriter, index: u64, plant: Option<Plant>) -> Result<()> {
    let mut picture = Flow::Video.grain(index);
    let mut loan = writer.open(index)?;
    for (lines, bytes) in pacing::bands() {
        match plant.filter(|_| lines == HEIGHT) {
            Some(Plant::WrongByte) => picture[bytes.end - 1] ^= 1,
            Some(Plant::StaleBand) => picture = Flow::Video.grain(index - 1),
            _ => {}
        }
        loan.write_at(bytes.start, &picture[bytes])?;
        pacing::dwell(Flow::Video, index);
        if lines < HEIGHT {
            loan.commit_slices(lines)?;
        }
    }
    Ok(loan.commit()?)
}
