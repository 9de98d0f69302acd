//! A domain, a folder for files, and the command pointed at both.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use grainline::{Domain, FlowId};
use grainline_test_support::{Finished, Process, TempDomain, grainline, pattern, run};
use serde_json::Value;

pub const ID: &str = "5fbec3b1-1b0f-417d-9059-8b94a47197ed";

/// A small picture, and the bytes of one frame of it.
pub const VIDEO: &str = "96x8p100";
pub const FRAME: usize = 256 * 8;

pub fn id() -> FlowId {
    ID.parse().unwrap()
}

pub struct Studio {
    pub domain: TempDomain,
    files: tempfile::TempDir,
}

impl Studio {
    /// Its rings are deep enough that no load on the machine causes a loss.
    pub fn new() -> Self {
        Self::with_history(Duration::from_secs(20))
    }

    pub fn with_history(history: Duration) -> Self {
        Self {
            domain: TempDomain::with_history(history),
            files: tempfile::tempdir().unwrap(),
        }
    }

    /// The command with these arguments, in the folder of files. `ID` and `VIDEO` are filled in.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = grainline();
        command
            .current_dir(&self.files)
            .env("MXL_DOMAIN", &self.domain);
        command.args(arguments.split_whitespace().map(|word| match word {
            "ID" => ID,
            "VIDEO" => VIDEO,
            word => word,
        }));
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        last_json(&self.run(arguments).success().text())
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Starts `write` on flow [`ID`], and returns once the flow exists.
    #[track_caller]
    pub fn writer(&self, arguments: &str) -> Process {
        let mut writer = self.spawn(&format!("write --id ID {arguments}"));
        writer.wait_for_stdout(ID);
        writer
    }

    pub fn open(&self) -> Domain {
        Domain::open(&self.domain).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn save(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    #[track_caller]
    pub fn load(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn size(&self, name: &str) -> usize {
        std::fs::metadata(self.path(name)).map_or(0, |metadata| metadata.len() as usize)
    }
}

#[track_caller]
pub fn last_json(text: &str) -> Value {
    serde_json::from_str(text.lines().last().expect("some output")).unwrap()
}

/// Frames that all differ.
pub fn clip(frames: u64, size: usize) -> Vec<u8> {
    let frames: Vec<_> = (0..frames)
        .map(|index| pattern::bytes(size, 1, index))
        .collect();
    frames.concat()
}

/// Asserts that `output` is `count` consecutive frames of `clip` played in a loop.
#[track_caller]
pub fn assert_consecutive(output: &[u8], clip: &[u8], size: usize, count: usize) {
    assert_eq!(output.len(), count * size);
    let first = clip.chunks(size).position(|frame| *frame == output[..size]);
    let expected = clip
        .chunks(size)
        .cycle()
        .skip(first.expect("the first frame is of the clip"));
    for (number, (found, expected)) in output.chunks(size).zip(expected).enumerate() {
        assert!(
            found == expected,
            "frame {number} is not the one that was due"
        );
    }
}
