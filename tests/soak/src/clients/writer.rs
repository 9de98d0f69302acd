//! Writers on the Rust API.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use grainline::{Domain, Error, GrainWriter, Writer, WriterOptions, time};

use super::{pacing, stop};
use crate::media::{BATCH, CHANNELS, Flow, HEIGHT};
use crate::message::Message;
use crate::plant::Plant;

/// One grain of data in this many is flagged invalid.
const INVALID_EVERY: u64 = 13;
/// A planted defect recurs, so that no fault can hide it.
const PLANT_EVERY: usize = 10;
/// A commit that is over within this is punctual.
const PUNCTUAL_NS: u64 = 150_000_000;

pub fn write(domain: &Path, flow: Flow, plant: Option<Plant>) -> Result<()> {
    if plant == Some(Plant::FileLeak) {
        std::fs::write(domain.join("forgotten"), "left behind")?;
    }
    let (domain, mut commits) = (Domain::open(domain)?, pacing::commits(flow).zip(1..));
    while let Some(writer) = open(&domain, flow)? {
        for (indices, count) in &mut commits {
            if plant == Some(Plant::BlockingLog) {
                eprintln!("writing {indices:?}");
            }
            let index = indices.start;
            match commit(
                &writer,
                flow,
                indices,
                plant.filter(|_| count % PLANT_EVERY == 0),
            ) {
                Err(Error::Conflict { .. }) if flow.is_sharer() => {
                    Message::Yielded(flow, index).send()
                }
                Err(Error::Damaged { .. }) if plant == Some(Plant::KeptDamage) => {}
                Err(Error::Damaged { .. }) if flow.may_be_truncated() => break,
                other => other?,
            }
        }
    }
    Ok(())
}

fn commit(
    writer: &Writer,
    flow: Flow,
    indices: Range<u64>,
    plant: Option<Plant>,
) -> grainline::Result<()> {
    let index = indices.start;
    match writer {
        Writer::Grains(writer) if flow != Flow::Data => write_picture(writer, flow, index, plant)?,
        Writer::Grains(writer) if index.is_multiple_of(INVALID_EVERY) => {
            return writer.write_invalid(index);
        }
        Writer::Grains(writer) => writer.write(index, &flow.grain(index))?,
        Writer::Samples(writer) => {
            let mut samples = flow.samples(indices.clone());
            if plant == Some(Plant::SilentSample) {
                samples[..CHANNELS].fill(0.0);
            }
            let mut loan = writer.open(indices.end, BATCH as usize)?;
            loan.write_interleaved(&samples)?;
            pacing::dwell(flow, indices.end);
            loan.commit()?;
        }
    }
    if flow == Flow::CameraC && time::now() < flow.rate().time_of(index) + PUNCTUAL_NS {
        Message::Punctual(index).send();
    }
    Message::Wrote(flow, indices).send();
    Ok(())
}

/// Waits for room in the domain, unless the actor is to stop first.
fn open(domain: &Domain, flow: Flow) -> Result<Option<Writer>> {
    let options = match flow.is_audio() {
        // A link would otherwise cut each commit into ten.
        true => WriterOptions::new().commit_batch(BATCH as u32 / 2),
        false => WriterOptions::new()
            .exclusive(flow == Flow::Video)
            .share(flow.is_sharer()),
    };
    while !stop::requested() {
        match domain.writer(&flow.definition(), &options) {
            Err(Error::NoSpace { .. }) => Message::Refused.send(),
            other => return Ok(Some(other?)),
        }
        std::thread::sleep(stop::GLANCE);
    }
    Ok(None)
}

fn write_picture(
    writer: &GrainWriter,
    flow: Flow,
    index: u64,
    plant: Option<Plant>,
) -> grainline::Result<()> {
    let mut picture = flow.grain(index);
    let mut loan = writer.open(index)?;
    for (lines, bytes) in pacing::bands() {
        match plant.filter(|_| lines == HEIGHT) {
            Some(Plant::WrongByte) => picture[bytes.end - 1] ^= 1,
            Some(Plant::StaleBand) => picture = flow.grain(index - 1),
            Some(Plant::MixedSources) => picture = Flow::SharerB.grain(index),
            _ => {}
        }
        loan.write_at(bytes.start, &picture[bytes])?;
        pacing::dwell(flow, index);
        if lines < HEIGHT {
            loan.commit_slices(lines)?;
        }
    }
    loan.commit()
}
