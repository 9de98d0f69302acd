//! MXL's command-line tools. This crate's Rust API is internal.
//!
//! People's scripts parse these programs' output, so its wording and spacing are fixed.

mod address;
pub mod info;
pub mod interfaces;
pub mod probe;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use grainline::{Domain, Reader};

pub use address::Location;

/// What `--version` prints: the version of MXL that the tools stand in for.
const VERSION: &str = "1.2.0-dev+0 gc2661a9155f7";

/// Parses the arguments and runs a tool. Any failure is `ERROR: ...` on stderr and status 1.
pub fn main<Args: clap::Parser>(
    run: impl FnOnce(Args, &mut dyn Write) -> anyhow::Result<()>,
) -> ExitCode {
    let out = &mut io::stdout().lock();
    let command = Args::command().version(VERSION);
    let result = match command
        .try_get_matches()
        .and_then(|matches| Args::from_arg_matches(&matches))
    {
        Ok(args) => run(args, out),
        Err(error) => match error.kind() {
            clap::error::ErrorKind::DisplayVersion => {
                writeln!(out, "{VERSION}").map_err(Into::into)
            }
            clap::error::ErrorKind::DisplayHelp => error.print().map_err(Into::into),
            _ => Err(anyhow::anyhow!(
                "{}",
                error.to_string().trim_start_matches("error: ").trim_end()
            )),
        },
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of a pipe has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

fn report(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "ERROR: {error:#}");
}

fn open_flow(domain: &Domain, id: &str) -> anyhow::Result<Reader> {
    let open = || anyhow::Ok(domain.reader(id.parse()?)?);
    open().context("Failed to create flow reader")
}
