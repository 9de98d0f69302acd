//! One candidate against the baseline.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::figure::Role;
use super::statistics::{LEAST_RUNS, Spread};
use super::subject::{Subject, Work};
use super::verdict::{Rules, Verdict};
use crate::file::clip;

/// A candidate's verdict, and what it rests on.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The baseline's file.
    pub baseline: String,
    /// The candidate's.
    pub candidate: String,
    /// The answer.
    pub verdict: Verdict,
    /// What stands against a pass, apart from the figures.
    pub reasons: Vec<String>,
    /// The figures that were judged.
    pub figures: Vec<Judged>,
}

/// One figure of a [`Comparison`].
#[derive(Debug, Serialize)]
pub struct Judged {
    /// Its name.
    pub name: String,
    /// Its unit.
    pub unit: String,
    /// The baseline's runs.
    pub baseline: Spread,
    /// The candidate's, if it has the figure.
    pub candidate: Option<Spread>,
    /// The answer for this figure.
    pub verdict: Verdict,
}

pub(super) fn compare(
    baseline: &Subject,
    candidate: &Subject,
    rules: &Rules,
) -> Result<Comparison> {
    let mut reasons = faults(candidate, rules);
    let mut verdict = match reasons.is_empty() {
        true => Verdict::Pass,
        false => Verdict::Fail,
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
        if verdict == Verdict::Pass && past_deadline(candidate, rules, 1.0).is_some() {
            reasons
                .push("the clocks are too uncertain to tell whether the deadline was kept".into());
        }
        if baseline.total(|medium| medium.wrong_bytes) > 0 {
            reasons.push(format!("the baseline, {}, had wrong bytes", baseline.label));
        }
    }
    if !reasons.is_empty() {
        verdict = verdict.max(Verdict::Inconclusive);
    }
    let is_measured = |spread: Spread| !spread.mean.is_nan();
    let is_missing = |figure: &&Judged| {
        !(is_measured(figure.baseline) && figure.candidate.is_some_and(is_measured))
    };
    if let Some(figure) = figures.iter().find(is_missing) {
        let (name, unit) = (clip(&figure.name), clip(&figure.unit));
        reasons.push(format!(
            "not every run at both sides has {name:?} in {unit}"
        ));
    }
    let is_thin = |figure: &&Judged| {
        let candidate = figure.candidate.map_or(usize::MAX, |spread| spread.runs);
        baseline.runs.is_empty() && figure.baseline.runs.min(candidate) < LEAST_RUNS
    };
    if let thin @ 1.. = figures.iter().filter(is_thin).count() {
        reasons.push(format!(
            "fewer than {LEAST_RUNS} samples for {thin} of the figures; raise --rounds, or compare folders of repeats"
        ));
    }
    Ok(Comparison {
        baseline: baseline.label.clone(),
        candidate: candidate.label.clone(),
        verdict: (figures.iter().map(|figure| figure.verdict)).fold(verdict, Verdict::max),
        reasons,
        figures,
    })
}

fn judge_figures(baseline: &Subject, candidate: &Subject, rules: &Rules) -> Result<Vec<Judged>> {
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
        is_named || rules.only.is_empty() || figure.role == Role::Loss
    });
    let tests = chosen.clone().count();
    let judged = chosen.map(|figure| {
        let theirs = candidate.figure_like(figure);
        Judged {
            name: figure.name.clone(),
            unit: figure.unit.clone(),
            baseline: figure.spread(),
            candidate: theirs.map(|theirs| theirs.spread()),
            verdict: theirs.map_or(Verdict::Inconclusive, |theirs| {
                figure.judge(theirs, rules, tests)
            }),
        }
    });
    Ok(judged.collect())
}

/// Why the two cannot be set side by side.
pub(super) fn mismatch(a: &Subject, b: &Subject) -> Option<String> {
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

/// What fails a replay whatever it is compared with.
pub(super) fn faults(subject: &Subject, rules: &Rules) -> Vec<String> {
    let (label, mut faults) = (&subject.label, Vec::new());
    if let wrong @ 1.. = subject.total(|medium| medium.wrong_bytes) {
        faults.push(format!("{label} had wrong bytes: {wrong}"));
    }
    if let Some(longest) = past_deadline(subject, rules, -1.0) {
        faults.push(format!(
            "{label} missed the deadline: a commit took {longest:.1} ms or more"
        ));
    }
    faults
}

/// Why a replay's figures cannot be taken at their word.
pub(super) fn doubts(subject: &Subject, rules: &Rules) -> Vec<String> {
    let (label, runs, mut doubts) = (&subject.label, &subject.runs, Vec::new());
    if (1..LEAST_RUNS).contains(&runs.len()) {
        doubts.push(format!(
            "{label} has fewer than {LEAST_RUNS} runs, so its spread is unknown"
        ));
    }
    if let Some(cause) = &subject.cut_short {
        doubts.push(format!("{label} was cut short: {}", clip(cause)));
    }
    if runs.iter().any(|run| run.reconnects > 0) {
        doubts.push(format!("the link of {label} broke during a run"));
    }
    let late = runs.iter().filter(|run| !run.is_faithful(rules.lateness));
    if let Some(worst) = late.clone().map(|run| run.lateness_us()).reduce(f64::max) {
        doubts.push(format!(
            "{label} did not keep the trace's timing in {} of {} runs: lateness p99 up to {:.1} ms, over {:?}",
            late.count(),
            runs.len(),
            worst / 1e3,
            rules.lateness
        ));
    }
    doubts
}

/// The longest latency in milliseconds, with so many times the clocks' uncertainty added, if that
/// is past the deadline.
fn past_deadline(subject: &Subject, rules: &Rules, uncertainties: f64) -> Option<f64> {
    let each = subject.runs.iter().flat_map(|run| {
        let latencies = run.media.values().filter_map(|medium| medium.latency_us);
        latencies.map(move |latency| latency.max + uncertainties * run.clock_uncertainty_us)
    });
    let longest = each.reduce(f64::max)? / 1e3;
    (longest > rules.deadline?.as_secs_f64() * 1e3).then_some(longest)
}
