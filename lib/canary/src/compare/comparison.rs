//! One candidate against the baseline.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::figure::{Figure, FigureKind};
use super::results::{Results, Work};
use super::statistics::{LEAST_RUNS, Spread};
use super::validity::{doubts, faults, open_stall};
use super::{Conclusion, Rules};
use crate::file::clip;

/// A candidate's verdict, and what it rests on.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The baseline's file.
    pub baseline: String,
    /// The candidate's.
    pub candidate: String,
    /// The answer.
    pub verdict: Conclusion,
    /// What stands against a pass, apart from the figures that fail.
    pub reasons: Vec<String>,
    /// The figures that were judged.
    pub figures: Vec<FigureComparison>,
}

/// One figure of a [`Comparison`].
#[derive(Debug, Serialize)]
pub struct FigureComparison {
    /// Its name.
    pub name: String,
    /// Its unit.
    pub unit: String,
    /// The baseline's runs.
    pub baseline: Spread,
    /// The candidate's, if it has the figure.
    pub candidate: Option<Spread>,
    /// The answer for this figure.
    pub verdict: Conclusion,
    #[serde(skip)]
    why: Option<WhyInconclusive>,
}

/// Why a figure is inconclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum WhyInconclusive {
    Missing,
    MeasuredOnce,
    FewRounds,
    Losses,
    Clocks,
    Noise,
}

impl WhyInconclusive {
    /// None where the doubts about a replay's runs say it already.
    fn of(baseline: &Figure, candidate: Option<&Figure>, rules: &Rules) -> Option<Self> {
        let is_measured = |figure: &&Figure| !figure.spread().mean.is_nan();
        let Some(candidate) = candidate
            .filter(is_measured)
            .filter(|_| is_measured(&baseline))
        else {
            return Some(Self::Missing);
        };
        let samples = baseline.samples.len().min(candidate.samples.len());
        match (baseline.kind, samples) {
            (FigureKind::Lower | FigureKind::Higher, 1) => Some(Self::MeasuredOnce),
            (FigureKind::Lower | FigureKind::Higher, ..LEAST_RUNS) => Some(Self::FewRounds),
            (FigureKind::Loss, _) => Some(Self::Losses),
            (FigureKind::Lateness, _) | (_, ..LEAST_RUNS) => None,
            _ if baseline.passes_but_for_bias(candidate, rules) => Some(Self::Clocks),
            _ => Some(Self::Noise),
        }
    }

    fn explain(self, figures: &str) -> String {
        match self {
            Self::Missing => format!("not every run at both sides has {figures}"),
            Self::MeasuredOnce => format!(
                "one sample only of {figures}; compare folders of {LEAST_RUNS} or more repeats, or choose others with --only"
            ),
            Self::FewRounds => format!(
                "fewer than {LEAST_RUNS} samples of {figures}; run the benchmark with --rounds 5, or compare folders of repeats"
            ),
            Self::Losses => format!("both sides have losses: {figures}"),
            Self::Clocks => format!(
                "only the clocks' uncertainty stands against {figures}; add it to --slack to accept that"
            ),
            Self::Noise => format!(
                "the runs vary too much to place {figures} on one side of the margin; add runs, or raise --tolerance"
            ),
        }
    }
}

/// One line for each reason why figures are inconclusive.
fn explanations(figures: &[FigureComparison]) -> impl Iterator<Item = String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for figure in figures {
        if let Some(why) = figure.why {
            by_reason.entry(why).or_default().push(&figure.name);
        }
    }
    by_reason.into_iter().map(|(why, names)| {
        let first = clip(names[0]);
        why.explain(&match names.len() - 1 {
            0 => format!("{first:?}"),
            more => format!("{first:?} and {more} more"),
        })
    })
}

pub(super) fn compare(
    baseline: &Results,
    candidate: &Results,
    rules: &Rules,
) -> Result<Comparison> {
    let mut reasons = faults(candidate, rules);
    let mut verdict = match reasons.is_empty() {
        true => Conclusion::Pass,
        false => Conclusion::Fail,
    };
    let mut figures = Vec::new();
    if let Some(mismatch) = mismatch(baseline, candidate) {
        reasons.push(mismatch);
    } else {
        figures = judge_figures(baseline, candidate, rules)?;
        reasons.extend(
            [baseline, candidate]
                .into_iter()
                .flat_map(|side| doubts(side, rules)),
        );
        reasons.extend(open_stall(baseline, candidate, rules));
        if baseline.total(|medium| medium.wrong_bytes) > 0 {
            reasons.push(format!("the baseline, {}, had wrong bytes", baseline.label));
        }
    }
    if !reasons.is_empty() {
        verdict = verdict.max(Conclusion::Inconclusive);
    }
    reasons.extend(explanations(&figures));
    Ok(Comparison {
        baseline: baseline.label.clone(),
        candidate: candidate.label.clone(),
        verdict: (figures.iter().map(|figure| figure.verdict)).fold(verdict, Conclusion::max),
        reasons,
        figures,
    })
}

fn judge_figures(
    baseline: &Results,
    candidate: &Results,
    rules: &Rules,
) -> Result<Vec<FigureComparison>> {
    for text in &rules.only {
        let mut figures = baseline.figures.iter();
        ensure!(
            figures.any(|figure| figure.name.contains(text)),
            "no figure of {} has {text:?} in its name",
            baseline.label
        );
    }
    let chosen = baseline.figures.iter().filter(|figure| {
        let is_named = rules.only.iter().any(|text| figure.name.contains(text));
        is_named || rules.only.is_empty() || figure.kind == FigureKind::Loss
    });
    let tests = chosen.clone().count();
    let judged = chosen.map(|figure| {
        let theirs = candidate.figure_like(figure);
        let verdict = theirs.map_or(Conclusion::Inconclusive, |theirs| {
            figure.judge(theirs, rules, tests)
        });
        FigureComparison {
            name: figure.name.clone(),
            unit: figure.unit.clone(),
            baseline: figure.spread(),
            candidate: theirs.map(|theirs| theirs.spread()),
            verdict,
            why: WhyInconclusive::of(figure, theirs, rules)
                .filter(|_| verdict == Conclusion::Inconclusive),
        }
    });
    Ok(judged.collect())
}

/// Why the two cannot be set side by side.
fn mismatch(a: &Results, b: &Results) -> Option<String> {
    let what = match (&a.work, &b.work) {
        (Work::Replay(a), Work::Replay(b)) if a.hash != b.hash => {
            format!(
                "played different traces ({:.19} and {:.19})",
                a.hash, b.hash
            )
        }
        (Work::Replay(a), Work::Replay(b)) if a != b => {
            let [a, b] = [a, b].map(|played| played.played_us as f64 / 1e6);
            format!("played different lengths of the trace ({a} s and {b} s)")
        }
        (Work::Benchmark(a), Work::Benchmark(b)) if a != b => {
            format!("are different benchmarks ({} and {})", clip(a), clip(b))
        }
        _ if a.optimised != b.optimised => "come from a debug and a release build".into(),
        _ => return None,
    };
    Some(format!("{} and {} {what}", a.label, b.label))
}
