//! Progress, on a pseudo-terminal.

use std::io::Write;
use std::process::Command;

use grainline::{Domain, FlowId};
use grainline_test_support::{Process, Rig, binary, eventually};

use super::ffmpeg::*;

const CLEAR: &str = "\r\x1b[K";

/// All that the command prints comes out as standard output, after a line with its process id.
/// Standard input is its keyboard.
pub fn on_terminal(rig: &Rig, arguments: &str) -> Process {
    let line = format!("echo process $$; exec  \"$GRAINLINE\" {arguments}");
    let mut command = Command::new("script");
    command.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    command
        .env("GRAINLINE", binary("grainline"))
        .env("SHELL", "/bin/sh");
    Process::spawn_with_stdin(
        command
            .env("MXL_DOMAIN", rig.domain.path())
            .current_dir(rig.path("")),
    )
}

/// The lines that stay on the screen.
fn screen(printed: &str) -> Vec<&str> {
    let lines = printed.split("\r\n");
    lines.filter_map(|line| line.rsplit(CLEAR).next()).collect()
}

#[test]
fn progress_is_shown_and_leaves_only_the_remarks() {
    let rig = Rig::new();
    CLIP.save(&rig, "-c:v v210 -c:a pcm_s24le in.mov");
    let mut player = on_terminal(&rig, "play --loop --group G in.mov");
    let mut recorder = on_terminal(
        &rig,
        "record --group G --segment 0.6s --duration 1.2s --output out.mov",
    );
    let printed = recorder.wait().success().text();
    assert!(
        printed.contains("0:00:00.0  ") && printed.contains("  lost nothing  out-0001.mov"),
        "{printed:?}"
    );
    let lines = screen(&printed);
    assert!(
        lines.contains(&"out-0001.mov") && lines.contains(&"out-0002.mov"),
        "{lines:?}"
    );
    assert!(
        lines.ends_with(&[
            "grainline: recorded 30 frames and 57600 samples; lost nothing",
            ""
        ]),
        "{lines:?}"
    );

    // Ctrl-C
    player.take_stdin().write_all(b"\x03").unwrap();
    let printed = player.wait().success().text();
    assert!(
        printed.contains("0:00:00.0 of 0:00:01.0  in.mov"),
        "{printed:?}"
    );
    let lines = screen(&printed);
    assert!(
        !lines.concat().contains("in.mov") && lines.concat().contains("grainline: played "),
        "{lines:?}"
    );
}

#[test]
fn a_paused_terminal_stops_no_media() {
    let rig = Rig::new();
    CLIP.save(&rig, "-an -c:v v210 in.mov");
    let mut player = on_terminal(&rig, "play --loop --group G in.mov");
    player.wait_for_stdout("G:Video");
    // Ctrl-S
    let mut keyboard = player.take_stdin();
    keyboard.write_all(b"\x13").unwrap();
    let reader = Domain::open(rig.domain.path())
        .unwrap()
        .reader(FlowId::from_name("G:Video"))
        .unwrap();
    let later = reader.info().rate.current_index() + 50;
    eventually("two seconds of frames", || reader.head() > Some(later));
}
