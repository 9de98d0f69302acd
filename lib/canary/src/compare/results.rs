//! A replay's report or a benchmark's result, reduced to what is compared.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use serde::Deserialize;
use statrs::statistics::{Data, Median};

use super::figure::{Figure, FigureKind};
use crate::file::{self, Document, Format, clip};
use crate::report::{Medium, Played, Report, Run};

const MAX_MEBIBYTES: u64 = 16;
const MAX_FIGURES: usize = 2000;
const MAX_FILES: usize = 100;

/// What was measured. Only results of the same work can be compared.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Work {
    Replay(Played),
    Benchmark(String),
}

/// One side of a comparison.
#[derive(Clone, Debug)]
pub struct Results {
    /// The path that it was read from.
    pub(super) label: String,
    /// A replay's configuration.
    pub(super) name: Option<String>,
    pub(super) work: Work,
    pub(super) optimised: bool,
    pub(super) figures: Vec<Figure>,
    /// A replay's.
    pub(super) runs: Vec<Run>,
    pub(super) cut_short: Option<String>,
}

#[derive(Deserialize)]
struct Benchmark {
    benchmark: String,
    optimised: bool,
    results: Vec<Measurement>,
}

#[derive(Deserialize)]
struct Measurement {
    name: String,
    unit: String,
    better: Better,
    samples: Vec<Option<f64>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Better {
    Lower,
    Higher,
}

impl Results {
    /// Reads a file, or pools the `.json` files of a folder as repeats of one measurement.
    pub fn read(path: &Path) -> Result<Self> {
        let label = path.display().to_string();
        let subject = match path.is_dir() {
            true => Self::read_folder(path),
            false => file::read(path, MAX_MEBIBYTES).and_then(|bytes| Self::parse("", bytes)),
        };
        let subject = subject.with_context(|| format!("cannot compare {path:?}"))?;
        Ok(Self { label, ..subject })
    }

    /// [`read`](Self::read) for a file's bytes.
    pub fn parse(label: &str, bytes: Vec<u8>) -> Result<Self> {
        let document = Document::new(bytes)?;
        let subject = match document.format {
            Format::Report => Self::of_report(label, document.parse()?)?,
            Format::Bench => Self::of_benchmark(label, document.parse()?),
            Format::Trace => bail!("it is a trace; replay it, and compare the report"),
        };
        let figures = &subject.figures;
        ensure!(!figures.is_empty(), "it has no results");
        ensure!(
            figures.len() <= MAX_FIGURES,
            "it has more than the limit of {MAX_FIGURES} results"
        );
        let mut names = BTreeSet::new();
        match figures.iter().find(|figure| !names.insert(&figure.name)) {
            Some(twin) => bail!("it has two results called {:?}", clip(&twin.name)),
            None => Ok(subject),
        }
    }

    fn of_benchmark(label: &str, benchmark: Benchmark) -> Self {
        let figures = benchmark.results.into_iter().map(|result| Figure {
            name: result.name,
            unit: result.unit,
            kind: match result.better {
                Better::Lower => FigureKind::Lower,
                Better::Higher => FigureKind::Higher,
            },
            samples: (result
                .samples
                .iter()
                .map(|sample| sample.unwrap_or(f64::NAN)))
            .collect(),
            bias: 0.0,
        });
        Self {
            label: label.into(),
            name: None,
            work: Work::Benchmark(benchmark.benchmark),
            optimised: benchmark.optimised,
            figures: figures.collect(),
            runs: Vec::new(),
            cut_short: None,
        }
    }

    fn of_report(label: &str, report: Report) -> Result<Self> {
        let (has, wanted) = (report.runs.len(), report.runs_wanted as usize);
        ensure!(
            has == wanted || (has < wanted && report.cut_short.is_some()),
            "it has {has} runs where {wanted} were made, so it was edited"
        );
        for (number, run) in (1..).zip(&report.runs) {
            let is_sound =
                |medium: &Medium| medium.lost <= medium.commits && medium.lateness_us.is_some();
            ensure!(
                run.clock_uncertainty_us >= 0.0
                    && run.media.values().all(is_sound)
                    && run.media.keys().eq(report.runs[0].media.keys()),
                "run {number} is damaged: its figures are missing or impossible"
            );
        }
        Ok(Self {
            label: label.into(),
            name: Some(report.name),
            work: Work::Replay(report.trace),
            optimised: report.optimised,
            figures: figures_of(&report.runs),
            runs: report.runs,
            cut_short: report.cut_short,
        })
    }

    fn read_folder(folder: &Path) -> Result<Self> {
        let mut paths: Vec<PathBuf> = Vec::new();
        for entry in std::fs::read_dir(folder)? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let name = name.to_string_lossy().to_lowercase();
            if name.ends_with(".json") && !name.starts_with('.') {
                paths.push(path);
            }
            ensure!(
                paths.len() <= MAX_FILES,
                "it has more than the limit of {MAX_FILES} files"
            );
        }
        paths.sort();
        let mut pool: Option<Self> = None;
        let mut seen = BTreeSet::new();
        for path in paths {
            let add = || {
                let bytes = file::read(&path, MAX_MEBIBYTES)?;
                // Copies would pass for repeats without any spread.
                ensure!(
                    seen.insert(digest(&SHA256, &bytes).as_ref().to_vec()),
                    "it is a copy of another file in the folder, and no repeat"
                );
                let one = Self::parse("", bytes)?.with_rounds_merged();
                match pool {
                    Some(pool) => pool.pooled(one),
                    None => Ok(one),
                }
            };
            pool = Some(add().with_context(|| format!("{path:?}"))?);
        }
        pool.context("it has no .json file")
    }

    /// A benchmark's rounds share one process and its luck, so in a pool each file is one sample.
    fn with_rounds_merged(mut self) -> Self {
        if let Work::Benchmark(_) = self.work {
            for figure in &mut self.figures {
                let rounds = std::mem::take(&mut figure.samples);
                figure.samples = vec![match rounds.iter().any(|round| round.is_nan()) {
                    true => f64::NAN,
                    false => Data::new(rounds).median(),
                }];
            }
        }
        self
    }

    fn pooled(mut self, other: Self) -> Result<Self> {
        let differs = "it is no repeat of the folder's other files";
        ensure!(
            (&self.work, &self.name, self.optimised) == (&other.work, &other.name, other.optimised),
            differs
        );
        if let Work::Replay(_) = self.work {
            self.runs.extend(other.runs);
            self.cut_short = self.cut_short.or(other.cut_short);
            self.figures = figures_of(&self.runs);
            return Ok(self);
        }
        ensure!(self.figures.len() == other.figures.len(), differs);
        for (figure, more) in self.figures.iter_mut().zip(other.figures) {
            ensure!(figure.is_like(&more), differs);
            figure.samples.extend(more.samples);
        }
        Ok(self)
    }

    pub(super) fn figure_like(&self, other: &Figure) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.is_like(other))
    }

    pub(super) fn total(&self, count: fn(&Medium) -> u64) -> u64 {
        let each = self.runs.iter().map(|run| run.total(count));
        each.fold(0, u64::saturating_add)
    }
}

fn figures_of(runs: &[Run]) -> Vec<Figure> {
    let bias = runs.iter().map(|run| run.clock_uncertainty_us).sum::<f64>() / runs.len() as f64;
    let mut figures = Vec::new();
    let mut add = |name: String, kind, sample: &dyn Fn(&Run) -> Option<f64>| {
        if runs.iter().any(|run| sample(run).is_some()) {
            let is_loss = kind == FigureKind::Loss;
            figures.push(Figure {
                name,
                unit: if is_loss { "commits" } else { "us" }.into(),
                kind,
                samples: (runs.iter().map(|run| sample(run).unwrap_or(f64::NAN))).collect(),
                bias: match kind {
                    FigureKind::Latency | FigureKind::Join => bias,
                    _ => 0.0,
                },
            });
        }
    };
    let mut media: Vec<_> = runs
        .iter()
        .take(1)
        .flat_map(|run| run.media.keys())
        .collect();
    media.sort_by_key(|name| *name != "video");
    for name in media {
        let latency = |run: &Run| run.media.get(name)?.latency_us;
        add(format!("{name} latency p50"), FigureKind::Latency, &|run| {
            Some(latency(run)?.p50)
        });
        add(format!("{name} latency p99"), FigureKind::Latency, &|run| {
            Some(latency(run)?.p99)
        });
        add(format!("{name} lost"), FigureKind::Loss, &|run| {
            Some(run.media.get(name)?.lost as f64)
        });
    }
    add("lateness".into(), FigureKind::Lateness, &|run| {
        Some(run.lateness_us())
    });
    add("join".into(), FigureKind::Join, &|run| run.join_us);
    figures
}
