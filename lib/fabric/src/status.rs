//! What a link tells its owner: events, states and counters.

use std::fmt;
use std::time::Duration;

use grainline::FlowId;
use serde::{Deserialize, Serialize};

use crate::Transport;
pub use crate::end_reason::End;

/// Something that happened on a link.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The link is up.
    Connected,
    /// The link has stopped for good and has let go of its flows.
    Broken {
        /// Why.
        reason: String,
    },
    /// The receiver wants a flow that the sender has not been given. Add it or refuse it.
    Requested {
        /// Which flow.
        flow: FlowId,
    },
    /// The link has begun to drop grains because it is too slow.
    TooSlow {
        /// What its flows need, in bits a second.
        needed: u64,
        /// What it carries.
        available: u64,
    },
    /// A flow, or the request for one, has ended. The link carries on.
    Ended {
        /// Which flow.
        flow: FlowId,
        /// Why.
        reason: End,
    },
}

/// Where a link is in its life.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// It is not connected yet.
    #[default]
    Connecting,
    /// The peer answers, whether or not any media flows.
    Up,
    /// It has stopped for good, for this reason.
    Broken(String),
}

/// A link at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LinkStatus {
    /// Whether it works.
    pub state: LinkState,
    /// What carries it; never [`Transport::Auto`].
    pub provider: Transport,
    /// How many lanes it uses now.
    pub lanes: usize,
    /// The RDMA adapters that it uses.
    pub adapters: Vec<String>,
    /// The providers and adapters that it could not use, and why.
    pub passed_over: Vec<String>,
    /// What its live flows need, in bits a second.
    pub rate_needed: u64,
    /// What it carries, in bits a second, while that is too little.
    pub rate_available: Option<u64>,
    /// How long nothing has come from the peer.
    pub silent_for: Duration,
    /// How long the thread that drives it is overdue; zero while it is healthy.
    pub stuck_for: Duration,
    /// The shortest of the last few round trips.
    pub round_trip: Option<Duration>,
    /// The peer's TAI clock minus ours. It is right to within half of the round trip.
    pub clock_offset_ns: Option<i64>,
}

impl LinkStatus {
    /// Keeps the lists' memory, so that a running link allocates nothing.
    pub(crate) fn update_from(&mut self, new: &Self) {
        self.adapters.clone_from(&new.adapters);
        self.passed_over.clone_from(&new.passed_over);
        *self = Self {
            state: new.state.clone(),
            adapters: std::mem::take(&mut self.adapters),
            passed_over: std::mem::take(&mut self.passed_over),
            ..*new
        };
    }
}

/// How bytes get between a ring and the wire. Each end chooses its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Path {
    /// The network uses the host ring itself.
    Direct,
    /// Through a registered host buffer: audio, and rings that cannot be registered.
    HostBounce,
    /// The network uses the device ring itself.
    DeviceDirect,
    /// Through a registered device buffer of this process.
    DeviceBounce,
    /// Through pinned host memory, copying one piece while another is on the wire.
    PinnedStaging,
    /// One copy from ring to ring, on a local link.
    LocalCopy,
}

impl Path {
    /// A name for logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::HostBounce => "host-bounce",
            Self::DeviceDirect => "device-direct",
            Self::DeviceBounce => "device-bounce",
            Self::PinnedStaging => "pinned-staging",
            Self::LocalCopy => "local-copy",
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Where a flow on a link is in its life.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowState {
    /// The peer has not added the flow yet.
    #[default]
    Waiting,
    /// Both ends have it; commits at the source cross the link.
    Flowing,
    /// It flows, but the link is too slow for it and has lately dropped some of it.
    TooSlow,
    /// It has stopped. Drop the handle, and add the flow again to retry.
    Ended(End),
}

/// A flow on a link at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FlowStatus {
    /// Whether it flows.
    pub state: FlowState,
    /// The path at this end.
    pub path: Option<Path>,
    /// The path at the other end, once that has added the flow.
    pub peer_path: Option<Path>,
    /// Complete grains, or samples a channel, that have crossed.
    pub grains: u64,
    /// Payload bytes that have crossed.
    pub bytes: u64,
    /// Grains or samples that the source had and the replica did not get.
    pub lost: u64,
    /// The last index that crossed; for audio, the end of the last samples.
    pub head: Option<u64>,
    /// The last grain that the sender has skipped, and so `lost` covers. Only the receiver fills it in.
    pub skipped_to: Option<u64>,
    /// The time since media last crossed.
    pub idle: Option<Duration>,
    /// From the commit at the source to the commit at the replica. Only the receiver fills it in.
    pub latency: Histogram,
}

const BOUNDS_US: [u64; 14] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 40_000, 80_000, 160_000, 320_000,
    1_000_000,
];

/// Counts of durations, in buckets from 50 µs to 1 s.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The last one takes what is over every bound.
    counts: [u64; BOUNDS_US.len() + 1],
    sum: Duration,
}

impl Histogram {
    /// Counts one duration.
    pub fn record(&mut self, duration: Duration) {
        self.counts[BOUNDS_US.partition_point(|&bound| Duration::from_micros(bound) < duration)] +=
            1;
        self.sum = self.sum.saturating_add(duration);
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.counts
            .iter_mut()
            .zip(other.counts)
            .for_each(|(count, more)| *count += more);
        self.sum = self.sum.saturating_add(other.sum);
    }

    /// Each bucket's inclusive upper bound and its own count. The last bound is `Duration::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + use<> {
        BOUNDS_US
            .into_iter()
            .map(Duration::from_micros)
            .chain([Duration::MAX])
            .zip(self.counts)
    }

    /// How many durations were counted.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Duration {
        self.sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        let mut histogram = Histogram::default();
        for micros in [50, 51, 2_000_000] {
            histogram.record(Duration::from_micros(micros));
        }
        let used: Vec<_> = histogram
            .buckets()
            .filter(|&(_, count)| count == 1)
            .map(|(bound, _)| bound)
            .collect();
        assert_eq!(
            used,
            [
                Duration::from_micros(50),
                Duration::from_micros(100),
                Duration::MAX
            ]
        );
    }
}
