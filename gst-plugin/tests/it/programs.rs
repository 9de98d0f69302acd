//! `mxl-gst-testsrc`, `mxl-gst-sink` and the example program.

use std::f64::consts::TAU;
use std::path::PathBuf;
use std::process::Command;

use grainline::{Definition, DefinitionBuilder, PixelFormat, Rate};
use grainline_test_support::{
    DEADLINE, Process, binary, eventually, eventually_some, example, run,
};

use crate::rig::*;

pub fn file(flow: &Flow, name: &str, text: &str) -> PathBuf {
    let path = flow.directory.path().join(name);
    std::fs::write(&path, text).unwrap();
    path
}

pub fn testsrc(flow: &Flow, flag: &str, definition: DefinitionBuilder) -> Command {
    let definition = definition.id(flow.id).label("Given").build().unwrap();
    let mut command = with_plugin(binary("mxl-gst-testsrc"));
    command.args(["-d", flow.directory.arg(), flag]).arg(file(
        flow,
        "flow.json",
        definition.json(),
    ));
    command
}

fn valid_grain(flow: &Flow) -> grainline::Grain {
    eventually_some("a grain", || {
        let reader = flow.domain().grain_reader(flow.id).ok()?;
        reader
            .get(reader.head()?, DEADLINE)
            .ok()
            .filter(|grain| !grain.is_invalid())
    })
}

#[test]
fn testsrc_writes_the_video_that_its_files_describe() {
    let flow = Flow::with_history(30);
    let mut command = testsrc(
        &flow,
        "-v",
        Definition::video(96, 64, Rate::hz(25)).pixel_format(PixelFormat::V210a),
    );
    command.arg("--video-options-file").arg(file(
        &flow,
        "video.json",
        r#"{"maxCommitBatchSizeHint": 16}"#,
    ));
    let mut program = Process::spawn(command.args([
        "-p",
        "white",
        "-t",
        "<b> & co",
        "-g",
        "Studio",
        "--video-offset",
        "90000",
    ]));
    let grain = valid_grain(&flow);
    let (bytes, hours_ago) = (
        grain.to_vec().unwrap(),
        (grainline::time::now() - grain.timestamp()) as f64 / 3.6e12,
    );
    assert!((0.99..1.05).contains(&hours_ago), "{hours_ago}");
    let white = |row: &[u8]| row[2] >> 2 & 3 == 3;
    assert!(bytes[..256 * 64].chunks(256).any(white));
    assert!(
        bytes[256 * 64..]
            .chunks(4)
            .all(|key| key == (940u32 * 0x10_0401).to_le_bytes())
    );
    let definition = flow.domain().definition(flow.id).unwrap();
    assert_eq!(
        (definition.label(), definition.group_hints()),
        ("Given", &["Studio:video".to_owned()][..])
    );
    assert_eq!(
        flow.domain().reader(flow.id).unwrap().info().commit_batch,
        16
    );

    let mut second = Process::spawn(&mut command);
    second.wait_for_stdout("already has a writer");
    second.interrupt();
    second.wait().success();
    program.terminate();
    assert!(!program.wait().success().stderr.contains("WARNING"));
    assert_eq!(flow.domain().flows().unwrap(), []);
}

#[test]
fn testsrc_skips_to_now_after_a_stall() {
    let flow = Flow::with_history(60);
    let mut program = Process::spawn(&mut testsrc(
        &flow,
        "-v",
        Definition::video(48, 2, Rate::hz(25)),
    ));
    valid_grain(&flow);
    program.stop();
    let stopped_at = flow.head();
    eventually("frames to be missed", || {
        Rate::hz(25).current_index() > stopped_at + 15
    });
    program.resume();
    let reader = flow.domain().grain_reader(flow.id).unwrap();
    assert!(reader.get(stopped_at + 8, DEADLINE).unwrap().is_invalid());
}

#[test]
fn testsrc_gives_each_channel_its_tone() {
    let flow = Flow::with_history(30);
    let _program = Process::spawn(&mut testsrc(
        &flow,
        "-a",
        Definition::audio(3, Rate::hz(48_000)),
    ));
    // A commit of 480 samples is whole periods of every tone, and starts at phase zero.
    let head = flow.head();
    let window = flow
        .domain()
        .sample_reader(flow.id)
        .unwrap()
        .try_get(head, 480)
        .unwrap();
    for channel in 0..3 {
        let mut samples = [0f32; 480];
        window.copy_channel(channel, &mut samples).unwrap();
        for (n, sample) in samples.into_iter().enumerate() {
            let expected = 0.8 * (TAU * (channel + 1) as f64 * n as f64 / 480.0).sin();
            assert!(
                (f64::from(sample) - expected).abs() < 1e-5,
                "channel {channel}, sample {n}"
            );
        }
    }
}

#[test]
fn testsrc_runs_when_gstreamer_has_loaded_the_plugin_itself() {
    let flow = Flow::new();
    let mut command = testsrc(&flow, "-a", Definition::audio(1, Rate::hz(48_000)));
    command
        .env("GST_REGISTRY_FORK", "no")
        .env("GST_PLUGIN_SYSTEM_PATH", "");
    command.env("GST_REGISTRY", flow.directory.path().join("registry.bin"));
    // With no other plugins to scan, it gets as far as missing one of them.
    run(&mut command).failure_with("no audiotestsrc element");
}

#[test]
fn testsrc_refuses_bad_input() {
    let flow = Flow::new();
    let video = || Definition::video(96, 16, Rate::hz(25));
    run(testsrc(&flow, "-v", video()).args(["-p", "plaid"])).failure_with("choose from smpte");
    run(&mut testsrc(&flow, "-a", video())).failure_with("format:audio");
    run(testsrc(&flow, "-v", video()).args(["--video-options-file", "/dev/zero"]))
        .failure_with("larger than 1 MiB");
    let options = file(&flow, "video.json", r#"{"maxCommitBatchSizeHint": 0}"#);
    run(testsrc(&flow, "-v", video())
        .arg("--video-options-file")
        .arg(options))
    .failure_with("maxCommitBatchSizeHint");
    assert_eq!(flow.domain().flows().unwrap(), []);
}

fn player(flow: &Flow, flag: &str) -> Command {
    let mut command = with_plugin(binary("mxl-gst-sink"));
    command.args(["-d", flow.directory.arg(), flag, &flow.id.to_string()]);
    command
}

#[test]
fn the_player_shows_video() {
    let flow = Flow::new();
    let _producer = Pipeline::play(&format!(
        "videotestsrc is-live=true pattern=red ! {VIDEO} ! mxlsink {}",
        flow.properties()
    ));
    let shown = flow.directory.path().join("shown");
    let output = format!(
        "video/x-raw,format=RGBA ! identity eos-after=3 ! filesink location={}",
        shown.display()
    );
    run(player(&flow, "-v").args(["--video-sink", &output, "--av-delay", "-1000000"])).success();
    let shown = std::fs::read(shown).unwrap();
    assert!(
        shown.len() >= 96 * 16 * 4 && shown.chunks(4).all(|pixel| pixel[0] > 240 && pixel[1] < 10)
    );
}

#[test]
fn the_player_plays_the_channels_asked_for() {
    let flow = Flow::new();
    let feeder = flow.sink("", &audio_caps(8));
    let played = flow.directory.path().join("played");
    let output = format!(
        "audio/x-raw,format=F32LE ! identity eos-after=3 ! filesink location={}",
        played.display()
    );
    let mut program =
        Process::spawn(player(&flow, "-a").args(["-l", "6", "2", "--audio-sink", &output]));
    let sound: Vec<u8> = (0..480 * 8)
        .flat_map(|n| ((n % 8) as f32 / 8.0).to_le_bytes())
        .collect();
    eventually("the player to finish", || {
        feeder.push(buffer(
            &sound,
            gst::prelude::ElementExtManual::current_running_time(&feeder.sink.pipeline).unwrap()
                + START,
        ));
        std::thread::sleep(std::time::Duration::from_millis(10));
        !program.is_running()
    });
    program.wait().success();
    let played = std::fs::read(played).unwrap();
    let expected = [0.75f32, 0.25].map(f32::to_le_bytes).concat();
    assert!(
        played.chunks(8).any(|pair| pair == expected)
            && played
                .chunks(8)
                .all(|pair| pair == expected || pair == [0; 8])
    );

    run(player(&flow, "-a").args(["-l", "8", "--audio-sink", "fakesink"]))
        .failure_with("no channel 8");
    run(player(&flow, "-v").args(["--video-sink", "fakesink"]))
        .failure_with("holds audio, not video");
}

#[test]
fn the_example_program_runs() {
    let flow = Flow::new();
    let output = run(with_plugin(example("gst_app")).arg(flow.directory.path()))
        .success()
        .text();
    assert_eq!(
        output
            .lines()
            .filter(|line| line.starts_with("frame "))
            .count(),
        10
    );
}

#[test]
fn testsrc_outlives_a_flow_that_is_cut_short() {
    let flow = Flow::new();
    let mut program = Process::spawn(&mut testsrc(
        &flow,
        "-v",
        Definition::video(96, 64, Rate::hz(25)),
    ));
    flow.head();
    std::fs::File::create(flow.domain().flow_path(flow.id).join("data")).unwrap();
    program.wait_for_stdout("created again");
    valid_grain(&flow);
}
