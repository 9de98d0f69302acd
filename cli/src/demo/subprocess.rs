//! One process of the demo.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use grainline::Interrupt;
use rustix::process::{Pid, Signal};

use grainline_media::raw::Input;

/// A running subcommand. Dropping it ends it.
pub(super) struct Subprocess {
    name: String,
    child: Child,
    log: PathBuf,
    pub stdout: Input,
}

impl Subprocess {
    /// Runs this program again in `directory`, with the words of `line`.
    pub fn start(line: &str, directory: &Path) -> Result<Self> {
        let arguments: Vec<_> = line.split_whitespace().collect();
        let name = format!("`grainline {}`", arguments[0]);
        let log = directory.join(arguments[0]).with_extension("log");
        let mut child = Command::new(std::env::current_exe()?)
            .env(crate::shutdown::END_WITH_PARENT, "1")
            .current_dir(directory)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let pipe = OwnedFd::from(child.stdout.take().context("the pipe is missing")?);
        let stdout = Input::new(name.clone(), pipe.into(), false)?;
        Ok(Self {
            name,
            child,
            log,
            stdout,
        })
    }

    /// The next line that it prints.
    pub fn line(&mut self, interrupt: &Interrupt) -> Result<String> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while self.stdout.fill(&mut byte, interrupt)? == 1 {
            if byte == *b"\n" {
                return Ok(String::from_utf8(line)?);
            }
            line.extend(byte);
        }
        Err(self.failure())
    }

    /// The last line on its standard error.
    pub fn last_remark(&self) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        log.lines().last().unwrap_or_default().to_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Why it ended too soon.
    pub fn failure(&mut self) -> anyhow::Error {
        let status = self
            .child
            .wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        anyhow!("{} ended ({status}): {}", self.name, self.last_remark())
    }

    pub fn finish(&mut self) -> Result<()> {
        ensure!(self.child.wait()?.success(), self.failure());
        Ok(())
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        const GRACE: Duration = Duration::from_secs(2);
        if !self.has_ended() {
            let _ = rustix::process::kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        let start = Instant::now();
        while !self.has_ended() && start.elapsed() < GRACE {
            // It may be blocked on its pipe, in the middle of a frame.
            self.stdout.discard_pending();
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
