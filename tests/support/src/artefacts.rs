//! Finds what the build produced.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The profile's output directory, such as `target/debug`.
///
/// It is found from the running test, so a tree of prebuilt tests works on another machine.
/// `GRAINLINE_BUILD_DIR` overrides it.
pub fn build_dir() -> PathBuf {
    if let Some(directory) = std::env::var_os("GRAINLINE_BUILD_DIR") {
        return directory.into();
    }
    let mut directory = std::env::current_exe().expect("the test's own path");
    directory.pop();
    if directory.ends_with("deps") || directory.ends_with("examples") {
        directory.pop();
    }
    directory
}

/// The checkout that the tests were built from.
pub fn repository_root() -> PathBuf {
    let manifest_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    let root = manifest_dir.ancestors().nth(2);
    root.expect("this crate lies two levels down").to_owned()
}

/// A built program.
#[track_caller]
pub fn binary(name: &str) -> PathBuf {
    built(Path::new(name))
}

/// A built example.
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    built(&Path::new("examples").join(name))
}

/// A built shared object, by its file name, such as `libmxl.so`.
#[track_caller]
pub fn shared_object(file_name: &str) -> PathBuf {
    built(Path::new(file_name))
}

/// The `grainline` command, free of the caller's default domain and log level.
#[track_caller]
pub fn grainline() -> Command {
    let mut command = Command::new(binary("grainline"));
    command.env_remove("MXL_DOMAIN").env_remove("MXL_LOG_LEVEL");
    command
}

#[track_caller]
fn built(relative: &Path) -> PathBuf {
    let path = build_dir().join(relative);
    assert!(
        path.is_file(),
        "{} is missing: run `cargo build --workspace --bins --lib --examples` first",
        path.display()
    );
    path
}
