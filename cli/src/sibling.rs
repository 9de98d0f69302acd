//! Subcommands that are programs of their own, installed beside the command. That keeps what they
//! link, such as GStreamer, out of the command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail};

/// Replaces this process with `program`, so that its signals, streams and exit status are the
/// program's. Returns only if it cannot start.
pub fn exec(program: &str, arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    let path = std::env::current_exe()?.with_file_name(program);
    let error = Command::new(&path).args(arguments).exec();
    bail!(
        "cannot start {path:?}: {error}. It belongs beside the command: scripts/install and the \
         packages put it there, and `cargo build --release` builds it in a checkout"
    )
}
