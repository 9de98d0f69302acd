//! One measured quantity, and how two measurements of it are judged.

use std::time::Duration;

use super::statistics::{self, Margin, Spread};
use super::verdict::{Rules, Verdict};

/// The watchers that find a new flow look at intervals, so this much of its joining is chance.
const JOIN_SLACK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Latency,
    Join,
    Loss,
    /// A benchmark's figures, by which way is better.
    Lower,
    Higher,
}

#[derive(Clone, Debug)]
pub(super) struct Figure {
    pub name: String,
    pub unit: String,
    pub role: Role,
    /// One a run; not a number where a run did not measure it.
    pub samples: Vec<f64>,
    /// How far every sample may be off.
    pub bias: f64,
}

impl Figure {
    pub fn spread(&self) -> Spread {
        Spread::of(&self.samples)
    }

    /// 1 if more is worse, and -1 if less is.
    pub fn worse(&self) -> f64 {
        if self.role == Role::Higher { -1.0 } else { 1.0 }
    }

    pub fn is_zero(&self) -> bool {
        self.samples.iter().all(|&sample| sample == 0.0)
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.unit, self.role) == (&other.name, &other.unit, other.role)
    }

    /// Judges `candidate` with this as the baseline, as one of so many `tests`.
    pub fn judge(&self, candidate: &Self, rules: &Rules, tests: usize) -> Verdict {
        let slack = match self.role {
            Role::Latency => rules.slack,
            Role::Join => rules.slack + JOIN_SLACK,
            _ => Duration::ZERO,
        };
        let margin = Margin {
            worse: self.worse(),
            share: rules.tolerance,
            slack: slack.as_secs_f64() * 1e6,
            bias: self.bias + candidate.bias,
        };
        let tested = statistics::judge(&self.samples, &candidate.samples, margin, tests);
        match self.role {
            // A loss is no estimate: it happened, and would have gone to air.
            Role::Loss if candidate.is_zero() => Verdict::Pass,
            Role::Loss if self.is_zero() => Verdict::Fail,
            Role::Loss => tested.max(Verdict::Inconclusive),
            _ => tested,
        }
    }
}
