//! `grainline canary compare`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use grainline_canary::compare::{Conclusion, MAX_RESULTS, Results, Rules, compare};
use grainline_media::units::parse_duration;

use super::tables;
use crate::output;

/// Judge replays' reports, or `bench --json` results, against the first, and rank them
///
/// The exit status is 0 for pass, 3 for fail and 4 for inconclusive. Given the same configurations
/// at several lengths of one trace, the verdict is whether the shortened trace ranks them as the
/// whole one does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline canary compare old.json new.json --deadline 20ms
  grainline canary compare lanes-1.json lanes-2.json lanes-4.json --by 'video latency p50'
  grainline canary compare whole-*.json short-*.json
  grainline canary compare bench-before.json bench-after.json --only wake --tolerance 20%")]
pub struct Args {
    /// The baseline, then the candidates. A folder stands for the repeats in it
    #[arg(value_name = "FILE", required = true, num_args = 2..=MAX_RESULTS)]
    files: Vec<PathBuf>,
    /// How much worse than the baseline a figure may be [default: 10%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    tolerance: Option<f64>,
    /// How much more than that a replay's latency may be [default: 0.1ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    slack: Option<Duration>,
    /// How late 99% of a replay's commits may be for its timing to count as kept [default: 2ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lateness: Option<Duration>,
    /// Fail a replay in which a commit reached its reader this long after it was due
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<Duration>,
    /// Judge only losses and the figures with this in their name; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// The figure to rank by [default: the first latency p99, or a benchmark's first result]
    #[arg(long, value_name = "TEXT")]
    by: Option<String>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let subjects = args.files.iter().map(|path| Results::read(path));
    let usual = Rules::default();
    let rules = Rules {
        tolerance: args.tolerance.unwrap_or(usual.tolerance),
        slack: args.slack.unwrap_or(usual.slack),
        lateness: args.lateness.unwrap_or(usual.lateness),
        deadline: args.deadline,
        only: args.only,
        by: args.by,
    };
    let outcome = compare(&subjects.collect::<Result<Vec<_>>>()?, &rules)?;
    let printed = match args.json {
        true => output::json(&outcome),
        false => tables::outcome(&outcome),
    };
    match printed {
        // A closed pipe must not turn a fail into a success.
        Err(error) if !output::is_broken_pipe(&error) => Err(error),
        _ => Ok(ExitCode::from(match outcome.verdict {
            Conclusion::Pass => 0,
            Conclusion::Fail => 3,
            Conclusion::Inconclusive => 4,
        })),
    }
}

/// The sign is required, since 0.1 could be meant as a tenth or as a thousandth.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text
        .trim()
        .strip_suffix('%')
        .map(|number| number.trim().parse())
    {
        Some(Ok(percent @ 0.0..=1000.0)) => Ok(percent / 100.0),
        _ => Err("expected a percentage from 0% to 1000%, with its sign"),
    }
}
