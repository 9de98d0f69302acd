//! One line of progress on a terminal, with remarks above it.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use grainline::text::{Printable, clip};
use grainline_program::output;

const INTERVAL: Duration = Duration::from_millis(250);
/// A longer line would wrap on a usual terminal, and could not be drawn over.
const WIDTH: usize = 78;

pub struct Progress(Instant);

impl Progress {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn show(&mut self, text: impl Display) {
        if self.0.elapsed() > INTERVAL {
            self.0 = Instant::now();
            draw(clip(&Printable(text).to_string(), WIDTH));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        draw("");
    }
}

fn draw(text: &str) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        let _ = write!(terminal, "\r{text}\x1b[K");
    }
}

pub fn note(text: impl Display) {
    draw("");
    output::note(text);
}

/// Such as `1:02:03.4`.
pub fn clock(seconds: f64) -> String {
    let tenths = (seconds * 10.0).round() as u64;
    let (hours, minutes) = (tenths / 36_000, tenths / 600 % 60);
    format!(
        "{hours}:{minutes:02}:{:02}.{}",
        tenths / 10 % 60,
        tenths % 10
    )
}
