//! `grainline bench flow`: what flows cost on one host. This crate's Rust API is internal.

mod cost;
mod fixture;

use anyhow::Result;
use grainline_bench::{Options, Report};

/// The benchmark's arguments.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Options,
}

type Case = fn(&Options, &mut Report) -> Result<()>;

const CASES: [(&str, Case); 1] = [("cost", cost::run)];

/// Runs the chosen cases and prints the report.
pub fn run(args: &Args) -> Result<()> {
    let options = &args.common;
    options.require_known(&CASES.map(|(name, _)| name))?;
    let mut report = Report::new("flow");
    for (name, case) in CASES {
        if options.wants(name) {
            case(options, &mut report)?;
        }
    }
    report.finish(options)
}
