//! The prefix that the tests build against, made by the script that `scripts/install` runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::c::succeed;

pub fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn in_repository(path: &str) -> PathBuf {
    in_crate("../..").join(path)
}

pub fn installed() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| {
        let test = env::current_exe().unwrap();
        let build = test.ancestors().nth(2).unwrap();
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("capi");
        let _ = fs::remove_dir_all(&scratch);
        // Moving it after the install makes every test a test of relocation.
        let (staged, moved) = (scratch.join("staged"), scratch.join("prefix"));
        succeed(
            Command::new(in_repository("scripts/install.d/capi"))
                .arg(build)
                .arg(&staged),
        );
        fs::rename(staged, &moved).unwrap();
        moved
    })
}

/// What `pkg-config` answers for the installed prefix, as words.
pub fn pkg_config(arguments: &[&str]) -> Vec<String> {
    let files = installed().join("lib/pkgconfig");
    let answer = succeed(
        Command::new("pkg-config")
            .env("PKG_CONFIG_PATH", files)
            .args(arguments),
    );
    answer.split_whitespace().map(str::to_owned).collect()
}
