//! The newest picture of a video flow, as a PNG.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use grainline::{Domain, Error, FlowId, GrainReader, Interrupt, Media};

use crate::explain_damage;
use crate::framing::Framing;
use crate::picture::Raster;
use crate::raw::Output;
use crate::units::span;

/// Which picture was taken.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Snapshot {
    /// The index of its grain, or of its first field.
    pub index: u64,
    /// Pixels in a line.
    pub width: usize,
    /// Lines.
    pub height: usize,
}

/// Writes the newest complete frame, waiting up to `timeout` for the flow and for a frame.
pub fn take(
    domain: &Domain,
    flow: FlowId,
    mut output: Output,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<Snapshot> {
    const RETRY: Duration = Duration::from_millis(10);
    if let Some(format) = output.named_format().filter(|&format| format != "PNG") {
        bail!("a snapshot is PNG, not {format}: give the file a name that ends in .png");
    }
    let start = Instant::now();
    loop {
        let expired = start.elapsed() >= timeout;
        match domain.reader(flow) {
            Err(Error::NotFound { .. }) if !expired => {}
            reader => {
                let reader = reader?;
                let definition = reader
                    .definition()
                    .map_err(|error| explain_damage(flow, error))?;
                if !matches!(definition.media(), Media::Video { .. }) {
                    bail!(
                        "flow {flow} holds {}, and only video has a picture",
                        definition.media()
                    );
                }
                let reader = reader.into_grains()?;
                let framing = Framing::new(&definition, reader.layout())?;
                let raster = Raster::new(&definition, &framing)?;
                if let Some((index, frame)) = newest_frame(&reader, &framing)? {
                    output.write(&encode(&raster, definition.pixel_aspect(), &frame)?)?;
                    output.keep();
                    return Ok(Snapshot {
                        index,
                        width: raster.width,
                        height: raster.height,
                    });
                }
                if expired {
                    let waited = span(timeout.as_secs_f64());
                    bail!("flow {flow} had no complete frame within {waited}; check its writer");
                }
            }
        }
        interrupt.sleep(RETRY)?;
    }
}

fn newest_frame(reader: &GrainReader, framing: &Framing) -> Result<Option<(u64, Vec<u8>)>> {
    let (Some(oldest), Some(head)) = (reader.oldest(), reader.head()) else {
        return Ok(None);
    };
    let grains = framing.grains as u64;
    'frames: for first in (oldest..=head).rev().filter(|index| index % grains == 0) {
        let mut frame = vec![0; framing.frame_size()];
        for (nth, index) in (first..first.saturating_add(grains)).enumerate() {
            match reader.try_get(index).and_then(|grain| grain.to_vec()) {
                Ok(grain) if grain.len() == framing.grain_size => {
                    framing.weave(&grain, nth, &mut frame);
                }
                Ok(_)
                | Err(
                    Error::TooEarly { .. }
                    | Error::TooLate { .. }
                    | Error::InvalidGrain { .. }
                    | Error::Overwritten { .. }
                    | Error::Gone { .. },
                ) => continue 'frames,
                Err(error) => return Err(error.into()),
            }
        }
        return Ok(Some((first, frame)));
    }
    Ok(None)
}

fn encode(raster: &Raster, (wide, high): (u32, u32), frame: &[u8]) -> Result<Vec<u8>> {
    let colour = if raster.has_alpha() {
        png::ColorType::Rgba
    } else {
        png::ColorType::Rgb
    };
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, raster.width as u32, raster.height as u32);
    encoder.set_color(colour);
    encoder.set_compression(png::Compression::Fast);
    // PNG gives pixels to a unit of length, so a wide pixel makes the horizontal count smaller.
    encoder.set_pixel_dims((wide != high).then_some(png::PixelDimensions {
        xppu: high,
        yppu: wide,
        unit: png::Unit::Unspecified,
    }));
    let mut writer = encoder.write_header()?;
    let mut stream = writer.stream_writer_with_size(1 << 16)?;
    let mut line = Vec::new();
    for y in 0..raster.height {
        line.clear();
        for pixel in raster.decode(frame, y) {
            // The cast saturates, which clips colours outside the R'G'B' cube.
            let bytes = pixel.map(|level| (level * 255.0 + 0.5) as u8);
            line.extend_from_slice(&bytes[..colour.samples()]);
        }
        stream.write_all(&line)?;
    }
    stream.finish()?;
    writer.finish()?;
    Ok(file)
}
