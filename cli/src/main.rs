//! The `grainline` command: arguments and printing. The work is done by the library crates.

#![deny(unsafe_code)]

mod arguments;
mod commands;
mod daemon;
mod flow_table;
mod logging;
mod output;
mod screen;
mod shutdown;
mod sibling;
mod table;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    // Without this, a library that libfabric links takes SIGTERM for a moment as it loads.
    #[expect(unsafe_code)]
    // SAFETY: there is no other thread yet.
    unsafe {
        std::env::set_var("IPATH_NO_BACKTRACE", "1");
    }
    let command_line = commands::CommandLine::parse();
    logging::start(command_line.usual_log_level());
    match command_line.run() {
        Ok(status) => status,
        // Whoever reads our output has seen enough, as with `grainline ls | head -1`.
        Err(error) if output::is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
