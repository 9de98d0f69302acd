//! The margins and choices of a comparison.

use std::time::Duration;

/// What counts as worse.
#[derive(Clone, Debug)]
pub struct Rules {
    /// How much worse a figure may be, as a share of the baseline's.
    pub tolerance: f64,
    /// How much more than that a replay's latency may be.
    pub slack: Duration,
    /// How late 99% of a replay's commits may be made for it to count as faithful.
    pub lateness: Duration,
    /// A latency that no commit may exceed.
    pub deadline: Option<Duration>,
    /// Judges only the figures whose names contain one of these, and all losses.
    pub only: Vec<String>,
    /// The figure to rank by, or a part of its name.
    pub by: Option<String>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            tolerance: 0.1,
            slack: Duration::from_micros(100),
            lateness: crate::report::DEFAULT_LATENESS,
            deadline: None,
            only: Vec::new(),
            by: None,
        }
    }
}
