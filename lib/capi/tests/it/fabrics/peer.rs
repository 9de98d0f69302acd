//! Drives `tests/c/fabrics_peer.c`, on our library or on the reference.

use std::fs;
use std::path::Path;

use grainline_test_support::Process;
use tempfile::TempDir;

use crate::c::{Program, scratch};

pub const OK: u32 = 0;
pub const NO_TARGETS: u32 = 1025;

/// What both ends of a link agree on.
pub struct Link<'a> {
    pub program: &'a Program,
    pub kind: &'a str,
}

impl Link<'_> {
    fn start(&self, prefix: &Path, directory: &Path, history_ms: u32, role: &str) -> Process {
        let mut command = self.program.command_with(prefix);
        command
            .arg(directory)
            .args([self.kind, &history_ms.to_string(), role]);
        // The reference logs to standard output, among the peer's answers.
        let level = if prefix == crate::prefix::installed() {
            "warn"
        } else {
            "off"
        };
        let mut process = Process::spawn_with_stdin(command.env("MXL_LOG_LEVEL", level));
        process.wait_for_stdout(if role == "target" {
            "addressFormat"
        } else {
            "status"
        });
        let maps = fs::read_to_string(format!("/proc/{}/maps", process.id())).unwrap();
        let library = prefix
            .join("lib/libmxl-fabrics.so.1")
            .canonicalize()
            .unwrap();
        assert!(
            maps.contains(library.to_str().unwrap()),
            "the peer did not load {library:?}"
        );
        process
    }

    /// Its domain is `target` in `directory`.
    pub fn target(&self, prefix: &Path, directory: &Path, history_ms: u32) -> Target {
        let mut process = self.start(prefix, directory, history_ms, "target");
        Target {
            info: process
                .wait_for_stdout("addressFormat")
                .trim_end()
                .to_owned(),
            process,
        }
    }

    pub fn initiator(&self, prefix: &Path, history_ms: u32) -> Initiator {
        let directory = scratch();
        Initiator {
            process: self.start(prefix, directory.path(), history_ms, "initiator"),
            obeyed: 0,
            _directory: directory,
        }
    }
}

pub struct Target {
    pub process: Process,
    pub info: String,
}

impl Target {
    pub fn has(&mut self, index: u64) {
        self.process.wait_for_stdout(&format!("complete {index};"));
    }
}

pub struct Initiator {
    pub process: Process,
    obeyed: u32,
    _directory: TempDir,
}

impl Initiator {
    pub fn obey(&mut self, command: &str, argument: impl std::fmt::Display) {
        self.process.send_line(&format!("{command} {argument}"));
        self.obeyed += 1;
        self.process
            .wait_for_stdout(&format!("done {};", self.obeyed));
    }

    /// Waits for a progress call to give `status` after the latest command.
    pub fn reaches(&mut self, status: u32) {
        self.process
            .wait_for_stdout(&format!("status {status} after {};", self.obeyed));
    }

    pub fn join(&mut self, target: &Target) {
        self.obey("add", &target.info);
        self.reaches(OK);
    }

    /// Sends each index, and waits for the target to have checked it.
    pub fn pass(&mut self, target: &mut Target, indices: std::ops::Range<u64>) {
        for index in indices {
            self.obey("send", index);
            target.has(index);
        }
    }
}
