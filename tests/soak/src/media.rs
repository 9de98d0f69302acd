//! The campaign's flows. Every byte is a function of flow, index and position.

use std::ops::Range;

use grainline::{Definition, FlowId, Rate};
use grainline_test_support::pattern;
use serde::{Deserialize, Serialize};

pub const WIDTH: u32 = 192;
pub const HEIGHT: u16 = 36;
pub const LINE_BYTES: usize = 512;
/// A picture is committed in this many parts.
pub const BANDS: u16 = 3;
pub const CHANNELS: usize = 2;
/// Samples in a commit. It divides no ring, so that commits wrap.
pub const BATCH: u64 = 330;
const MAX_DATA_BYTES: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flow {
    Video,
    Data,
    Audio,
    CVideo,
    GstVideo,
}

impl Flow {
    pub fn name(self) -> &'static str {
        match self {
            Self::Video => "video",
            Self::Data => "data",
            Self::Audio => "audio",
            Self::CVideo => "c-video",
            Self::GstVideo => "gst-video",
        }
    }

    pub fn id(self) -> FlowId {
        FlowId::from_name(self.name())
    }

    pub fn rate(self) -> Rate {
        Rate::hz(if self == Self::Audio { 8000 } else { 25 })
    }

    /// The indices that one whole commit covers.
    pub fn step(self) -> u64 {
        if self == Self::Audio { BATCH } else { 1 }
    }

    pub fn definition(self) -> Definition {
        let builder = match self {
            Self::Audio => Definition::audio(CHANNELS as u32, self.rate()),
            Self::Data => Definition::opaque(MAX_DATA_BYTES, self.rate()),
            _ => Definition::video(WIDTH, HEIGHT.into(), self.rate()),
        };
        let definition = builder.id(self.id()).label(self.name()).build();
        definition.expect("the campaign's definitions are valid")
    }

    pub fn grain_len(self, index: u64) -> usize {
        match self {
            Self::Data => 8 + (index.wrapping_mul(2741) % (MAX_DATA_BYTES as u64 - 7)) as usize,
            _ => LINE_BYTES * usize::from(HEIGHT),
        }
    }

    pub fn grain(self, index: u64) -> Vec<u8> {
        pattern::bytes(self.grain_len(index), self as u64, index)
    }

    /// Checks the first bytes of a grain.
    pub fn check_start(self, index: u64, bytes: &[u8]) -> Result<(), String> {
        pattern::check(bytes, self as u64, index)
            .map_err(|wrong| format!("{}, {wrong}", self.name()))
    }

    pub fn check_grain(self, index: u64, bytes: &[u8]) -> Result<(), String> {
        let (found, expected) = (bytes.len(), self.grain_len(index));
        if found != expected {
            let name = self.name();
            return Err(format!(
                "{name}, index {index}: {found} bytes, not {expected}"
            ));
        }
        self.check_start(index, bytes)
    }
}

fn frame(index: u64) -> [f32; CHANNELS] {
    std::array::from_fn(|channel| pattern::sample(Flow::Audio as u64, channel, index))
}

/// Interleaved samples, none of them silent.
pub fn samples(indices: Range<u64>) -> Vec<f32> {
    indices.flat_map(frame).collect()
}

/// Checks interleaved samples, and gives the runs that are silent, as a gap in audio is.
pub fn check_samples(first: u64, samples: &[f32]) -> Result<Vec<Range<u64>>, String> {
    let mut silences: Vec<Range<u64>> = Vec::new();
    for (found, index) in samples.chunks(CHANNELS).zip(first..) {
        if found == [0.0; CHANNELS] {
            match silences.last_mut() {
                Some(run) if run.end == index => run.end += 1,
                _ => silences.push(index..index + 1),
            }
        } else if found != frame(index) {
            let expected = frame(index);
            return Err(format!(
                "audio, index {index}: expected {expected:?}, found {found:?}"
            ));
        }
    }
    Ok(silences)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_told_from_wrong_samples() {
        let mut run = samples(100..110);
        run[4..8].fill(0.0);
        run[18..].fill(0.0);
        assert_eq!(check_samples(100, &run), Ok(vec![102..104, 109..110]));
        assert!(check_samples(101, &run).is_err());
        run[0] = 0.0;
        assert!(
            check_samples(100, &run).is_err(),
            "one channel alone is silent"
        );
    }

    #[test]
    fn a_grain_that_is_cut_short_is_wrong() {
        let grain = Flow::Data.grain(7);
        assert_eq!(Flow::Data.check_grain(7, &grain), Ok(()));
        assert!(
            Flow::Data
                .check_grain(7, &grain[..grain.len() - 1])
                .is_err()
        );
    }
}
