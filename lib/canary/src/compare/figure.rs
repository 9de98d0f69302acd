//! One measured quantity, and how two measurements of it are judged.

use std::time::Duration;

use super::statistics::{self, Margin, Spread};
use super::validity::too_many_late;
use super::{Conclusion, Rules};

/// The watchers that find a new flow look at intervals, so this much of its joining is chance.
const JOIN_SLACK: Duration = Duration::from_millis(100);
/// The units in which benchmarks count events, such as allocations.
const COUNT_UNITS: [&str; 2] = ["", "calls"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FigureKind {
    Latency,
    Join,
    Lateness,
    Loss,
    /// A benchmark's figures, by which way is better.
    Lower,
    Higher,
}

#[derive(Clone, Debug)]
pub(super) struct Figure {
    pub name: String,
    pub unit: String,
    pub kind: FigureKind,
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
        if self.kind == FigureKind::Higher {
            -1.0
        } else {
            1.0
        }
    }

    pub fn is_zero(&self) -> bool {
        self.samples.iter().all(|&sample| sample == 0.0)
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.unit, self.kind) == (&other.name, &other.unit, other.kind)
    }

    /// Judges `candidate` with this as the baseline, as one of so many `tests`.
    pub fn judge(&self, candidate: &Self, rules: &Rules, tests: usize) -> Conclusion {
        let margin = self.margin(candidate, rules);
        let tested = statistics::judge(&self.samples, &candidate.samples, margin, tests);
        match (self.kind, &self.samples[..], &candidate.samples[..]) {
            // A loss is no estimate: it happened, and would have gone to air.
            (FigureKind::Loss, ..) if candidate.is_zero() => Conclusion::Pass,
            (FigureKind::Loss, ..) if self.is_zero() => Conclusion::Fail,
            (FigureKind::Lateness, _, runs) if too_many_late(runs, rules).is_none() => {
                Conclusion::Pass
            }
            (FigureKind::Loss | FigureKind::Lateness, ..) => tested.max(Conclusion::Inconclusive),
            (FigureKind::Lower, &[ours], &[theirs])
                if COUNT_UNITS.contains(&self.unit.as_str()) =>
            {
                statistics::judge_counts(ours, theirs, margin.share, tests)
            }
            _ => tested,
        }
    }

    /// Whether `candidate` would pass if the samples were exact.
    pub fn passes_but_for_bias(&self, candidate: &Self, rules: &Rules) -> bool {
        let margin = Margin {
            bias: 0.0,
            ..self.margin(candidate, rules)
        };
        statistics::judge(&self.samples, &candidate.samples, margin, 1) == Conclusion::Pass
    }

    fn margin(&self, candidate: &Self, rules: &Rules) -> Margin {
        let slack = match self.kind {
            FigureKind::Latency => rules.slack,
            FigureKind::Join => rules.slack + JOIN_SLACK,
            FigureKind::Lateness => rules.lateness,
            _ => Duration::ZERO,
        };
        Margin {
            worse: self.worse(),
            share: rules.tolerance,
            slack: slack.as_secs_f64() * 1e6,
            bias: self.bias + candidate.bias,
        }
    }
}
