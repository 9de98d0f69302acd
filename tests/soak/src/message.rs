//! What the supervisor and its clients tell each other.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::media::Flow;
use crate::plant::Plant;
use crate::report::Defect;

pub const HOLD: &str = "hold";
pub const GO: &str = "go";

/// An actor's part, given on its command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub domain: PathBuf,
    pub role: Role,
    pub plant: Option<Plant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    /// Takes [`HOLD`] and [`GO`] as lines of its input.
    Writer(Flow),
    Reader(Style, Vec<Flow>),
    /// Takes the number of each new epoch as a line of its input.
    Rank(RankSettings),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Style {
    Copying,
    InPlace,
    C,
    Pipeline,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankSettings {
    pub group: String,
    pub rank: usize,
    pub size: usize,
    pub rendezvous: Option<String>,
}

/// A line of an actor's output.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// These indices have been committed whole.
    Wrote(Flow, Range<u64>),
    /// The other writer of a shared flow had this index.
    Yielded(Flow, u64),
    /// The commit of this index was over soon after its time.
    Punctual(u64),
    /// A writer will commit nothing more until it is told to go on.
    Holding,
    /// A writer found the file system full.
    Refused,
    /// What a reader has had since it last said. `newest` is the TAI time of its latest good media.
    Read {
        flow: Flow,
        /// Of its latest good media.
        source: Flow,
        newest: u64,
        received: u64,
        lost: u64,
    },
    /// A reader was given these samples of [`Flow::Audio`] as silence.
    Silence(Range<u64>),
    /// A rank has checked this many more steps, the last at this TAI time.
    Stepped {
        steps: u64,
        newest: u64,
    },
    /// This epoch of a rank's group has failed.
    Ended(u64),
    Found(Defect, String),
}

impl Message {
    pub fn send(&self) {
        println!(
            "{}",
            serde_json::to_string(self).expect("messages are plain data")
        );
    }
}
