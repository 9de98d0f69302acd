//! The campaign's flows. Every byte is a function of flow, index and position.

use std::ops::Range;
use std::path::{Path, PathBuf};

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
pub const BATCH: u64 = 410;
const MAX_DATA_BYTES: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flow {
    Video,
    Data,
    Audio,
    CVideo,
    GstVideo,
    /// Two writers share it, and either may win an index.
    Shared,
    /// What each of those two writes there.
    SharerA,
    SharerB,
    CameraA,
    CameraB,
    CameraC,
    MicrophoneA,
    MicrophoneB,
    /// The destinations of routes.
    Programme,
    Monitor,
    Speaker,
}

impl Flow {
    pub fn name(self) -> &'static str {
        match self {
            Self::Video => "video",
            Self::Data => "data",
            Self::Audio => "audio",
            Self::CVideo => "c-video",
            Self::GstVideo => "gst-video",
            Self::Shared => "shared",
            Self::SharerA => "sharer-a",
            Self::SharerB => "sharer-b",
            Self::CameraA => "camera-a",
            Self::CameraB => "camera-b",
            Self::CameraC => "camera-c",
            Self::MicrophoneA => "microphone-a",
            Self::MicrophoneB => "microphone-b",
            Self::Programme => "programme",
            Self::Monitor => "monitor",
            Self::Speaker => "speaker",
        }
    }

    /// The flows whose media it may hold. Each index must be wholly of one.
    pub fn sources(&self) -> &[Self] {
        match self {
            Self::Shared => &[Self::SharerA, Self::SharerB],
            Self::Programme | Self::Monitor => &[Self::CameraA, Self::CameraB, Self::CameraC],
            Self::Speaker => &[Self::MicrophoneA, Self::MicrophoneB],
            own => std::slice::from_ref(own),
        }
    }

    pub fn is_audio(self) -> bool {
        matches!(
            self,
            Self::Audio | Self::MicrophoneA | Self::MicrophoneB | Self::Speaker
        )
    }

    pub fn is_sharer(self) -> bool {
        Self::Shared.sources().contains(&self)
    }

    /// Whether its files get cut short. No C reader or pipeline opens these: they have no guard.
    pub fn may_be_truncated(self) -> bool {
        use Flow::*;
        matches!(
            self,
            Data | CameraA | MicrophoneA | MicrophoneB | Monitor | Speaker
        )
    }

    fn label(self) -> &'static str {
        if self.is_sharer() { Self::Shared } else { self }.name()
    }

    pub fn id(self) -> FlowId {
        FlowId::from_name(self.label())
    }

    pub fn directory(self, domain: &Path) -> PathBuf {
        domain.join(format!("{}.mxl-flow", self.id()))
    }

    /// Low, since each commit wakes dozens of threads and a debug build must keep up.
    pub fn rate(self) -> Rate {
        Rate::hz(if self.is_audio() { 4000 } else { 10 })
    }

    /// The indices that one whole commit covers.
    pub fn step(self) -> u64 {
        if self.is_audio() { BATCH } else { 1 }
    }

    pub fn definition(self) -> Definition {
        let builder = match self {
            _ if self.is_audio() => Definition::audio(CHANNELS as u32, self.rate()),
            Self::Data => Definition::opaque(MAX_DATA_BYTES, self.rate()),
            _ => Definition::video(WIDTH, HEIGHT.into(), self.rate()),
        };
        let definition = builder.id(self.id()).label(self.label()).build();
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

    /// Checks the first bytes of a grain, and gives the source that they are of.
    pub fn check_start(self, index: u64, bytes: &[u8]) -> Verdict {
        let mut mismatches = Vec::new();
        for &source in self.sources() {
            match pattern::check(bytes, source as u64, index) {
                Ok(()) => return Ok(source),
                Err(wrong) => mismatches.push(format!("{}, {wrong}", source.name())),
            }
        }
        Err(mismatches.join("; "))
    }

    pub fn check_grain(self, index: u64, bytes: &[u8]) -> Verdict {
        let (found, expected) = (bytes.len(), self.grain_len(index));
        if found != expected {
            let name = self.name();
            return Err(format!(
                "{name}, index {index}: {found} bytes, not {expected}"
            ));
        }
        self.check_start(index, bytes)
    }

    fn frame(self, index: u64) -> [f32; CHANNELS] {
        std::array::from_fn(|channel| pattern::sample(self as u64, channel, index))
    }

    /// Interleaved samples, none of them silent.
    pub fn samples(self, indices: Range<u64>) -> Vec<f32> {
        indices.flat_map(|index| self.frame(index)).collect()
    }

    /// Checks interleaved samples.
    pub fn check_samples(self, first: u64, samples: &[f32]) -> Result<Sound, String> {
        let mut sound = Sound::default();
        for (found, index) in samples.as_chunks().0.iter().zip(first..) {
            if *found == [0.0; CHANNELS] {
                match sound.silences.last_mut() {
                    Some(run) if run.end == index => run.end += 1,
                    _ => sound.silences.push(index..index + 1),
                }
                continue;
            }
            let mut sources = sound.source.iter().chain(self.sources()).copied();
            sound.source = sources.find(|source| source.frame(index) == *found);
            if sound.source.is_none() {
                return Err(format!("{}, index {index}: found {found:?}", self.name()));
            }
        }
        Ok(sound)
    }
}

/// The source of a grain, or what is wrong with it.
pub type Verdict = Result<Flow, String>;

#[derive(Debug, Default, PartialEq)]
pub struct Sound {
    /// Of the last sample that is not silent.
    pub source: Option<Flow>,
    /// A gap in audio is silent.
    pub silences: Vec<Range<u64>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_told_from_wrong_samples() {
        let mut run = Flow::Audio.samples(100..110);
        run[4..8].fill(0.0);
        run[18..].fill(0.0);
        let sound = Flow::Audio.check_samples(100, &run).unwrap();
        assert_eq!(sound.silences, [102..104, 109..110]);
        assert!(Flow::Audio.check_samples(101, &run).is_err());
        run[0] = 0.0;
        assert!(
            Flow::Audio.check_samples(100, &run).is_err(),
            "one channel alone is silent"
        );
    }

    #[test]
    fn a_destination_may_hold_either_source_but_no_mixture() {
        let [mut grain, other] = [Flow::CameraA, Flow::CameraB].map(|flow| flow.grain(7));
        assert_eq!(Flow::Monitor.check_grain(7, &other), Ok(Flow::CameraB));
        grain[LINE_BYTES..].copy_from_slice(&other[LINE_BYTES..]);
        assert!(Flow::Monitor.check_grain(7, &grain).is_err());
        let foreign = Flow::Audio.samples(0..10);
        assert!(Flow::Speaker.check_samples(0, &foreign).is_err());
    }

    #[test]
    fn a_grain_that_is_cut_short_is_wrong() {
        let grain = Flow::Data.grain(7);
        assert_eq!(Flow::Data.check_grain(7, &grain), Ok(Flow::Data));
        assert!(
            Flow::Data
                .check_grain(7, &grain[..grain.len() - 1])
                .is_err()
        );
    }
}
