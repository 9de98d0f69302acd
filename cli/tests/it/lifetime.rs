//! Signals, restarts, timeouts and closed pipes.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use grainline::{Definition, Rate, WriterOptions};
use grainline_test_support::{Process, binary, eventually, eventually_some, run};

use crate::support::{FRAME, ID, Rig, clip, domain, id};

#[test]
fn either_signal_ends_a_writer_and_a_reader_cleanly() {
    for signal in [Process::interrupt, Process::terminate] {
        let rig = Rig::new();
        let mut writer = rig.writer("--video VIDEO");
        let mut reader = rig.spawn("read ID --output out");
        eventually("a frame", || rig.size("out") >= FRAME);
        signal(&mut reader);
        reader.wait().success();
        assert_eq!(rig.size("out") % FRAME, 0);
        signal(&mut writer);
        writer.wait().success();
        assert_eq!(rig.domain.entries(), [""; 0]);
    }
}

#[test]
fn a_hang_up_ends_a_writer_cleanly_unless_it_runs_under_nohup() {
    for launcher in [&["env", "--default-signal=HUP"][..], &["nohup"]] {
        let rig = Rig::new();
        let mut command = Command::new(launcher[0]);
        command.args(&launcher[1..]).arg(binary("grainline"));
        command.args([
            "write",
            "--id",
            ID,
            "--data",
            "50",
            "--domain",
            rig.domain.arg(),
        ]);
        let mut writer = Process::spawn(&mut command);
        writer.wait_for_stdout(ID);
        run(Command::new("sh").args(["-c", &format!("kill -HUP {}", writer.id())])).success();
        if launcher == ["nohup"] {
            let reader = domain(&rig).grain_reader(id()).unwrap();
            let later = reader.info().rate.current_index() + 10;
            eventually("more grains", || reader.head() > Some(later));
            writer.terminate();
        }
        writer.wait().success();
        assert_eq!(rig.domain.entries(), [""; 0]);
    }
}

#[test]
fn a_signal_ends_a_wait_for_input_or_for_the_flow() {
    let rig = Rig::new();
    let mut reader = rig.spawn("read ID --output out");
    reader.wait_for_stderr("waiting for flow");
    reader.interrupt();
    reader.wait().success();
    assert!(!rig.path("out").exists());

    let mut writer =
        Process::spawn_with_stdin(&mut rig.command("write --id ID --video VIDEO --input -"));
    writer.wait_for_stdout(ID);
    let mut pipe = writer.take_stdin();
    pipe.write_all(b"the start of a frame").unwrap();
    writer.terminate();
    writer.wait().success();
    assert_eq!(rig.domain.entries(), [""; 0]);
}

#[test]
fn a_reader_outlasts_its_writer_but_not_a_change_of_format() {
    let (rig, clip) = (Rig::new(), clip(2, FRAME));
    let write = |height, index, frame: &[u8]| {
        let definition = Definition::video(96, height, Rate::hz(50))
            .id(id())
            .build()
            .unwrap();
        let writer = domain(&rig)
            .grain_writer(&definition, &WriterOptions::new().slots(4))
            .unwrap();
        writer.write(index, frame).unwrap();
        writer
    };
    let mut reader = rig.spawn("read ID --output out --missing skip");
    for (number, frame) in clip.chunks(FRAME).enumerate() {
        let _writer = write(8, 100 + 5 * number as u64, frame);
        eventually("the frame", || rig.size("out") == (number + 1) * FRAME);
    }
    let _writer = write(4, 110, &clip[..FRAME / 2]);
    let finished = reader
        .wait()
        .failure_with("changed from 96x8p50 v210 to 96x4p50 v210");
    assert!(finished.stderr.contains("lost 4 frames"), "{finished}");
    assert!(rig.load("out") == clip);
}

#[test]
fn a_flow_that_ends_before_the_count_fails_a_single_take() {
    let rig = Rig::new();
    let mut writer = rig.writer("--video VIDEO");
    let mut reader = rig.spawn("read ID --once --count 1000000 --output out");
    eventually("a frame", || rig.size("out") > 0);
    writer.terminate();
    reader.wait().failure_with("of 1000000 frames");
}

#[test]
fn a_single_take_drains_a_flow_that_its_writer_left() {
    let (rig, clip) = (Rig::new(), clip(3, FRAME));
    rig.save("in", &clip);
    rig.run("write --id ID --video VIDEO --input in --keep")
        .success();
    assert!(
        rig.run("read ID --from oldest --once --output -")
            .success()
            .stdout
            == clip
    );
}

#[test]
fn a_writer_that_was_frozen_leaves_a_counted_gap() {
    let rig = Rig::with_history(Duration::from_millis(200));
    let mut writer = rig.writer("--video VIDEO --json");
    let reader = domain(&rig).grain_reader(id()).unwrap();
    eventually("a commit", || reader.head().is_some());
    writer.stop();
    let frozen_at = reader.head().unwrap();
    eventually("two rings to pass", || {
        reader.info().rate.current_index() > frozen_at + 40
    });
    writer.resume();
    eventually("the jump", || reader.head().unwrap() > frozen_at + 40);
    writer.wait_for_stderr("fell behind the clock");
    writer.interrupt();
    let summary = crate::support::last_json(&writer.wait().success().text());
    assert!(reader.runtime().lost >= 38);
    assert_eq!(summary["skipped"], reader.runtime().lost);
}

#[test]
fn timeouts_say_what_was_missing() {
    let rig = Rig::new();
    rig.run("read ID --output out --timeout 50ms")
        .failure_with("did not appear");
    assert!(!rig.path("out").exists());
    rig.run("write --id ID --video VIDEO --count 1 --keep")
        .success();
    rig.run("read ID --output out --timeout 50ms")
        .failure_with("delivered nothing");
    assert_eq!(rig.size("out"), FRAME);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let rig = Rig::new();
    let _writer = rig.writer("--video VIDEO");
    for arguments in [
        "read ID --output -",
        "top --interval 50ms",
        "top --json --interval 50ms",
    ] {
        let mut command = rig.command(arguments);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let status = eventually_some("the command to end", || child.try_wait().unwrap());
        let stderr = child.wait_with_output().unwrap().stderr;
        assert!(
            status.success() && stderr.is_empty(),
            "{arguments}: {status}"
        );
    }
}

#[test]
fn a_full_standard_error_stops_neither_the_media_nor_a_signal() {
    let rig = Rig::with_history(Duration::from_millis(200));
    let (_unread, mut stderr) = std::io::pipe().unwrap();
    let capacity = rustix::pipe::fcntl_getpipe_size(&stderr).unwrap();
    stderr.write_all(&vec![b'\n'; capacity]).unwrap();
    let mut command = rig.command("write --id ID --video VIDEO");
    let mut writer = KilledOnDrop(
        command
            .stdout(Stdio::null())
            .stderr(stderr)
            .spawn()
            .unwrap(),
    );
    let plays = || {
        let later = Rate::hz(100).current_index() + 5;
        eventually("frames", || {
            let status = domain(&rig).status(id());
            status.is_ok_and(|status| status.runtime.head > Some(later))
        });
    };
    plays();
    // This is logged by the thread that writes the frames.
    std::fs::rename(domain(&rig).flow_path(id()), rig.domain.path().join("old")).unwrap();
    plays();
    let pid = rustix::process::Pid::from_child(&writer.0);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    assert!(eventually_some("its end", || writer.0.try_wait().unwrap()).success());
    assert_eq!(rig.domain.entries(), ["old"]);
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_log_level_comes_from_the_environment() {
    let rig = Rig::new();
    let stderr = |level| {
        let mut command = rig.command("read ID --output out --timeout 0");
        run(command.env("MXL_LOG_LEVEL", level)).stderr
    };
    assert!(stderr("Debug").contains("waiting for flow"));
    assert!(!stderr("critical").contains("waiting for flow"));
    assert!(stderr("loud").contains("ignoring MXL_LOG_LEVEL=loud"));
}
