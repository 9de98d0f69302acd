//! Raw media into a file or a pipe, in whole frames.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use super::{PIPE_SIZE, containers};

/// A destination that changes nothing until there is something to write: an old file keeps its
/// content, and a new one that stays empty is removed again.
#[derive(Debug)]
pub struct Output {
    name: String,
    file: File,
    /// Only a regular file of our own opening can be cut back.
    owned: bool,
    path: PathBuf,
    created: bool,
    started: bool,
    written: u64,
    kept: u64,
}

impl Output {
    /// Opens a file, or standard output for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let mut created = false;
        let (name, file) = if path == "-" {
            let duplicate = io::stdout().as_fd().try_clone_to_owned();
            ("standard output".to_owned(), duplicate.map(File::from))
        } else {
            let file = File::create_new(path).inspect(|_| created = true);
            let existing = |_| {
                OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(path)
            };
            (format!("{path:?}"), file.or_else(existing))
        };
        let file = file.with_context(|| format!("cannot write to {name}"))?;
        ensure!(
            !file.is_terminal(),
            "{name} is a terminal; name a file or pipe it to a program"
        );
        let _ = rustix::pipe::fcntl_setpipe_size(&file, PIPE_SIZE);
        let owned = path != "-" && file.metadata()?.is_file();
        Ok(Self {
            name,
            file,
            owned,
            path: path.to_owned(),
            created,
            started: false,
            written: 0,
            kept: 0,
        })
    }

    /// The format that its name promises, such as `MP4`.
    pub(crate) fn named_format(&self) -> Option<&'static str> {
        containers::by_name(&self.path)
    }

    /// Refuses a name under which nobody would expect raw media.
    pub(super) fn expect_raw(&self) -> Result<()> {
        match self.named_format() {
            None => Ok(()),
            Some(format) => bail!(
                "{} is a name for {format}, but this is raw media: use `grainline record` for a \
                 file that players open, `grainline snapshot` for a picture, or a name such as \
                 take.raw",
                self.name
            ),
        }
    }

    /// Whether [`Self::retract`] works, so that a frame may be written before all of it is known
    /// to be good.
    pub(crate) fn can_retract(&self) -> bool {
        self.owned
    }

    /// Writes a part of a frame. A broken pipe comes back as the bare [`io::Error`].
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self.write_all(bytes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(error.into()),
            result => result.with_context(|| format!("cannot write to {}", self.name)),
        }
    }

    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if !std::mem::replace(&mut self.started, true) && self.owned {
            self.file.set_len(0)?;
        }
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => {
                    self.written += length as u64;
                    bytes = &bytes[length..];
                }
                // Some parents hand down a pipe that does not block.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Ends a frame, and returns the length of the output so far.
    pub(crate) fn keep(&mut self) -> u64 {
        self.kept = self.written;
        self.kept
    }

    /// Takes back what was written since the last [`Self::keep`].
    pub(crate) fn retract(&mut self) -> io::Result<()> {
        if self.owned && self.written > self.kept {
            self.file.set_len(self.kept)?;
            self.written = self.file.seek(SeekFrom::Start(self.kept))?;
        }
        Ok(())
    }

    /// Also takes back the last `length` bytes that were kept.
    pub(super) fn retract_kept(&mut self, length: u64) -> io::Result<()> {
        self.kept -= length;
        self.retract()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let _ = self.retract();
        if self.created && self.kept == 0 {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_holds_only_finished_frames() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        drop(Output::open(&path).unwrap());
        assert!(!path.exists());

        std::fs::write(&path, "an older recording").unwrap();
        drop(Output::open(&path).unwrap());
        assert_eq!(std::fs::read(&path).unwrap(), b"an older recording");

        let mut output = Output::open(&path).unwrap();
        output.write(b"one ").unwrap();
        output.keep();
        output.write(b"overwritten").unwrap();
        output.retract().unwrap();
        output.write(b"two").unwrap();
        output.keep();
        output.write(b"unfinished").unwrap();
        drop(output);
        assert_eq!(std::fs::read(&path).unwrap(), b"one two");
    }
}
