//! Drives `tests/c/peer.c`, on our library or on the reference.

use std::env;
use std::path::{Path, PathBuf};

use grainline_test_support::Process;

use crate::c::Program;

pub const ALL_SLICES: u16 = u16::MAX;

/// The prefix of the installed reference.
pub fn reference() -> PathBuf {
    let prefix = PathBuf::from(env::var_os("MXL_REFERENCE").expect("MXL_REFERENCE is not set"));
    assert!(
        prefix.join("lib/libmxl.so.1").exists(),
        "{prefix:?} has no lib/libmxl.so.1"
    );
    prefix
}

pub struct Peer {
    pub process: Process,
    sent: usize,
}

impl Peer {
    pub fn program() -> Program {
        Program::test("peer")
    }

    pub fn start(program: &Program, prefix: &Path, domain: &Path) -> Self {
        let process = Process::spawn_with_stdin(
            program
                .command_with(prefix)
                .arg(domain)
                .env("MXL_LOG_LEVEL", "off"),
        );
        let mut peer = Self { process, sent: 0 };
        // An answer shows that the loader has finished.
        peer.ask("config");
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", peer.process.id())).unwrap();
        let library = prefix.join("lib/libmxl.so.1").canonicalize().unwrap();
        assert!(
            maps.contains(library.to_str().unwrap()),
            "the peer did not load {library:?}"
        );
        peer
    }

    /// Sends a command without waiting for its answer.
    pub fn send(&mut self, command: &str) {
        self.sent += 1;
        self.process.send_line(&format!("#{} {command}", self.sent));
    }

    /// The status and details that the latest command gave.
    pub fn answer(&mut self) -> String {
        let label = format!("#{}: ", self.sent);
        self.process.wait_for_stdout(&label).trim_end()[label.len()..].to_owned()
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.send(command);
        self.answer()
    }

    #[track_caller]
    pub fn expect(&mut self, command: &str, answer: &str) {
        assert_eq!(self.ask(command), answer, "{command}");
    }
}
