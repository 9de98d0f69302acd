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
    /// A writer of the shared flow commits a band of the other's
    MixedSources,
    /// The second writer is let in
    SecondWriter,
    /// A writer waits for its standard error
    BlockingLog,
    /// A writer never replaces its damaged flow
    KeptDamage,
    /// Switches are acknowledged, but not made
    LostSwitch,
    /// The programme's route is given no backup
    NoBackup,
    /// A node keeps a replica that nobody reads
    KeptReplica,
}

impl Plant {
    /// The member of the topology that has the defect.
    pub fn process(self) -> &'static str {
        match self {
            Self::WrongByte | Self::StaleBand | Self::FileLeak => "writer-video",
            Self::SilentSample | Self::SecondWriter => "writer-audio",
            Self::MixedSources => "writer-sharer-a",
            Self::BlockingLog | Self::KeptDamage => "writer-data",
            Self::LostSwitch | Self::NoBackup | Self::KeptReplica => "gallery",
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
