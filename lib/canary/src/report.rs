//! What a replay found. Times are in microseconds. Later versions may add fields.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::file::Destination;

/// A run is faithful if 99% of each medium's commits were made no later than this.
pub const DEFAULT_LATENESS: Duration = Duration::from_millis(2);

/// The runs of one trace in one configuration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub(crate) format: String,
    pub(crate) version: u64,
    /// The release that measured it.
    pub grainline: String,
    /// Whether both ends were release builds.
    pub optimised: bool,
    pub(crate) started_unix: u64,
    /// What the configuration is called in a ranking.
    pub name: String,
    /// What was played.
    pub trace: Played,
    /// Where and how.
    pub configuration: Configuration,
    /// How many runs were asked for.
    pub runs_wanted: u32,
    /// Why there are fewer.
    pub cut_short: Option<String>,
    /// The runs that were finished.
    pub runs: Vec<Run>,
}

/// A trace, or the start of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Played {
    /// The whole trace's content hash.
    pub hash: String,
    /// The whole trace's length.
    pub duration_us: u64,
    /// How much of it each run played.
    pub played_us: u64,
}

/// The settings and machines of a replay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Configuration {
    /// `local`, `loopback` or `remote`.
    pub route: String,
    /// The readers' wait policy.
    pub wait: String,
    /// The link, unless the route is local.
    pub link: Option<Link>,
    /// The machine that played.
    pub sender: Map<String, Value>,
    /// The machine that checked.
    pub receiver: Map<String, Value>,
}

/// The link that a replay went through.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    /// The libfabric provider.
    pub provider: String,
    /// Its endpoints.
    pub lanes: usize,
    /// The depth of the replicas.
    pub history_us: u64,
}

/// One playing of the trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// By `video`, `audio` and `data`, so that many small commits do not hide a few large ones.
    pub media: BTreeMap<String, Medium>,
    /// The longest that a flow which appeared during the run took to deliver its first commit.
    pub join_us: Option<f64>,
    /// How far the latencies may be off because two clocks measured them.
    pub clock_uncertainty_us: f64,
    /// How often the link had to be made anew.
    pub reconnects: u64,
}

/// The flows of one kind in one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Medium {
    /// Commits that a reader should get.
    pub commits: u64,
    /// Those that it did not get, or not in time to read them.
    pub lost: u64,
    /// Bytes that it got and checked.
    pub bytes: u64,
    /// Those that were not what was written.
    pub wrong_bytes: u64,
    /// From each commit to its reader's having it.
    pub latency_us: Option<Percentiles>,
    /// From the time that the trace gives each commit to the time that it was made.
    pub lateness_us: Option<Percentiles>,
}

/// By nearest rank, to three significant digits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Percentiles {
    pub(crate) fn of_nanoseconds(values: &Histogram<u64>) -> Option<Self> {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|share| values.value_at_quantile(share) as f64 / 1e3);
        (!values.is_empty()).then_some(Self {
            p50,
            p90,
            p99,
            p999,
            max,
        })
    }
}

impl Run {
    /// The 99th percentile of lateness, for the medium where it is worst.
    pub fn lateness_us(&self) -> f64 {
        let each = self.media.values().filter_map(|medium| medium.lateness_us);
        each.map(|lateness| lateness.p99).fold(0.0, f64::max)
    }

    /// Whether it kept the trace's timing to within `allowed`.
    pub fn is_faithful(&self, allowed: Duration) -> bool {
        self.lateness_us() <= allowed.as_secs_f64() * 1e6
    }

    /// Adds up one count of every medium.
    pub fn total(&self, count: fn(&Medium) -> u64) -> u64 {
        self.media.values().map(count).fold(0, u64::saturating_add)
    }
}

impl Report {
    /// Adds up one count of every run.
    pub fn total(&self, count: fn(&Medium) -> u64) -> u64 {
        let each = self.runs.iter().map(|run| run.total(count));
        each.fold(0, u64::saturating_add)
    }

    /// Writes its file.
    pub fn save(&self, destination: &Destination) -> Result<()> {
        destination.write(format!("{}\n", serde_json::to_string_pretty(self)?).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let mut values = Histogram::new(3).unwrap();
        assert!(Percentiles::of_nanoseconds(&values).is_none());
        (1..=2000).for_each(|nanoseconds| values += nanoseconds);
        let found = Percentiles::of_nanoseconds(&values);
        let found = found.map(|p| [p.p50, p.p90, p.p99, p.p999, p.max]);
        assert_eq!(found, Some([1.0, 1.8, 1.98, 1.998, 2.0]));
    }
}
