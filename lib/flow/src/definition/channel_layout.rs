//! Which loudspeaker each audio channel is for.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, quoted};

/// FFmpeg's abbreviations, in the order of the bits of GStreamer's `channel-mask`.
const POSITIONS: [&str; 28] = [
    "FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "LFE2", "SL", "SR", "TFL", "TFR",
    "TFC", "TC", "TBL", "TBR", "TSL", "TSR", "TBC", "BFC", "BFL", "BFR", "WL", "WR", "SDL", "SDR",
];

/// The loudspeakers that a flow's channels are for, written as `FL+FR+FC+LFE+SL+SR`.
///
/// Channels come in the order of GStreamer's `channel-mask`, which begins as that of WAVE files.
/// `none` is for separate tracks that belong to no loudspeaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelLayout(u64);

impl ChannelLayout {
    /// Any number of separate tracks.
    pub const NONE: Self = Self(0);
    /// Front left and front right.
    pub const STEREO: Self = Self(0b11);

    /// The layout of a GStreamer `channel-mask`, unless it has a bit that names no loudspeaker.
    pub fn from_mask(mask: u64) -> Option<Self> {
        (mask >> POSITIONS.len() == 0).then_some(Self(mask))
    }

    /// Its GStreamer `channel-mask`.
    pub fn mask(self) -> u64 {
        self.0
    }

    pub(super) fn fits(self, channels: u32) -> bool {
        self == Self::NONE || self.0.count_ones() == channels
    }
}

impl fmt::Display for ChannelLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = (POSITIONS.into_iter().enumerate())
            .filter_map(|(bit, name)| (self.0 >> bit & 1 == 1).then_some(name))
            .collect();
        match names.is_empty() {
            true => f.pad("none"),
            false => f.pad(&names.join("+")),
        }
    }
}

impl FromStr for ChannelLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "none" {
            return Ok(Self::NONE);
        }
        let add = |mask: u64, name: &str| {
            let bit = POSITIONS.iter().position(|known| *known == name)?;
            (mask >> bit == 0).then_some(mask | 1 << bit)
        };
        text.split('+').try_fold(0, add).map(Self).ok_or_else(|| {
            Error::argument(format!(
                "{} is not a channel layout; use `none`, or join with `+` and in this order some of {}",
                quoted(text),
                POSITIONS.join(" ")
            ))
        })
    }
}
