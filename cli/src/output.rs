//! Results go to standard output and remarks to standard error. Unlike `println!`, nothing here
//! panics on a closed pipe, and other people's text cannot act on the terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use grainline_tools::text::{Printable, acts_on_terminal};

/// Prints one line of results.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", Printable(text))
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut text = String::new();
    // JSON itself escapes only the ASCII control characters.
    for character in serde_json::to_string(value)?.chars() {
        if acts_on_terminal(character) {
            write!(text, "\\u{:04x}", u32::from(character))?;
        } else {
            text.push(character);
        }
    }
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints a remark or an error.
pub fn note(text: impl Display) {
    let line = format!("grainline: {}\n", Printable(text));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Whether the error is our own output's reader going away. A broken pipe that was given a
/// context, such as a socket's, is a real failure.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref());
    outermost.is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}
