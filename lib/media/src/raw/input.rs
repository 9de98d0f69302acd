//! Raw media from a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use grainline::Interrupt;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::units::counted;

/// The default pipe holds 64 KiB, which makes a frame a hundred context switches.
pub(crate) const PIPE_SIZE: usize = 1 << 20;

/// A source of raw bytes whose waits can be interrupted.
#[derive(Debug)]
pub struct Input {
    name: String,
    file: File,
    /// The bytes to read, if this is a regular file.
    extent: Option<Range<u64>>,
    repeat: bool,
}

impl Input {
    /// Opens a file, or standard input for `-`. With `repeat` it starts again at its end.
    pub fn open(path: &Path, repeat: bool) -> Result<Self> {
        let (name, file) = if path == "-" {
            let duplicate = io::stdin().as_fd().try_clone_to_owned();
            ("standard input".to_owned(), duplicate.map(File::from))
        } else {
            (format!("{path:?}"), File::open(path))
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        Self::new(name, file, repeat)
    }

    /// Reads an open file, which errors call `name`.
    pub fn new(name: String, mut file: File, repeat: bool) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{name} is a directory, not raw media");
        ensure!(
            !file.is_terminal(),
            "{name} is a terminal; pipe raw media in or name a file"
        );
        let extent = if metadata.is_file() {
            let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Sequential);
            Some(file.stream_position()?..metadata.len())
        } else {
            ensure!(
                !repeat,
                "{name} cannot be read twice; --loop needs a regular file"
            );
            let _ = rustix::pipe::fcntl_setpipe_size(&file, PIPE_SIZE);
            None
        };
        Ok(Self {
            name,
            file,
            extent,
            repeat,
        })
    }

    /// Refuses a file that is not a whole number of units. A pipe shows that only at its end.
    pub(crate) fn expect_whole(&self, unit: &str, size: usize) -> Result<()> {
        let Some(extent) = &self.extent else {
            return Ok(());
        };
        let (length, size) = (extent.end.saturating_sub(extent.start), size as u64);
        if length == 0 || length % size != 0 {
            return Err(self.cut_short(
                unit,
                size as usize,
                length / size,
                (length % size) as usize,
            ));
        }
        Ok(())
    }

    /// The error for input that ends `rest` bytes into a unit.
    pub(crate) fn cut_short(
        &self,
        unit: &str,
        size: usize,
        whole: u64,
        rest: usize,
    ) -> anyhow::Error {
        let name = &self.name;
        if whole == 0 && rest == 0 {
            return anyhow::anyhow!("{name} is empty");
        }
        anyhow::anyhow!(
            "the last {unit} of {name} is short: it has {rest} of {size} bytes, after {}; \
             check that the input is raw and in the flow's format",
            counted(whole, &format!("whole {unit}"))
        )
    }

    /// Waits a moment, and tells whether a read would now return without blocking.
    pub fn is_ready(&self) -> Result<bool> {
        const MOMENT: Timespec = Timespec {
            tv_sec: 0,
            tv_nsec: 50_000_000,
        };
        if self.extent.is_some() {
            return Ok(true);
        }
        match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&MOMENT)) {
            Ok(0) | Err(Errno::INTR) => Ok(false),
            Ok(_) => Ok(true),
            Err(error) => bail!("cannot wait for {}: {error}", self.name),
        }
    }

    /// Waits until a read would not block.
    pub(crate) fn wait(&self, interrupt: &Interrupt) -> Result<()> {
        while !interrupt.is_raised() {
            if self.is_ready()? {
                return Ok(());
            }
        }
        Err(grainline::Error::Interrupted.into())
    }

    /// Reads until `buffer` is full or the input ends, and returns the length.
    pub fn fill(&mut self, buffer: &mut [u8], interrupt: &Interrupt) -> Result<usize> {
        self.transfer(buffer.len(), interrupt, |mut file, done| {
            file.read(&mut buffer[done..])
        })
    }

    /// As [`Self::fill`], with a `read` that is told how many bytes it has had.
    pub(crate) fn transfer(
        &mut self,
        length: usize,
        interrupt: &Interrupt,
        mut read: impl FnMut(&File, usize) -> io::Result<usize>,
    ) -> Result<usize> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        let mut done = 0;
        while done < length {
            self.wait(interrupt)?;
            match read(&self.file, done) {
                Ok(0) if self.repeat => self.rewind()?,
                Ok(0) => break,
                Ok(more) => done += more,
                Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => {}
                Err(error) => bail!("cannot read {}: {error}", self.name),
            }
        }
        Ok(done)
    }

    /// Throws away what a pipe holds now.
    pub fn discard_pending(&mut self) {
        let pending = rustix::io::ioctl_fionread(&self.file).unwrap_or(0);
        let _ = io::copy(&mut (&self.file).take(pending), &mut io::sink());
    }

    fn rewind(&mut self) -> Result<()> {
        let extent = self.extent.clone().unwrap_or_default();
        // Carrying on would shift every later frame.
        ensure!(
            self.file.stream_position()? == extent.end,
            "{} changed its size while it was being played",
            self.name
        );
        self.file.seek(SeekFrom::Start(extent.start))?;
        Ok(())
    }
}
