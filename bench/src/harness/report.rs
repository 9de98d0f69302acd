//! A benchmark's results, as a table and as JSON.

use std::fmt;
use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::harness::options::Options;
use crate::harness::samples::Samples;
use grainline_health::hardware;

/// The JSON report's `version`. Adding a field does not change it.
pub const REPORT_VERSION: u32 = 1;

/// Which way a figure improves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    /// Times, costs and counts.
    Lower,
    /// Rates.
    Higher,
}

/// One entry of `results`: a figure, and the rounds that it is the median of.
#[derive(Debug, Clone, Serialize)]
pub struct Measurement {
    name: String,
    unit: String,
    better: Better,
    value: f64,
    samples: Samples,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

impl Measurement {
    /// A figure with one sample a round. Its name must be unique in the report.
    pub fn new(name: impl Into<String>, unit: &str, better: Better, rounds: &Samples) -> Self {
        Self {
            name: name.into(),
            unit: unit.to_owned(),
            better,
            value: rounds.median(),
            samples: rounds.clone(),
            extra: Map::new(),
        }
    }

    /// A figure that was measured once.
    pub fn single(name: impl Into<String>, unit: &str, better: Better, value: f64) -> Self {
        Self::new(name, unit, better, &vec![value].into())
    }

    /// Adds a field to the JSON object. The table shows a field called `note`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.extra.insert(key.to_owned(), value.into());
        self
    }
}

/// A measured figure beside the limit that it should keep.
#[derive(Debug, Clone, Serialize)]
pub struct Target {
    name: String,
    measured: f64,
    relation: &'static str,
    limit: f64,
    met: bool,
}

impl Target {
    /// Met if `measured >= limit`.
    pub fn at_least(name: impl Into<String>, measured: f64, limit: f64) -> Self {
        Self {
            name: name.into(),
            measured,
            relation: ">=",
            limit,
            met: measured >= limit,
        }
    }

    /// Met if `measured <= limit`.
    pub fn at_most(name: impl Into<String>, measured: f64, limit: f64) -> Self {
        Self {
            name: name.into(),
            measured,
            relation: "<=",
            limit,
            met: measured <= limit,
        }
    }
}

#[derive(Debug, Clone, Serialize)]
struct Skip {
    name: String,
    reason: String,
}

/// Everything that one run of a benchmark found. It displays as a table.
#[derive(Debug, Clone)]
pub struct Report {
    benchmark: String,
    started: u64,
    hardware: Map<String, Value>,
    results: Vec<Measurement>,
    /// A benchmark's own table, and how many of the results it stands for.
    table: (String, usize),
    targets: Vec<Target>,
    skipped: Vec<Skip>,
}

impl Report {
    /// An empty report. Make it before measuring: it notes the machine's load.
    pub fn new(benchmark: &str) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            benchmark: benchmark.to_owned(),
            started: now.unwrap_or_default().as_secs(),
            hardware: hardware::describe(),
            results: Vec::new(),
            table: Default::default(),
            targets: Vec::new(),
            skipped: Vec::new(),
        }
    }

    /// Adds to the description of the machine, for instance its GPU or a library's version.
    pub fn describe(&mut self, key: &str, value: impl Into<Value>) {
        self.hardware.insert(key.to_owned(), value.into());
    }

    /// Adds a result.
    pub fn add(&mut self, measurement: Measurement) {
        self.results.push(measurement);
    }

    /// Prints `table` in place of the results added so far. The JSON form still has them.
    pub fn tabulate(&mut self, table: String) {
        self.table = (table, self.results.len());
    }

    /// Adds a target.
    pub fn target(&mut self, target: Target) {
        self.targets.push(target);
    }

    /// Records that something could not be measured here.
    pub fn skip(&mut self, name: impl Into<String>, reason: impl fmt::Display) {
        self.skipped.push(Skip {
            name: name.into(),
            reason: format!("{reason:#}"),
        });
    }

    /// The report in its versioned form.
    pub fn to_json(&self) -> Value {
        json!({
            "format": "grainline-bench",
            "version": REPORT_VERSION,
            "benchmark": self.benchmark,
            "grainline": env!("CARGO_PKG_VERSION"),
            "optimised": !cfg!(debug_assertions),
            "started_unix": self.started,
            "hardware": self.hardware,
            "results": self.results,
            "targets": self.targets,
            "skipped": self.skipped,
        })
    }

    /// Prints the report, and saves it for `--output`. With `--check`, a missed target is an error.
    pub fn finish(&self, options: &Options) -> Result<()> {
        let mut stdout = std::io::stdout().lock();
        if options.json {
            writeln!(stdout, "{:#}", self.to_json())?;
        } else {
            write!(stdout, "{self}")?;
        }
        if let Some(path) = &options.output {
            std::fs::write(path, format!("{:#}\n", self.to_json()))
                .with_context(|| format!("cannot write the report to {path:?}"))?;
        }
        let missed = self.targets.iter().filter(|target| !target.met).count();
        ensure!(
            !options.check || missed == 0,
            "{missed} of {} targets missed",
            self.targets.len()
        );
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        writeln!(f, "grainline bench {}", self.benchmark)?;
        for (key, value) in &self.hardware {
            writeln!(f, "  {}: {}", key.replace('_', " "), plain(value))?;
        }
        if cfg!(debug_assertions) {
            writeln!(f, "  This build is not optimised: its times mean little.")?;
        }

        let (table, listed) = (&self.table.0, &self.results[self.table.1..]);
        if !table.is_empty() {
            write!(f, "\n{table}")?;
        }
        let results = listed.iter().map(|result| &result.name);
        let names = results.chain(self.targets.iter().map(|target| &target.name));
        let width = names.map(|name| name.chars().count()).fold(6, usize::max);
        if !listed.is_empty() {
            writeln!(f, "\n{:width$}  {:>10} {:8} range", "result", "median", "")?;
        }
        for result in listed {
            let range = match result.samples.values() {
                [] | [_] => String::new(),
                _ => format!(
                    "{} to {}",
                    figure(result.samples.min()),
                    figure(result.samples.max())
                ),
            };
            let note = result.extra.get("note").map(plain).unwrap_or_default();
            let (name, value, unit) = (&result.name, figure(result.value), &result.unit);
            let line = format!("{name:width$}  {value:>10} {unit:8} {range:16} {note}");
            writeln!(f, "{}", line.trim_end())?;
        }
        if !self.targets.is_empty() {
            writeln!(f, "\n{:width$}  {:>10} limit", "target", "measured")?;
        }
        for target in &self.targets {
            let limit = format!("{} {}", target.relation, figure(target.limit));
            let verdict = if target.met { "met" } else { "MISSED" };
            let (name, measured) = (&target.name, figure(target.measured));
            writeln!(f, "{name:width$}  {measured:>10} {limit:8} {verdict}")?;
        }
        if !self.skipped.is_empty() {
            writeln!(f)?;
        }
        for skip in &self.skipped {
            writeln!(f, "skipped {}: {}", skip.name, skip.reason)?;
        }
        Ok(())
    }
}

/// At least three significant digits, and no decimals on a whole number.
fn figure(value: f64) -> String {
    if value.fract() == 0.0 || !value.is_finite() {
        return format!("{value}");
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_hold_results_targets_and_skips() {
        let mut report = Report::new("example");
        let rounds = vec![3.0, 1.0, 2.5].into();
        report.add(Measurement::new("read", "ns", Better::Lower, &rounds).with("bytes", 64));
        report.target(Target::at_least("ratio", 0.8512, 0.9));
        report.skip("gpu", "no device");

        let json = report.to_json();
        let read = json!({"name": "read", "unit": "ns", "better": "lower", "value": 2.5,
            "samples": [3.0, 1.0, 2.5], "bytes": 64});
        assert_eq!(json["results"], json!([read]));
        assert_eq!(json["targets"][0]["met"], false);
        let table = report.to_string();
        assert!(table.contains("0.851 >= 0.900 MISSED"), "{table}");
        assert!(table.contains("skipped gpu: no device"), "{table}");
    }

    #[test]
    fn a_report_is_saved_even_when_its_check_fails() {
        let scratch = crate::harness::Scratch::new().unwrap();
        let path = scratch.path().join("report.json");
        let mut report = Report::new("example");
        report.target(Target::at_least("ratio", 0.5, 0.9));
        let options = Options {
            output: Some(path.clone()),
            check: true,
            ..Options::default()
        };

        let error = report.finish(&options).unwrap_err();
        assert_eq!(error.to_string(), "1 of 1 targets missed");
        let saved: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(saved, report.to_json());
    }

    #[test]
    fn a_figure_that_was_not_measured_meets_nothing() {
        assert!(!Target::at_most("", f64::NAN, 1.0).met);
        assert!(!Target::at_least("", f64::NAN, 1.0).met);
    }
}
