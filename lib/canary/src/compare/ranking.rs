//! Several configurations in order, and whether a shortened trace gives the same order.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::figure::{Figure, FigureKind};
use super::results::{Results, Work};
use super::statistics::Spread;
use super::validity::{doubts, faults};
use super::{Conclusion, Rules};

/// Configurations that did the same work, best first.
#[derive(Debug, Serialize)]
pub struct Ranking {
    /// How much of the trace they played; none for benchmarks.
    pub played_us: Option<u64>,
    /// The figure that they are ranked by.
    pub figure: String,
    /// Its unit.
    pub unit: String,
    /// The configurations.
    pub places: Vec<RankedEntry>,
    /// Why the order may mislead.
    pub doubts: Vec<String>,
    /// For a shortened trace, whether it ranks them as the whole one does.
    pub agreement: Option<Agreement>,
    /// The names of each two configurations of which the first is shown to be the better.
    #[serde(skip)]
    leads: BTreeSet<(String, String)>,
}

/// One configuration in a [`Ranking`].
#[derive(Debug, Serialize)]
pub struct RankedEntry {
    /// One more than the number of those shown to be better, so that ties share a rank.
    pub rank: usize,
    /// The configuration.
    pub name: String,
    /// Its file.
    pub file: String,
    /// The figure, if it has it.
    pub value: Option<Spread>,
    /// Whether it was without loss, wrong byte and missed deadline. The others rank last.
    pub clean: bool,
}

/// How a shortened trace's ranking stands to the whole one's.
#[derive(Debug, Serialize)]
pub struct Agreement {
    /// Pass for the same order, fail if two configurations change places.
    pub verdict: Conclusion,
    /// The same in words.
    pub reason: String,
}

/// The figure that `rules` name; by default the first 99th percentile, or a benchmark's first.
pub(super) fn key<'a>(subject: &'a Results, rules: &Rules) -> Result<&'a Figure> {
    let figures = &subject.figures;
    let Some(text) = &rules.by else {
        let mut latencies = figures
            .iter()
            .filter(|figure| figure.kind == FigureKind::Latency);
        let tail = latencies.find(|figure| figure.name.ends_with("p99"));
        return tail.or(figures.first()).context("there is no figure");
    };
    let mut matches = figures.iter().filter(|figure| figure.name.contains(text));
    let exact = figures.iter().find(|figure| figure.name == *text);
    match (exact, matches.next(), matches.next()) {
        (Some(figure), ..) | (None, Some(figure), None) => Ok(figure),
        (None, Some(a), Some(b)) => bail!("--by {text:?} fits both {:?} and {:?}", a.name, b.name),
        _ => bail!("no figure of {} has {text:?} in its name", subject.label),
    }
}

impl Ranking {
    pub(super) fn new(subjects: &[&Results], key: &Figure, rules: &Rules) -> Self {
        let entries = subjects.iter().map(|subject| {
            let figure = subject.figure_like(key);
            let place = RankedEntry {
                rank: 1,
                name: subject.name.as_ref().unwrap_or(&subject.label).clone(),
                file: subject.label.clone(),
                value: figure.map(Figure::spread),
                clean: subject.total(|medium| medium.lost) == 0
                    && faults(subject, rules).is_empty(),
            };
            (place, figure)
        });
        let mut entries: Vec<_> = entries.collect();
        let cost = |figure: Option<&Figure>| {
            let mean = figure.map(|figure| figure.worse() * figure.spread().mean);
            mean.filter(|mean| !mean.is_nan()).unwrap_or(f64::INFINITY)
        };
        let (tests, mut leads) = (entries.len() * (entries.len() - 1), BTreeSet::new());
        for a in 0..entries.len() {
            for b in (0..entries.len()).filter(|&b| b != a) {
                let ((ours, our_figure), (theirs, their_figure)) = (&entries[a], &entries[b]);
                let is_ahead = match our_figure.zip(*their_figure) {
                    _ if ours.clean != theirs.clean => ours.clean,
                    Some((ours, theirs)) => ours.judge(theirs, rules, tests) == Conclusion::Fail,
                    None => false,
                };
                if is_ahead {
                    leads.insert((ours.name.clone(), theirs.name.clone()));
                    entries[b].0.rank += 1;
                }
            }
        }
        entries.sort_by(|a, b| (a.0.rank.cmp(&b.0.rank)).then(cost(a.1).total_cmp(&cost(b.1))));
        let mut doubts: Vec<_> = subjects
            .iter()
            .flat_map(|subject| doubts(subject, rules))
            .collect();
        let corrupt = subjects
            .iter()
            .filter(|subject| subject.total(|medium| medium.wrong_bytes) > 0);
        doubts.extend(corrupt.map(|subject| format!("{} had wrong bytes", subject.label)));
        let unmeasured = entries
            .iter()
            .filter(|(_, figure)| cost(*figure).is_infinite());
        doubts.extend(unmeasured.map(|(place, _)| format!("{} lacks {}", place.file, key.name)));
        Self {
            played_us: match &subjects[0].work {
                Work::Replay(played) => Some(played.played_us),
                Work::Benchmark(_) => None,
            },
            figure: key.name.clone(),
            unit: key.unit.clone(),
            places: entries.into_iter().map(|(place, _)| place).collect(),
            doubts,
            agreement: None,
            leads,
        }
    }

    fn names(&self) -> BTreeSet<&String> {
        self.places.iter().map(|place| &place.name).collect()
    }

    /// Sets this ranking, of a shortened trace, against that of the `whole`.
    pub(super) fn against(&self, whole: &Self) -> Agreement {
        let open = |reason: String| (Conclusion::Inconclusive, reason);
        let mut leads = whole.leads.iter();
        let reversed = leads.find(|(a, b)| self.leads.contains(&(b.clone(), a.clone())));
        let is_ambiguous = |ranking: &Self| ranking.names().len() < ranking.places.len();
        let (verdict, reason) = if is_ambiguous(self) || is_ambiguous(whole) {
            open("two reports of one length have the same name; replay with --name".into())
        } else if let Some(odd) = self.names().symmetric_difference(&whole.names()).next() {
            open(format!("{odd:?} was played at only one of the lengths"))
        } else if let Some((a, b)) = reversed {
            let reason =
                format!("it puts {b:?} before {a:?}, and the whole trace does the reverse");
            (Conclusion::Fail, reason)
        } else if let Some((a, b)) = self.leads.symmetric_difference(&whole.leads).next() {
            open(format!("only one of the lengths tells {a:?} from {b:?}"))
        } else if whole.leads.is_empty() {
            open("neither length tells any two configurations apart".into())
        } else if !(self.doubts.is_empty() && whole.doubts.is_empty()) {
            open("the order is the same, but it rests on doubtful runs".into())
        } else {
            (
                Conclusion::Pass,
                "it ranks them as the whole trace does".into(),
            )
        };
        Agreement { verdict, reason }
    }
}
