//! What speaks against a replay apart from its figures: faults, stalls and doubtful runs.

use std::time::Duration;

use super::Rules;
use super::results::Results;
use super::statistics::LEAST_RUNS;
use crate::file::clip;
use crate::report::Percentiles;

/// Without a deadline, a stall may be this much longer than the baseline's: a frame at 50 Hz.
const STALL_SLACK: Duration = Duration::from_millis(20);
/// One run in so many may be late. If none might, more runs would make a pass less likely.
const RUNS_FOR_A_LATE_ONE: usize = 5;

/// What fails a replay whatever it is compared with.
pub(super) fn faults(subject: &Results, rules: &Rules) -> Vec<String> {
    let (label, mut faults) = (&subject.label, Vec::new());
    if let wrong @ 1.. = subject.total(|medium| medium.wrong_bytes) {
        faults.push(format!("{label} had wrong bytes: {wrong}"));
    }
    let least = Stall::of(subject).at_least;
    if rules.deadline.is_some_and(|limit| least > millis(limit)) {
        faults.push(format!(
            "{label} missed the deadline: a commit took {least:.1} ms or more"
        ));
    }
    faults
}

/// Why a replay's figures cannot be taken at their word.
pub(super) fn doubts(subject: &Results, rules: &Rules) -> Vec<String> {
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
    let lateness: Vec<_> = runs.iter().map(|run| run.lateness_us()).collect();
    if let Some(late) = too_many_late(&lateness, rules) {
        doubts.push(format!(
            "{label} did not keep the trace's timing in {late} of {} runs: lateness p99 up to {:.1} ms, over {:?}",
            runs.len(),
            lateness.into_iter().fold(0.0, f64::max) / 1e3,
            rules.lateness
        ));
    }
    doubts
}

/// How many runs were late, if that is too many for a replay to have kept the trace's timing.
pub(super) fn too_many_late(lateness_us: &[f64], rules: &Rules) -> Option<usize> {
    let allowed = rules.lateness.as_secs_f64() * 1e6;
    let late = lateness_us.iter().filter(|&&run| run > allowed).count();
    (late > lateness_us.len() / RUNS_FOR_A_LATE_ONE).then_some(late)
}

/// Why the candidate's longest stall, which no percentile shows, rules out a pass.
pub(super) fn open_stall(baseline: &Results, candidate: &Results, rules: &Rules) -> Option<String> {
    let (label, Stall { at_least, at_most }) = (&candidate.label, Stall::of(candidate));
    if let Some(deadline) = rules.deadline.map(millis) {
        return (at_least <= deadline && deadline < at_most).then(|| {
            format!(
                "it is too uncertain whether {label} kept the deadline: its slowest commit took {at_least:.1} to {at_most:.1} ms"
            )
        });
    }
    let usual = Stall::of(baseline).at_least;
    let margin = STALL_SLACK + rules.slack.max(rules.lateness);
    (at_least > usual * (1.0 + rules.tolerance) + millis(margin)).then(|| {
        format!(
            "{label} stalled for {at_least:.1} ms, and the baseline for {usual:.1} ms; give --deadline to say how long is too long"
        )
    })
}

/// The longest that a commit took from its time in the trace to its reader, in milliseconds.
///
/// A host that freezes makes its commits late and then delivers them quickly, so latency alone
/// would miss it. The latest commit need not be the slowest one, hence the two bounds.
#[derive(Default)]
struct Stall {
    at_least: f64,
    at_most: f64,
}

impl Stall {
    fn of(subject: &Results) -> Self {
        let longest = |times: Option<Percentiles>| times.map_or(0.0, |times| times.max / 1e3);
        let mut stall = Self::default();
        for run in &subject.runs {
            let unsure = run.clock_uncertainty_us / 1e3;
            for medium in run.media.values() {
                let (latency, lateness) = (longest(medium.latency_us), longest(medium.lateness_us));
                stall.at_least = stall.at_least.max(lateness).max(latency - unsure);
                stall.at_most = stall.at_most.max(lateness + latency + unsure);
            }
        }
        stall
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
