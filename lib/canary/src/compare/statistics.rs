//! Whether one set of runs is worse than another by more than a margin.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::statistics::Statistics;

use super::Conclusion;

/// Fewer runs say little about the spread.
pub(super) const LEAST_RUNS: usize = 3;
/// The chance that is allowed for a wrong pass, and for a wrong fail.
pub(super) const RISK: f64 = 0.05;

/// One figure over several runs.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    /// How many runs.
    pub runs: usize,
    /// Their mean.
    pub mean: f64,
    /// Their standard deviation; not a number for a single run.
    pub deviation: f64,
}

impl Spread {
    pub(super) fn of(samples: &[f64]) -> Self {
        Self {
            runs: samples.len(),
            mean: samples.mean(),
            deviation: samples.std_dev(),
        }
    }

    fn variance_of_mean(&self) -> f64 {
        self.deviation.powi(2) / self.runs as f64
    }
}

/// How much worse a candidate may be.
#[derive(Clone, Copy)]
pub(super) struct Margin {
    /// 1 if more is worse, and -1 if less is.
    pub worse: f64,
    /// As a share of the baseline.
    pub share: f64,
    /// And this much more, in the figure's unit.
    pub slack: f64,
    /// An error that more runs do not reduce. It counts against either answer.
    pub bias: f64,
}

/// Whether the candidate's runs are within the margin of the baseline's, or beyond it.
///
/// A pass needs every figure to pass, so their number adds nothing to its risk. One figure is
/// enough for a fail, so that risk is shared among the `tests` that are made.
pub(super) fn judge(
    baseline: &[f64],
    candidate: &[f64],
    margin: Margin,
    tests: usize,
) -> Conclusion {
    let worsened = |samples: &[f64], share: f64, more: f64| -> Vec<f64> {
        let each = samples.iter();
        each.map(|sample| sample + margin.worse * (share * sample.abs() + more))
            .collect()
    };
    let limit = worsened(baseline, margin.share, margin.slack);
    let at_worst = worsened(candidate, 0.0, margin.bias);
    let lenient_limit = worsened(&limit, 0.0, margin.bias);
    let (within, beyond) = (
        lead(&limit, &at_worst, margin.worse),
        lead(candidate, &lenient_limit, margin.worse),
    );
    match (within, beyond) {
        (Some((0.0.., chance)), _) if chance <= RISK => Conclusion::Pass,
        (_, Some((lead, chance))) if lead > 0.0 && chance <= RISK / tests as f64 => {
            Conclusion::Fail
        }
        _ => Conclusion::Inconclusive,
    }
}

/// The same for events that each side counted once. A count within the margin passes as it is.
///
/// One beyond it fails if chance does not explain it: the root of a Poisson count varies by a half.
pub(super) fn judge_counts(baseline: f64, candidate: f64, share: f64, tests: usize) -> Conclusion {
    let limit = baseline * (1.0 + share);
    let lead = (candidate.sqrt() - limit.sqrt()) * std::f64::consts::SQRT_2;
    if lead <= 0.0 {
        Conclusion::Pass
    } else if lead.is_finite() && Normal::standard().sf(lead) <= RISK / tests as f64 {
        Conclusion::Fail
    } else {
        Conclusion::Inconclusive
    }
}

/// Welch's t-test: how far `a` leads `b` in the `direction` of 1 or -1, and the chance that noise
/// alone gives such a lead.
///
/// Times and rates vary by factors, so it works on logarithms wherever there are any.
fn lead(a: &[f64], b: &[f64], direction: f64) -> Option<(f64, f64)> {
    let are_positive = a.iter().chain(b).all(|&sample| sample > 0.0);
    let scale = |&sample: &f64| {
        if are_positive {
            f64::ln(sample)
        } else {
            sample
        }
    };
    let [a, b] = [a, b].map(|samples| Spread::of(&samples.iter().map(scale).collect::<Vec<_>>()));
    let lead = direction * (a.mean - b.mean);
    let variance = a.variance_of_mean() + b.variance_of_mean();
    // A single run has no variance, which shows here.
    if !(lead + variance).is_finite() {
        return None;
    }
    if variance <= 0.0 {
        return Some((lead, 0.0));
    }
    let weight =
        |side: Spread| (side.variance_of_mean() / variance).powi(2) / (side.runs - 1) as f64;
    let freedom = match a.runs.min(b.runs) {
        // Welch's estimate is too bold for two runs, and the least that it can be is always safe.
        ..LEAST_RUNS => 1.0,
        _ => 1.0 / (weight(a) + weight(b)),
    };
    let student = StudentsT::new(0.0, 1.0, freedom).ok()?;
    Some((lead, student.sf((lead / variance.sqrt()).clamp(-1e9, 1e9))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TENTH: Margin = Margin {
        worse: 1.0,
        share: 0.1,
        slack: 0.0,
        bias: 0.0,
    };

    #[test]
    fn the_limits_are_those_of_the_tables() {
        // The standard error is 1, with 8 degrees of freedom: t is 1.860 at 5% and 2.896 at 1%.
        let runs = |mean: f64| [-2.0, -1.0, 0.0, 1.0, 2.0].map(|off| (mean + off).exp());
        let margin = Margin {
            share: 0.0,
            ..TENTH
        };
        let verdict = |t, tests| judge(&runs(0.0), &runs(t), margin, tests);
        assert_eq!(verdict(-1.87, 5), Conclusion::Pass);
        assert_eq!(verdict(-1.85, 5), Conclusion::Inconclusive);
        assert_eq!(verdict(1.87, 1), Conclusion::Fail);
        assert_eq!(verdict(2.89, 5), Conclusion::Inconclusive);
        assert_eq!(verdict(2.90, 5), Conclusion::Fail);
    }

    #[test]
    fn runs_without_spread_are_judged_by_the_margin_alone() {
        let verdict = |a, b, worse| judge(&[a; 3], &[b; 3], Margin { worse, ..TENTH }, 1);
        assert_eq!(verdict(0.0, 0.0, 1.0), Conclusion::Pass);
        assert_eq!(verdict(0.0, 1.0, 1.0), Conclusion::Fail);
        assert_eq!(verdict(100.0, 91.0, -1.0), Conclusion::Pass);
        assert_eq!(verdict(100.0, 89.0, -1.0), Conclusion::Fail);
        assert_eq!(verdict(-100.0, -91.0, 1.0), Conclusion::Pass);
        assert_eq!(verdict(-100.0, -89.0, 1.0), Conclusion::Fail);
        assert_eq!(verdict(1.0, f64::NAN, 1.0), Conclusion::Inconclusive);
    }

    #[test]
    fn at_the_margin_skewed_noise_is_seldom_taken_for_an_answer() {
        let (normal, mut state) = (Normal::standard(), 7u64);
        let mut runs = |count: usize, scale: f64| {
            let samples = (0..count).map(|_| {
                state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
                let uniform = ((state >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
                scale * (0.5 * normal.inverse_cdf(uniform)).exp()
            });
            samples.collect::<Vec<_>>()
        };
        for count in [2, 3, 5, 10] {
            let verdicts: Vec<_> = (0..4000)
                .map(|_| judge(&runs(count, 1.0), &runs(count, 1.1), TENTH, 1))
                .collect();
            for wrong in [Conclusion::Pass, Conclusion::Fail] {
                let share =
                    verdicts.iter().filter(|&&found| found == wrong).count() as f64 / 4000.0;
                assert!(
                    (0.005..0.06).contains(&share),
                    "{count} runs: {wrong} {share}"
                );
            }
        }
    }
}
