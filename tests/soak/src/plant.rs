//! Defects that show that the campaign's checks can fail.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Plant {
    /// A writer flips one bit of a grain
    WrongByte,
    /// A writer commits a grain whose last band is that of the grain before
    StaleBand,
    /// A writer commits one sample of silence as sound
    SilentSample,
    /// A rank gives one wrong element to a sum
    WrongSum,
    /// A reader is not told of one grain
    UncountedLoss,
    /// The pullers' counts of losses read as zero
    UncountedMirrorLoss,
    /// A reader keeps opening descriptors
    DescriptorLeak,
    /// A reader keeps allocating
    MemoryLeak,
    /// A writer leaves a file in its domain
    FileLeak,
    /// A reader stops reading one flow
    Hang,
    /// A reader aborts
    Crash,
}

impl Plant {
    /// The member of the topology that has the defect.
    pub fn process(self) -> &'static str {
        match self {
            Self::WrongByte | Self::StaleBand | Self::FileLeak => "writer-video",
            Self::SilentSample => "writer-audio",
            Self::WrongSum => "rank-one-node-0",
            Self::UncountedMirrorLoss => "copier",
            Self::UncountedLoss
            | Self::DescriptorLeak
            | Self::MemoryLeak
            | Self::Hang
            | Self::Crash => "reader-source-copying",
        }
    }
}
