//! What a flow carries when it is given no input.

use crate::ancillary::GrainBuilder;
use anyhow::Result;
use grainline::{Definition, Media, Rate};

use crate::framing::Framing;
use crate::picture::{Bars, Raster};

/// A test signal for a flow of grains.
#[derive(Debug)]
pub(crate) enum Signal {
    Bars(Box<Bars>),
    /// These bytes, then zeros.
    Packet(Vec<u8>),
    /// The grain's index in each little-endian 64-bit word.
    Index(u64),
}

impl Signal {
    pub fn new(definition: &Definition, framing: &Framing) -> Result<Self> {
        Ok(match definition.media() {
            Media::Video { .. } => Self::Bars(Bars::new(Raster::new(definition, framing)?).into()),
            Media::Ancillary => Self::Packet(ancillary_grain()?),
            _ => Self::Index(0),
        })
    }

    pub fn start_frame(&mut self, number: u64) {
        match self {
            Self::Bars(bars) => bars.start_frame(number),
            Self::Packet(_) => {}
            Self::Index(index) => *index = number,
        }
    }

    /// Copies the frame's bytes from `offset` on, which is a multiple of eight.
    pub fn copy(&self, offset: usize, out: &mut [u8]) {
        match self {
            Self::Bars(bars) => bars.copy(offset, out),
            Self::Packet(packet) => {
                let packet = packet.get(offset..).unwrap_or_default();
                let length = packet.len().min(out.len());
                out[..length].copy_from_slice(&packet[..length]);
                out[length..].fill(0);
            }
            Self::Index(index) => {
                for word in out.chunks_mut(8) {
                    word.copy_from_slice(&index.to_le_bytes()[..word.len()]);
                }
            }
        }
    }
}

/// One Active Format Description packet on line 11, which says full-frame 16:9.
fn ancillary_grain() -> Result<Vec<u8>> {
    let mut grain = Vec::new();
    GrainBuilder::new(&mut grain).push_data(11, [0x41, 0x05], &[0x44, 0, 0, 0, 0, 0, 0, 0])?;
    Ok(grain)
}

/// Interleaved sines at -18 dBFS: 1 kHz on the first channel and 250 Hz higher on each next one,
/// starting again after sixteen. The phase follows the index, so it survives a restart.
pub(crate) fn tone(rate: Rate, first_index: u64, channels: usize, out: &mut [f32]) {
    const LEVEL: f64 = 0.125_892_541;
    let (numerator, denominator) = (u64::from(rate.numerator()), u64::from(rate.denominator()));
    for (samples, index) in out.chunks_mut(channels).zip(first_index..) {
        let within_second = index % numerator * denominator % numerator;
        for (sample, channel) in samples.iter_mut().zip(0..) {
            let hertz = 1000 + 250 * (channel % 16);
            let turns = (within_second * hertz % numerator) as f64 / numerator as f64;
            *sample = (LEVEL * (turns * std::f64::consts::TAU).sin()) as f32;
        }
    }
}
