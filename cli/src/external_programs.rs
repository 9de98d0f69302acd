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

/// Hands this command line to the program that links GStreamer.
pub fn exec_gstreamer() -> Result<()> {
    const PROGRAM: &str = "grainline-gst";
    // After an `exec`, a missing library would leave only the loader's words.
    let path = std::env::current_exe()?.with_file_name(PROGRAM);
    let remedy = match Command::new(&path).arg("--version").output() {
        Ok(tried) if tried.status.success() => return exec(PROGRAM, std::env::args_os().skip(1)),
        Ok(tried) => format!(
            "{}. Install",
            String::from_utf8_lossy(&tried.stderr).trim_end()
        ),
        Err(error) => format!(
            "cannot start {path:?}: {error}. The Debian package has it, and scripts/install builds it \
             with libgstreamer-plugins-base1.0-dev. Also install"
        ),
    };
    bail!(
        "playing and recording need GStreamer: {remedy} gstreamer1.0-libav and gstreamer1.0-plugins-{{base,good,bad,ugly}}"
    )
}
