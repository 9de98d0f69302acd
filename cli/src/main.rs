//! The `grainline` command: arguments and printing. The work is done by the library crates.

#![deny(unsafe_code)]

mod arguments;
mod commands;
mod daemon;
mod demo;
mod external_programs;
mod flow_table;
mod network_view;
mod screen;
mod table;

use std::process::ExitCode;

use clap::Parser;
use grainline_program::{output, shutdown};

fn main() -> ExitCode {
    // Without this, a library that libfabric links takes SIGTERM for a moment as it loads.
    #[expect(unsafe_code)]
    // SAFETY: there is no other thread yet.
    unsafe {
        std::env::set_var("IPATH_NO_BACKTRACE", "1");
    }
    let command_line = commands::CommandLine::parse();
    grainline_program::run(command_line.usual_log_level(), || command_line.run())
}
