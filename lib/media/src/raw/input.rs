//! Raw media from a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use grainline::Interrupt;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{PIPE_SIZE, containers};
use crate::units::counted;

/// A source of raw bytes whose waits can be interrupted.
#[derive(Debug)]
pub struct Input {
    name: String,
    file: File,
    /// The bytes to read, if this is a regular file.
    extent: Option<Range<u64>>,
    repeat: bool,
    path: PathBuf,
    /// Its first bytes have yet to show that it is raw media.
    unchecked: bool,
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
        Ok(Self {
            path: path.to_owned(),
            ..Self::new(name, file, repeat)?
        })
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
            path: PathBuf::new(),
            unchecked: false,
        })
    }

    /// Refuses a container such as WAV: a file now, and a pipe at the first [`Self::fill`].
    pub(super) fn expect_raw(&mut self) -> Result<()> {
        let Some(extent) = &self.extent else {
            self.unchecked = true;
            return Ok(());
        };
        let mut head = [0; containers::HEAD];
        let length = self.file.read_at(&mut head, extent.start)?;
        self.refuse_container(&head[..length])
    }

    pub(super) fn is_unchecked(&self) -> bool {
        self.unchecked
    }

    fn refuse_container(&self, head: &[u8]) -> Result<()> {
        match containers::by_content(&self.path, head) {
            None => Ok(()),
            Some(format) => bail!(
                "{} holds {format}, not raw media: use `grainline play`, or decode it first",
                self.name
            ),
        }
    }

    /// Refuses a file that is not a whole number of units. A pipe shows that only at its end.
    pub(super) fn expect_whole(&self, unit: &str, size: usize) -> Result<()> {
        match &self.extent {
            Some(extent) => self.check_length(unit, size, extent.end.saturating_sub(extent.start)),
            None => Ok(()),
        }
    }

    /// Refuses input that ends after `length` bytes, if that is not a whole number of units.
    pub(super) fn check_length(&self, unit: &str, size: usize, length: u64) -> Result<()> {
        let (name, whole, rest) = (&self.name, length / size as u64, length % size as u64);
        ensure!(length > 0, "{name} is empty");
        ensure!(
            rest == 0,
            "the last {unit} of {name} is short: it has {rest} of {size} bytes, after {}; \
             check that the input is raw and in the flow's format",
            counted(whole, &format!("whole {unit}"))
        );
        Ok(())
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
        let length = self.transfer(buffer.len(), interrupt, |mut file, done| {
            file.read(&mut buffer[done..])
        })?;
        if std::mem::take(&mut self.unchecked) {
            self.refuse_container(&buffer[..length])?;
        }
        Ok(length)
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
