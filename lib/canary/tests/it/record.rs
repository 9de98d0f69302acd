//! `record`, watching this process's writers.

use std::process::Command;
use std::time::Duration;

use grainline::{Definition, Domain, Rate, WriterOptions};
use grainline_test_support::{Process, eventually, repository_root, run};
use serde_json::{Value, json};

use crate::support::{Rig, canary_rig, each_run};

const DEEP: Duration = Duration::from_secs(5);

fn start(rig: &Rig) -> Process {
    let mut recorder = rig.spawn("record --output show.trace --json");
    recorder.wait_for_stderr("recording");
    recorder
}

fn finish(rig: &Rig, mut recorder: Process) -> Value {
    recorder.terminate();
    let summary: Value = serde_json::from_slice(&recorder.wait().success().stdout).unwrap();
    let trace = rig.load_json("show.trace");
    assert_eq!(summary["hash"], trace["hash"]);
    trace
}

/// Waits until the recorder has a thread for so many flows.
fn wait_for_observers(recorder: &Process, count: usize) {
    eventually("the recorder to watch the flows", || {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", recorder.id())).unwrap();
        let names = tasks.filter_map(|task| std::fs::read(task.ok()?.path().join("comm")).ok());
        names.filter(|name| name == b"canary-record\n").count() == count
    });
}

/// The lives of the flow with this definition.
fn lives<'a>(trace: &'a Value, definition: &Definition) -> Vec<&'a Value> {
    let flows = trace["flows"].as_array().unwrap().iter();
    flows
        .filter(|flow| flow["definition"] == definition.json())
        .collect()
}

/// Each commit's index and amount.
fn steps(life: &Value) -> Value {
    let commits = life["commits"].as_array().unwrap().iter();
    let steps = commits.scan(0, |index, commit| {
        *index += commit[1].as_u64().unwrap();
        Some(json!([*index, commit[2]]))
    });
    steps.collect()
}

/// Writes a show with every kind of commit, and checks its trace.
fn record_a_show(is_frozen: bool) -> Rig {
    let rig = canary_rig();
    let domain = Domain::open(&rig.domain).unwrap();
    let camera = Definition::video(96, 8, Rate::hz(50)).build().unwrap();
    let sound = Definition::audio(2, Rate::hz(48_000)).build().unwrap();
    let coded = Definition::opaque(1000, Rate::hz(50)).build().unwrap();
    let options = WriterOptions::new().history(DEEP);
    let video = domain
        .grain_writer(&camera, &options.clone().commit_batch(4))
        .unwrap();
    let audio = domain.sample_writer(&sound, &options).unwrap();
    let data = domain.grain_writer(&coded, &options).unwrap();
    let secret = b"on air! ".repeat(256);
    video.write(99, &secret).unwrap();
    audio.write_interleaved(9600, &[0.5f32; 960]).unwrap();
    let last_read = video.runtime().last_read;

    let mut recorder = start(&rig);
    if is_frozen {
        recorder.stop();
    }
    let pause = || std::thread::sleep(Duration::from_millis(10));
    for (step, index) in (1..).zip([100, 101, 104]) {
        let mut loan = video.open(index).unwrap();
        loan.write_at(0, &secret).unwrap();
        loan.commit_slices(4).unwrap();
        pause();
        loan.commit().unwrap();
        audio
            .write_interleaved(9600 + step * 480, &[0.5f32; 960])
            .unwrap();
        data.write(index, &secret[..(step as usize - 1) * 500])
            .unwrap();
        pause();
    }
    video.write_invalid(105).unwrap();
    if is_frozen {
        recorder.resume();
    }
    wait_for_observers(&recorder, 3);
    // So that every commit lies before the end.
    pause();
    let trace = finish(&rig, recorder);

    let (video_life, audio_life) = (lives(&trace, &camera)[0], lives(&trace, &sound)[0]);
    let halves = json!([
        [100, 4],
        [100, 8],
        [101, 4],
        [101, 8],
        [104, 4],
        [104, 8],
        [105, null]
    ]);
    assert_eq!(steps(video_life), halves);
    assert_eq!(
        steps(audio_life),
        json!([[10080, 480], [10560, 480], [11040, 480]])
    );
    assert_eq!(
        steps(lives(&trace, &coded)[0]),
        json!([[100, 0], [101, 500], [104, 1000]])
    );
    let shape = ["depth", "slices", "commit_batch"];
    assert_eq!(shape.map(|key| &video_life[key]), [250, 8, 4]);
    assert_eq!(shape.map(|key| &audio_life[key]), [480_256, 0, 480]);
    if is_frozen {
        assert_eq!([&video_life["estimated"], &audio_life["estimated"]], [6, 2]);
    }
    assert!(!trace.to_string().contains("on air"));
    assert_eq!(
        video.runtime().last_read,
        last_read,
        "it counted as a reader"
    );
    rig
}

#[test]
fn every_kind_of_commit_is_recorded_and_plays_again() {
    let rig = record_a_show(false);
    let before = rig.domain.entries();
    rig.run("replay show.trace --runs 1 --output report.json")
        .success();
    let report = rig.load_json("report.json");
    let counts =
        |count| ["video", "audio", "data"].map(|medium| each_run(&report, medium, count)[0]);
    assert_eq!(counts("commits"), [6, 3, 3]);
    assert_eq!(counts("bytes"), [3 * 2048, 3 * 480 * 8, 1500]);
    assert_eq!(rig.domain.entries(), before);
}

#[test]
fn commits_that_pass_while_the_recorder_is_frozen_are_estimated() {
    record_a_show(true);
}

#[test]
fn the_times_are_the_writers() {
    let rig = canary_rig();
    let definition = Definition::ancillary(Rate::hz(50)).build().unwrap();
    let domain = Domain::open(&rig.domain).unwrap();
    let writer = domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    let mut recorder = start(&rig);
    recorder.stop();
    writer.write(1, &[0; 4096]).unwrap();
    std::thread::sleep(Duration::from_millis(1500));
    recorder.resume();
    let trace = finish(&rig, recorder);
    let at = trace["flows"][0]["commits"][0][0].as_u64().unwrap();
    assert!(
        at + 1_400_000 < trace["duration_us"].as_u64().unwrap(),
        "{trace}"
    );
}

#[test]
fn a_flow_that_comes_and_goes_has_a_life_each_time() {
    let rig = canary_rig();
    let domain = Domain::open(&rig.domain).unwrap();
    let definition = Definition::ancillary(Rate::hz(50)).build().unwrap();
    let recorder = start(&rig);
    for index in [10, 5] {
        let writer = domain
            .grain_writer(&definition, &WriterOptions::new())
            .unwrap();
        writer.write(index, &[0; 4096]).unwrap();
        wait_for_observers(&recorder, 1);
        writer.write(index + 1, &[0; 4096]).unwrap();
        drop(writer);
        wait_for_observers(&recorder, 0);
    }
    let trace = finish(&rig, recorder);
    let [first, second] = lives(&trace, &definition)[..] else {
        panic!("{trace}");
    };
    assert_eq!(steps(first), json!([[10, 4096], [11, 4096]]));
    assert_eq!(steps(second), json!([[5, 4096], [6, 4096]]));
    let times = [first, second]
        .map(|life| ["appears_us", "leaves_us"].map(|key| life[key].as_u64().unwrap()));
    assert!(times[0][0] > 0 && times[0][0] < times[0][1] && times[0][1] < times[1][1]);
}

#[test]
fn a_writer_that_goes_back_in_time_starts_a_new_life() {
    let rig = canary_rig();
    let domain = Domain::open(&rig.domain).unwrap();
    let definition = Definition::ancillary(Rate::hz(50)).build().unwrap();
    let writer = domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    writer.write(1000, &[0; 4096]).unwrap();
    let recorder = start(&rig);
    writer.write(7, &[0; 4096]).unwrap();
    let trace = finish(&rig, recorder);
    let found: Vec<_> = lives(&trace, &definition).into_iter().map(steps).collect();
    assert_eq!(found, [json!([]), json!([[7, 4096]])]);
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn needs_reference_a_stock_writer_is_recorded() {
    let (rig, root) = (canary_rig(), repository_root());
    let stock = format!(
        "{}/lib",
        std::env::var("MXL_REFERENCE").expect("MXL_REFERENCE")
    );
    let mut compile = Command::new("cc");
    compile.arg("-I").arg(root.join("lib/capi/include"));
    compile.arg(root.join("lib/canary/tests/it/stock_writer.c"));
    run(compile
        .args(["-L", &stock, "-lmxl", "-o"])
        .arg(rig.path("writer")))
    .success();
    let camera = Definition::video(96, 8, Rate::hz(50)).build().unwrap();
    let sound = Definition::audio(2, Rate::hz(48_000)).build().unwrap();
    let mut command = Command::new(rig.path("writer"));
    command.args([rig.domain.arg(), camera.json(), sound.json()]);
    let mut writer = Process::spawn_with_stdin(command.env("LD_LIBRARY_PATH", &stock));
    writer.wait_for_stdout("ready");
    let recorder = start(&rig);
    wait_for_observers(&recorder, 2);
    writer.wait().success();
    wait_for_observers(&recorder, 0);
    let trace = finish(&rig, recorder);

    let halves = (1000..1050).flat_map(|index| [json!([index, 4]), json!([index, 8])]);
    assert_eq!(steps(lives(&trace, &camera)[0]), halves.collect::<Value>());
    let batches = (0..100).map(|batch| json!([960_000 + batch * 480, 480]));
    assert_eq!(steps(lives(&trace, &sound)[0]), batches.collect::<Value>());
}

#[test]
fn a_recording_that_reaches_a_limit_ends_and_is_saved() {
    let rig = canary_rig();
    let domain = Domain::open(&rig.domain).unwrap();
    let create = |bytes| {
        let definition = Definition::ancillary(Rate::hz(1)).description("x".repeat(bytes));
        domain
            .grain_writer(&definition.build().unwrap(), &WriterOptions::new())
            .unwrap()
    };
    let first = create(1);
    let mut recorder = start(&rig);
    first.write(1, &[0; 4096]).unwrap();
    let _wordy: Vec<_> = (0..17).map(|_| create(1_000_000)).collect();
    let finished = recorder.wait().success();
    assert!(
        finished
            .stderr
            .contains("at most 16777216 bytes of definitions"),
        "{finished}"
    );
    let saved = grainline_canary::Trace::read(&rig.path("show.trace"))
        .unwrap()
        .summary();
    assert_eq!((saved.flows, saved.commits), (17, 1));
}

#[test]
fn a_recording_of_nothing_leaves_the_old_trace() {
    let rig = canary_rig();
    rig.save_json("show.trace", &json!("older"));
    rig.run("record --output show.trace --duration 50ms")
        .failure_with("nothing was committed");
    assert_eq!(rig.load_json("show.trace"), "older");
    // Without --duration, so these must be refused before the recording.
    rig.run("record --output missing/show.trace")
        .failure_with("cannot write to \"missing/show.trace\"");
    rig.run("record --output .")
        .failure_with("not a regular file");
    rig.run("record --output show.trace --duration 25h")
        .failure_with("at most 24 hours");
}
