//! Compiling and running C programs against the installed prefix.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::prefix;

pub const WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout
}

/// An empty directory in shared memory, where domains normally are.
pub fn scratch() -> TempDir {
    tempfile::Builder::new()
        .prefix("grainline-capi-")
        .tempdir_in("/dev/shm")
        .unwrap()
}

pub struct Program {
    directory: TempDir,
    name: String,
}

impl Program {
    /// Builds `tests/c/NAME.c`, which uses `check.h`.
    pub fn test(name: &str) -> Self {
        Self::build(&prefix::in_crate(&format!("tests/c/{name}.c")), &["libmxl"])
    }

    /// Builds a C file with the flags of the given pkg-config modules, and no run path.
    pub fn build(source: &Path, modules: &[&str]) -> Self {
        let program = Self {
            directory: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            name: source.file_stem().unwrap().to_str().unwrap().to_owned(),
        };
        let mut compile = Command::new("cc");
        compile
            .args(["-std=gnu11", "-g", "-pthread"])
            .args(WARNINGS)
            .arg(source)
            .arg("-o")
            .arg(program.path());
        if !modules.is_empty() {
            compile.args(prefix::pkg_config(
                &[&["--cflags", "--libs"], modules].concat(),
            ));
        }
        // Binding late lets it run on the reference, which lacks our additions.
        succeed(compile.args(["-ldl", "-Wl,-z,lazy"]));
        program
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join(&self.name)
    }

    /// The program, finding the installed libraries through `LD_LIBRARY_PATH`.
    pub fn command(&self) -> Command {
        self.command_with(prefix::installed())
    }

    /// The program, finding the libraries of another prefix.
    pub fn command_with(&self, prefix: &Path) -> Command {
        let mut command = Command::new(self.path());
        command.env("LD_LIBRARY_PATH", prefix.join("lib"));
        command
    }

    /// Runs all its `TEST`s. The library must leave standard output alone.
    pub fn run(&self) -> &Self {
        let scratch = scratch();
        assert_eq!(succeed(self.command().arg(scratch.path())), "");
        self
    }

    /// The program under valgrind, which fails on any memory error or leak.
    pub fn valgrind(&self) -> Command {
        let mut command = Command::new("valgrind");
        command
            .args([
                "--quiet",
                "--error-exitcode=99",
                "--leak-check=full",
                "--fair-sched=try",
            ])
            .args([
                "--errors-for-leak-kinds=definite,indirect",
                "--show-leak-kinds=definite,indirect",
            ])
            // Reading the inlining tables takes longer than most of the tests.
            .args(["--read-inline-info=no", "--vgdb=no"])
            .arg(self.path())
            .env("LD_LIBRARY_PATH", prefix::installed().join("lib"));
        command
    }

    /// Runs all its `TEST`s under valgrind.
    pub fn run_under_valgrind(&self) -> &Self {
        succeed(self.valgrind().arg(scratch().path()));
        self
    }
}
