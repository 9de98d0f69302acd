//! A domain, a folder for files, and the `grainline` command pointed at both.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::{Finished, Process, TempDomain, grainline, run};

/// The flow that the word `ID` stands for in a [`Rig`]'s arguments.
pub const ID: &str = "5fbec3b1-1b0f-417d-9059-8b94a47197ed";

/// The small picture that the word `VIDEO` stands for.
pub const VIDEO: &str = "96x8p100";

/// Runs the command as a user would, with `MXL_DOMAIN` set and in a folder of its own.
#[derive(Debug)]
pub struct Rig {
    /// The domain.
    pub domain: TempDomain,
    files: tempfile::TempDir,
    subcommand: Option<&'static str>,
}

impl Rig {
    /// Its rings are deep enough that no load on the machine causes a loss.
    pub fn new() -> Self {
        Self::with_history(Duration::from_secs(20))
    }

    /// Its rings hold `history`.
    pub fn with_history(history: Duration) -> Self {
        Self {
            domain: TempDomain::with_history(history),
            files: tempfile::tempdir().expect("a temporary folder"),
            subcommand: None,
        }
    }

    /// Puts `name` before the arguments of every command.
    pub fn subcommand(mut self, name: &'static str) -> Self {
        self.subcommand = Some(name);
        self
    }

    /// The command with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = grainline();
        command
            .current_dir(&self.files)
            .env("MXL_DOMAIN", &self.domain)
            .args(self.subcommand);
        command.args(arguments.split_whitespace().map(|word| match word {
            "ID" => ID,
            "VIDEO" => VIDEO,
            word => word,
        }));
        command
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        run(&mut self.command(arguments))
    }

    /// Runs the command, which must succeed, and parses the last line that it printed.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        last_json(&self.run(arguments).success().text())
    }

    /// Starts the command.
    #[track_caller]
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

    /// A file in the command's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    /// Writes a file, and makes the folders above it.
    #[track_caller]
    pub fn save(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().expect("a folder")).expect("making the folder");
        std::fs::write(path, bytes).expect("writing the file");
    }

    /// Writes a file of JSON.
    #[track_caller]
    pub fn save_json(&self, name: &str, value: &Value) {
        self.save(name, value.to_string());
    }

    /// Reads a file.
    #[track_caller]
    pub fn load(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).expect("reading the file")
    }

    /// Reads a file of JSON.
    #[track_caller]
    pub fn load_json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.load(name)).expect("JSON")
    }

    /// A file's length, or 0 if there is none.
    pub fn size(&self, name: &str) -> usize {
        std::fs::metadata(self.path(name)).map_or(0, |metadata| metadata.len() as usize)
    }
}

impl Default for Rig {
    fn default() -> Self {
        Self::new()
    }
}

/// Parses the last line of `text`.
#[track_caller]
pub fn last_json(text: &str) -> Value {
    serde_json::from_str(text.lines().last().expect("some output")).expect("a line of JSON")
}
