//! Results go to standard output and remarks to standard error. Unlike `println!`, nothing here
//! panics on a closed pipe, and other people's text cannot act on the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use grainline::text::{Printable, printable_json};

use crate::log;

/// Prints one line of results.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", Printable(text))
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(json_line(value)?.as_bytes())?)
}

fn json_line(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(printable_json(&serde_json::to_string(value)?) + "\n")
}

/// Prints a remark or an error. It waits only a moment for a standard error that nobody reads.
pub fn note(text: impl Display) {
    log::write_and_wait(format!("grainline: {}\n", Printable(text)));
}

/// Prints a value as one line of JSON on standard error, for when standard output carries media.
pub fn json_note(value: &impl serde::Serialize) -> anyhow::Result<()> {
    log::write_and_wait(json_line(value)?);
    Ok(())
}

/// Whether the error is our own output's reader going away. A broken pipe that was given a
/// context, such as a socket's, is a real failure.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref());
    outermost.is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}
