//! One line of progress on a terminal, with remarks above it.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use grainline::text::Printable;
use grainline_program::output;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const INTERVAL: Duration = Duration::from_millis(250);

/// When it was last drawn.
#[derive(Default)]
pub struct Progress(Option<Instant>);

impl Progress {
    pub fn show<T: Display>(&mut self, text: impl FnOnce() -> T) {
        if self.0.is_none_or(|drawn| drawn.elapsed() > INTERVAL) {
            self.0 = Some(Instant::now());
            // With wrapping off, a terminal of any width can draw over it.
            draw(&format!("\x1b[?7l{}\x1b[?7h", Printable(text())));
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
    let has_room = poll(
        &mut [PollFd::new(&terminal, PollFlags::OUT)],
        Some(&Timespec::default()),
    ) == Ok(1);
    // A terminal that is paused must not hold the media up.
    if has_room && terminal.is_terminal() {
        let _ = terminal.write_all(format!("\r\x1b[K{text}").as_bytes());
    }
}

pub fn note(text: impl Display) {
    draw("");
    output::note(text);
}

/// Prints a result. The media matters more than whether anybody reads it.
pub fn result(text: impl Display) {
    draw("");
    let _ = output::line(text);
}

/// Such as `1:02:03.4`.
pub fn clock(seconds: f64) -> String {
    let tenths = (seconds * 10.0).round() as u64;
    let (hours, minutes, seconds) = (tenths / 36_000, tenths / 600 % 60, tenths / 10 % 60);
    format!("{hours}:{minutes:02}:{seconds:02}.{}", tenths % 10)
}
