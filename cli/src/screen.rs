//! A full-screen view that gives the terminal back as it was.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use unicode_width::UnicodeWidthChar;

/// The alternate screen, with the cursor hidden and keys delivered as they are pressed.
pub struct Screen {
    keyboard: Option<Termios>,
}

impl Screen {
    /// Takes over the terminal, if standard output is a capable one.
    pub fn open() -> io::Result<Option<Self>> {
        if !io::stdout().is_terminal() || std::env::var("TERM").is_ok_and(|term| term == "dumb") {
            return Ok(None);
        }
        let screen = Self {
            keyboard: termios::tcgetattr(io::stdin()).ok(),
        };
        if let Some(mut modes) = screen.keyboard.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            // Ctrl-Z would hand the shell a terminal in this state.
            modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        send("\x1b[?1049h\x1b[?25l")?;
        Ok(Some(screen))
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        match termios::tcgetwinsize(io::stdout()) {
            Ok(size) if size.ws_col > 0 => (size.ws_col.into(), size.ws_row.into()),
            _ => (80, 24),
        }
    }

    /// Replaces the screen's content. Each line comes with its SGR style, such as `1` for bold.
    pub fn draw<'a>(&self, lines: impl Iterator<Item = (&'a str, &'a str)>) -> io::Result<()> {
        let (columns, rows) = self.size();
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let mut frame = String::new();
        let mut lines = lines.fuse();
        for row in 1..=rows {
            let (style, text) = lines.next().unwrap_or_default();
            frame += &format!("\x1b[{row}H\x1b[2K\x1b[{}m", if plain { "" } else { style });
            let mut used = 0;
            frame.extend(text.chars().take_while(|character| {
                used += character.width().unwrap_or(0);
                used <= columns
            }));
            frame += "\x1b[m";
        }
        send(&frame)
    }

    /// Waits up to `limit` for a key.
    pub fn key(&self, limit: Duration) -> Option<u8> {
        if self.keyboard.is_none() {
            std::thread::sleep(limit);
            return None;
        }
        let stdin = io::stdin();
        let limit = Timespec::try_from(limit).ok()?;
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&limit)) != Ok(1) {
            return None;
        }
        // A terminal that has hung up reads as `q`.
        let mut key = [b'q'];
        let _ = rustix::io::read(&stdin, &mut key);
        Some(key[0])
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = send("\x1b[?25h\x1b[?1049l");
        if let Some(modes) = &self.keyboard {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, modes);
        }
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
