//! Judges replays' reports, or benchmarks' results, against one another.

mod comparison;
mod conclusion;
mod figure;
mod ranking;
mod results;
mod rules;
mod statistics;
mod validity;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use comparison::{Comparison, FigureComparison};
pub use conclusion::Conclusion;
pub use ranking::{Agreement, RankedEntry, Ranking};
pub use results::Results;
use results::Work;
pub use rules::Rules;
pub use statistics::Spread;

/// The most subjects of one comparison.
pub const MAX_RESULTS: usize = 64;

/// All that a comparison found.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The worst verdict of the candidates; with several lengths of a trace, of the agreements.
    pub verdict: Conclusion,
    /// Each candidate against the first subject, unless there are several lengths of a trace.
    pub comparisons: Vec<Comparison>,
    /// With more than two subjects, one for each length, the longest first.
    pub rankings: Vec<Ranking>,
}

/// Judges each of `subjects` against the first, and ranks them if there are more than two.
pub fn compare(subjects: &[Results], rules: &Rules) -> Result<Outcome> {
    ensure!(
        (2..=MAX_RESULTS).contains(&subjects.len()),
        "a comparison takes 2 to {MAX_RESULTS} results"
    );
    let baseline = &subjects[0];
    let is_replay = |subject: &Results| matches!(subject.work, Work::Replay(_));
    for other in subjects {
        ensure!(
            is_replay(other) == is_replay(baseline),
            "of {} and {}, one is a replay's report and one a benchmark's result",
            baseline.label,
            other.label
        );
    }
    ensure!(
        is_replay(baseline) || rules.deadline.is_none(),
        "a deadline applies to replays, not to benchmarks"
    );
    let rankings = match subjects.len() {
        2 => Vec::new(),
        _ => rank(subjects, rules)?,
    };
    let comparisons = match rankings.len() {
        0 | 1 => &subjects[1..],
        _ => &[],
    };
    let comparisons = (comparisons.iter())
        .map(|candidate| comparison::compare(baseline, candidate, rules))
        .collect::<Result<Vec<_>>>()?;
    let agreements = rankings
        .iter()
        .filter_map(|ranking| ranking.agreement.as_ref());
    let verdicts = (comparisons.iter().map(|comparison| comparison.verdict))
        .chain(agreements.map(|agreement| agreement.verdict));
    Ok(Outcome {
        verdict: verdicts.max().unwrap_or(Conclusion::Inconclusive),
        comparisons,
        rankings,
    })
}

/// Nothing, unless all did the same work or the start of it.
fn rank(subjects: &[Results], rules: &Rules) -> Result<Vec<Ranking>> {
    let mut by_length = BTreeMap::<_, Vec<&Results>>::new();
    let mut is_whole_played = false;
    for subject in subjects {
        let length = match (&subject.work, &subjects[0].work) {
            _ if subject.optimised != subjects[0].optimised => return Ok(Vec::new()),
            (Work::Replay(ours), Work::Replay(first)) if ours.hash == first.hash => {
                is_whole_played |= ours.played_us == ours.duration_us;
                ours.played_us
            }
            (ours, first) if ours == first => 0,
            _ => return Ok(Vec::new()),
        };
        by_length.entry(Reverse(length)).or_default().push(subject);
    }
    let groups: Vec<_> = by_length.into_values().collect();
    let key = ranking::key(groups[0][0], rules)?;
    let longest = Ranking::new(&groups[0], key, rules);
    let shortened = groups[1..].iter().map(|group| {
        let mut ranking = Ranking::new(group, key, rules);
        ranking.agreement = Some(match is_whole_played {
            true => ranking.against(&longest),
            false => Agreement {
                verdict: Conclusion::Inconclusive,
                reason: "no report is of the whole trace".into(),
            },
        });
        ranking
    });
    let mut rankings: Vec<_> = shortened.collect();
    rankings.insert(0, longest);
    Ok(rankings)
}
