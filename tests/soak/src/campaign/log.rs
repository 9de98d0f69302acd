//! A member's standard error: a pipe that the supervisor can fill, and stop reading.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};

const KEPT_LINES: usize = 12;

pub struct Log {
    /// Both ends, opened apart from the member's end, which blocks.
    pipe: File,
    is_blocked: bool,
    /// The last lines.
    text: Vec<u8>,
}

impl Log {
    /// For every process that `command` starts.
    pub fn of(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
        let pipe = rustix::fs::open(path, flags, Mode::empty())?.into();
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || Ok(rustix::stdio::dup2_stderr(&writer)?)) };
        Ok(Self {
            pipe,
            is_blocked: false,
            text: Vec::new(),
        })
    }

    /// Fills the pipe to its last byte, and says whether it was open before.
    pub fn block(&mut self) -> bool {
        self.drain();
        for length in [4096, 1] {
            while self.pipe.write(&[0; 4096][..length]).is_ok() {}
        }
        !std::mem::replace(&mut self.is_blocked, true)
    }

    pub fn unblock(&mut self) {
        self.is_blocked = false;
    }

    pub fn drain(&mut self) {
        // It fails once the pipe is empty, and keeps what it has read.
        let before = self.text.len();
        if self.is_blocked
            || self.pipe.read_to_end(&mut self.text).is_ok()
            || self.text.len() == before
        {
            return;
        }
        self.text.retain(|&byte| byte != 0);
        let ends = (0..self.text.len())
            .rev()
            .filter(|&at| self.text[at] == b'\n');
        if let Some(end) = { ends }.nth(KEPT_LINES) {
            self.text.drain(..=end);
        }
    }

    /// The last lines, indented. It unblocks the log.
    pub fn end(&mut self) -> String {
        self.unblock();
        self.drain();
        let text = String::from_utf8_lossy(&self.text);
        text.lines().flat_map(|line| ["\n    ", line]).collect()
    }
}
