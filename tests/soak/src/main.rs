//! Runs Grainline's programs with self-checking media while a seeded schedule harms them.
//! See `docs/internals/contributing.md`.

mod campaign;
mod clients;
mod media;
mod message;
mod options;
mod plant;
mod report;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use options::Options;

fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(options: Options) -> Result<ExitCode> {
    if let Some(assignment) = &options.act {
        return clients::act(serde_json::from_str(assignment)?).map(|()| ExitCode::SUCCESS);
    }
    let report = campaign::run(&options)?;
    match options.json {
        true => println!(
            "{}",
            serde_json::to_string_pretty(&report).context("the report")?
        ),
        false => print!("{report}"),
    }
    Ok(ExitCode::from(u8::from(!report.passed)))
}
