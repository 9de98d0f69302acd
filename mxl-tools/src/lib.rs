//! MXL's command-line tools. This crate's Rust API is internal.
//!
//! People's scripts parse these programs' output, so its wording and spacing are fixed.

pub mod data_probe;
pub mod fabrics_info;
pub mod info;
mod location;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::error::ErrorKind;
use grainline::{Domain, Reader};
use grainline_program::{LevelFilter, output};

use location::Location;

/// What `--version` prints: the version of MXL that the tools stand in for.
const VERSION: &str = "1.2.0-dev+0 gc2661a9155f7";

/// Parses the arguments and runs a tool. Any failure is `ERROR: ...` on stderr and status 1.
pub fn main<Args: clap::Parser>(
    run: impl FnOnce(Args, &mut dyn Write) -> anyhow::Result<()>,
) -> ExitCode {
    let parse_and_run = |out: &mut dyn Write| match Args::command()
        .version(VERSION)
        .try_get_matches()
    {
        Ok(matches) => run(Args::from_arg_matches(&matches)?, out),
        Err(error) if error.kind() == ErrorKind::DisplayVersion => Ok(writeln!(out, "{VERSION}")?),
        Err(error) if error.kind() == ErrorKind::DisplayHelp => Ok(error.print()?),
        Err(error) => bail!(
            "{}",
            error.to_string().trim_start_matches("error: ").trim_end()
        ),
    };
    grainline_program::run(LevelFilter::WARN, || {
        match parse_and_run(&mut io::stdout().lock()) {
            Err(error) if !output::is_broken_pipe(&error) => {
                report(&error);
                Ok(ExitCode::FAILURE)
            }
            _ => Ok(ExitCode::SUCCESS),
        }
    })
}

fn report(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "ERROR: {error:#}");
}

fn open_flow(domain: &Domain, id: &str) -> anyhow::Result<Reader> {
    let open = || anyhow::Ok(domain.reader(id.parse()?)?);
    open().context("Failed to create flow reader")
}
