//! `grainline canary`

mod compare;
mod record;
mod replay;
mod tables;

use std::process::ExitCode;

use anyhow::Result;
use tracing::level_filters::LevelFilter;

/// Find out whether a host or a link will carry a show, before moving it there
///
/// Record the show's timing once, replay it where it runs now and where it is to run, and compare.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline canary record --domain /dev/shm/mxl --duration 1min --output show.trace
  grainline canary replay show.trace --output old.json
  grainline canary replay show.trace --output new.json    # on the new host
  grainline canary compare old.json new.json")]
pub struct Args {
    #[command(subcommand)]
    step: Step,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process has one of these")]
enum Step {
    Record(record::Args),
    Replay(replay::Args),
    Compare(compare::Args),
}

impl Args {
    pub fn usual_log_level(&self) -> LevelFilter {
        match self.step {
            // Each run opens and closes a link, which the link would warn of. The report has the rest.
            Step::Replay(_) => LevelFilter::ERROR,
            _ => LevelFilter::INFO,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.step {
        Step::Record(args) => record::run(args).map(|()| ExitCode::SUCCESS),
        Step::Replay(args) => replay::run(args).map(|()| ExitCode::SUCCESS),
        Step::Compare(args) => compare::run(args),
    }
}
