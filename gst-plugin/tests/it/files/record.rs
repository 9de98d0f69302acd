//! What `record` leaves on the disk, however it ends.

use std::process::Command;
use std::time::{Duration, Instant};

use grainline::{Definition, Domain, Rate, WriterOptions};
use grainline_test_support::{ID, Process, Rig, binary, eventually, run};

use super::ffmpeg::*;
use super::terminal::on_terminal;

/// Loops a clip into the group `G`.
fn player(rig: &Rig) -> Process {
    if !rig.path("in.mov").exists() {
        CLIP.save(rig, "-c:v v210 -c:a pcm_s24le in.mov");
    }
    let mut player = rig.spawn("play --loop --group G in.mov");
    player.wait_for_stderr("G:Audio");
    player
}

fn seconds(rig: &Rig, file: &str) -> f64 {
    match file.ends_with(".wav") {
        true => sound(rig, file, 0).len() as f64 / 48_000.0,
        false => colours(rig, file, MIDDLE).len() as f64 / 25.0,
    }
}

#[test]
fn v210_and_pcm_are_bit_exact_across_segments() {
    let rig = Rig::new();
    let noise = "-f lavfi -i testsrc2=s=96x64:r=25:d=1,format=yuv422p10,noise=alls=30:allf=t -f lavfi -i anoisesrc=r=48000:d=1";
    ffmpeg(
        &rig,
        &format!("{noise} -ac 2 -c:v v210 -c:a pcm_s24le in.mov"),
    );
    let _player = player(&rig);
    let said = rig
        .run("record --group G --codec v210 --segment 0.4s --duration 1s --output out.mov")
        .success();
    assert_eq!(said.text(), "out-0001.mov\nout-0002.mov\nout-0003.mov\n");
    let raw = |file: &str, kind: &str| {
        ffmpeg(&rig, &format!("-i {file} -map 0:{kind} -c copy -f data -"))
    };
    let [video, audio] = ["v", "a"].map(|kind| {
        said.text()
            .lines()
            .flat_map(|file| raw(file, kind))
            .collect::<Vec<u8>>()
    });
    let turned = |kind, frames: usize| {
        let mut clip = raw("in.mov", kind);
        let frame = clip.len() / 25;
        clip.rotate_left(frames * frame);
        clip
    };
    let clip = raw("in.mov", "v");
    let first = clip
        .chunks(clip.len() / 25)
        .position(|frame| video.starts_with(frame))
        .unwrap();
    assert!(video == turned("v", first) && audio == turned("a", first));
}

#[test]
fn the_timecode_is_the_time_of_day() {
    let rig = Rig::new();
    let _player = player(&rig);
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for file in [
        "out.mov", "out.mp4", "out.mxf", "out.mkv", "out.ts", "out.wav",
    ] {
        let before = now();
        run(rig
            .command(&format!("record --group G --duration 0.2s --output {file}"))
            .env("TZ", "UTC"))
        .success();
        let found = probe(
            &rig,
            file,
            "-show_entries stream_tags=timecode:format_tags:frame_tags=timecode",
        );
        let places = [
            "/streams/0/tags/timecode",
            "/format/tags/timecode",
            "/format/tags/comment",
            "/format/tags/COMMENTS",
        ];
        let mut frames = found["frames"].as_array().unwrap().iter();
        let timecode = places.iter().find_map(|place| found.pointer(place));
        let timecode =
            timecode.or_else(|| frames.find_map(|frame| frame.pointer("/tags/timecode")));
        let second = timecode
            .expect(file)
            .as_str()
            .unwrap()
            .trim_start_matches("timecode:")
            .split(':')
            .take(3)
            .fold(0, |sum, part| sum * 60 + part.parse::<u64>().unwrap());
        assert!(
            (before..=now() + 1).any(|time| time % 86_400 == second),
            "{found}"
        );
        // FFmpeg complains of a timecode that damages the stream.
        ffmpeg(
            &rig,
            &format!("-xerror -err_detect explode -i {file} -f null -"),
        );
    }
}

/// The recorder keeps the flow's time, not the clock's, so a writer that runs ahead is hours in a moment.
#[test]
fn a_movie_goes_on_in_a_new_file_after_four_hours() {
    let rig = Rig::with_history(Duration::from_secs(5 * 3600));
    let rate = Rate::new(1, 20).unwrap();
    let definition = Definition::video(48, 16, rate)
        .id(ID.parse().unwrap())
        .build()
        .unwrap();
    let domain = Domain::open(rig.domain.path()).unwrap();
    let writer = domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    let (first, frames) = (rate.current_index() + 30, 4 * 3600 / 20);
    let level = |number: u64| 64 + number as u32 % 7 * 140;
    let write = |number| {
        writer
            .write(first + number, &grey(&definition, level(number)))
            .unwrap()
    };
    write(0);
    let mut recorder = rig.spawn("record ID --strict --output show.mp4");
    recorder.wait_for_stderr("recording to");
    (1..frames + 5).for_each(write);
    recorder.wait_for_stdout("show.mp4");
    recorder.interrupt();
    assert_eq!(
        recorder.wait().success().text(),
        "show.mp4\nshow-0002.mp4\n"
    );

    let [one, two] = ["show.mp4", "show-0002.mp4"].map(|file| colours(&rig, file, MIDDLE));
    assert!(
        one.len() as u64 == frames && !two.is_empty(),
        "{}",
        one.len()
    );
    for (number, &found) in (0..).zip(one.iter().chain(&two)) {
        let wanted = ((level(number) - 64) * 255 / 876) as u8;
        assert!(is_near(found, [wanted; 3]), "frame {number} is {found:?}");
    }
}

/// A v210 grain of one luma code.
pub fn grey(flow: &Definition, luma: u32) -> Vec<u8> {
    let words = [512 | luma << 10 | 512 << 20, luma | 512 << 10 | luma << 20];
    words
        .map(u32::to_le_bytes)
        .concat()
        .repeat(flow.grain_size().unwrap() / 8)
}

#[test]
fn an_outage_keeps_the_timeline_and_is_counted() {
    let rig = Rig::with_history(Duration::from_secs(1));
    let mut first = player(&rig);
    let mut recorders = ["out.mov", "strict.mov --strict"]
        .map(|output| rig.spawn(&format!("record --group G --output {output}")));
    recorders
        .iter_mut()
        .for_each(|recorder| drop(recorder.wait_for_stderr("recording to")));
    let began = Instant::now();
    first.kill();
    recorders[1].wait().failure_with("--strict");
    let _second = player(&rig);
    std::thread::sleep(Duration::from_millis(2200));
    let elapsed = began.elapsed().as_secs_f64();
    recorders[0].interrupt();
    let said = recorders[0].wait().success().stderr;
    let frames = colours(&rig, "out.mov", MIDDLE);
    let black = frames.iter().filter(|&&colour| colour == [0; 3]).count();
    assert!(
        black > 25 && said.contains(&format!("lost {black} frames and ")),
        "{black}: {said}"
    );
    assert!(frames.len() as f64 / 25.0 > elapsed - 1.5);
    assert_eq!(sound(&rig, "out.mov", 0).len(), frames.len() * 1920);
    assert_in_sync(&rig, "out.mov");
}

fn killed_recorders_leave_files_that_play(files: &[&str]) {
    let rig = Rig::new();
    let _player = player(&rig);
    for file in files {
        let mut recorder = on_terminal(&rig, &format!("record --group G --output {file}"));
        let id = recorder.wait_for_stdout("process ").replace("process ", "");
        eventually("three seconds to be recorded", || {
            let shown = recorder.stdout();
            let mut times = shown.split("0:00:").skip(1);
            times.any(|time| time.get(..2).is_some_and(|seconds| seconds >= "03"))
        });
        let id = rustix::process::Pid::from_raw(id.trim().parse().unwrap()).unwrap();
        rustix::process::kill_process(id, rustix::process::Signal::KILL).unwrap();
        recorder.wait();
        assert!(seconds(&rig, file) >= 1.0, "{file}");
    }
}

#[test]
fn a_killed_recorder_leaves_a_file_that_plays() {
    killed_recorders_leave_files_that_play(&["out.mp4"]);
}

#[test]
#[ignore = "takes long"]
fn full_only_a_killed_recorder_leaves_every_kind_of_file_playable() {
    killed_recorders_leave_files_that_play(&["out.mov", "out.mkv", "out.mxf", "out.ts", "out.wav"]);
}

#[test]
fn a_file_that_cannot_grow_is_an_error_and_plays() {
    let rig = Rig::new();
    let _player = player(&rig);
    // A limit on the file's size fails a write as a full disk does. This one is 1.5 s.
    let script = "trap '' XFSZ; ulimit -f 1024; exec \"$0\" record --group G --codec v210 --duration 20s --output out.mov";
    let mut command = Command::new("bash");
    command
        .args(["-c", script])
        .arg(binary("grainline"))
        .current_dir(rig.path(""));
    run(command.env("MXL_DOMAIN", rig.domain.path())).failure_with("cannot write \"out.mov\"");
    assert!(seconds(&rig, "out.mov") >= 0.5);
}

#[test]
fn a_disk_that_cannot_keep_up_is_named() {
    let rig = Rig::with_history(Duration::from_secs(1));
    let _player = player(&rig);
    run(Command::new("mkfifo").arg(rig.path("slow.mkv"))).success();
    // It is open, and nobody reads it.
    let _pipe = std::fs::File::options()
        .read(true)
        .write(true)
        .open(rig.path("slow.mkv"))
        .unwrap();
    let mut recorder = rig.spawn("record --group G --overwrite --output slow.mkv");
    recorder.wait_for_stderr("cannot keep up");
}

#[test]
fn a_key_is_not_left_out_in_silence() {
    let rig = Rig::new();
    ffmpeg(
        &rig,
        "-f lavfi -i color=red@0.5:s=48x32,format=rgba -frames:v 1 logo.png",
    );
    let _player = rig.spawn("play --loop --group G logo.png");
    let mut recorder = rig.spawn("record --group G --output fill.mov");
    recorder.wait_for_stderr("only the fill");
}

#[test]
fn mistakes_are_refused_and_cost_no_file() {
    let rig = Rig::new();
    rig.save("precious.mp4", "precious");
    let _wide = rig.writer("--audio 8x48000");
    for (arguments, cause) in [
        ("ID --output precious.mp4", "--overwrite"),
        (
            "ID --output precious.mp4 --overwrite",
            "AAC holds 6 channels",
        ),
        ("ID --output out.avi", "must end in"),
        ("ID --output out.mp4 --codec v210", "needs a .mov"),
        ("ID --output absent/out.wav", "No such file"),
        ("--output out.mp4", "name the flows"),
    ] {
        rig.run(&format!("record {arguments}")).failure_with(cause);
    }
    let mut waiting = rig.spawn("record --group absent --overwrite --output precious.mp4");
    eventually("the recorder to wait", || {
        waiting.stderr().contains("waiting for group")
    });
    waiting.interrupt();
    waiting.wait().failure_with("nothing was recorded");
    assert_eq!(rig.load("precious.mp4"), b"precious");

    rig.save("old.wav", vec![0; 1 << 20]);
    rig.run("record ID --duration 0.1s --overwrite --output old.wav")
        .success();
    assert_eq!(sound(&rig, "old.wav", 7).len(), 4800);
}

#[test]
fn the_manuals_example_runs() {
    let rig = Rig::new();
    CLIP.save(&rig, "-c:v libx264 clip.mp4");
    let manual = include_str!("../../../../docs/play-and-record.md");
    let mut lines = manual
        .lines()
        .filter_map(|line| line.strip_prefix("grainline "));
    let _player = rig.spawn(lines.next().unwrap().trim_end_matches('&'));
    rig.run(lines.next().unwrap()).success();
    assert_eq!(seconds(&rig, "take.mp4"), 2.0);
}
