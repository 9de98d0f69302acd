//! What `read` makes of media that never came: it is counted, explained, and time is kept.

use std::time::Duration;

use grainline::{Definition, DefinitionBuilder, GrainWriter, PixelFormat, Rate, WriterOptions};
use grainline_test_support::eventually;

use crate::support::{FRAME, Rig, clip, domain, id, last_json};

const BLAME: &str = "before they were read";

fn writer(rig: &Rig, definition: DefinitionBuilder) -> GrainWriter {
    let definition = definition.id(id()).build().unwrap();
    let writer = domain(rig).grain_writer(&definition, &WriterOptions::new());
    writer.unwrap()
}

fn video() -> DefinitionBuilder {
    Definition::video(96, 8, Rate::hz(100))
}

/// One frame of `VIDEO` with this luma and no colour.
fn flat(luma: u32) -> Vec<u8> {
    let words = [512 | luma << 10 | 512 << 20, luma | 512 << 10 | luma << 20];
    words.map(u32::to_le_bytes).concat().repeat(FRAME / 8)
}

#[test]
fn each_kind_of_media_has_its_own_filler() {
    let nv12 = || Definition::video(2, 2, Rate::hz(100)).pixel_format(PixelFormat::Nv12);
    let full = grainline::Range::Full;
    let (data, opaque) = (Definition::ancillary, Definition::opaque);
    // `None` stands for the first grain again.
    for (definition, missing, filler) in [
        (video(), "blank", Some(flat(64))),
        (video().range(full), "blank", Some(flat(0))),
        (nv12(), "blank", Some(vec![16, 16, 16, 16, 128, 128])),
        (video(), "last", None),
        (video(), "skip", Some(vec![])),
        (data(Rate::hz(100)), "last", Some(vec![0; 4096])),
        (opaque(9, Rate::hz(100)), "blank", Some(vec![])),
        (opaque(9, Rate::hz(100)), "last", None),
    ] {
        let rig = Rig::new();
        let writer = writer(&rig, definition);
        let clip = clip(2, writer.layout().grain_size);
        let (first, second) = clip.split_at(clip.len() / 2);
        writer.write(100, first).unwrap();
        writer.write(103, second).unwrap();
        writer.set_keep_on_release(true);
        drop(writer);

        let filler = filler.unwrap_or(first.to_vec());
        let filled = if filler.is_empty() { 0 } else { 2 };
        let expected = [first, &filler, &filler, second].concat();
        let read = format!("read ID --from oldest --once --json --missing {missing} --output");
        let summary = rig.json(&format!("{read} out"));
        assert_eq!(
            ["read", "lost", "filled", "bytes"].map(|key| summary[key].as_u64().unwrap()),
            [2 + filled, 2, filled, expected.len() as u64]
        );
        assert!(rig.load("out") == expected, "{missing}");
        assert!(rig.run(&format!("{read} -")).success().stdout == expected);
    }
}

#[test]
fn a_frame_that_lacks_a_field_is_replaced_whole() {
    let rig = Rig::new();
    let interlaced = Definition::video(96, 8, Rate::hz(25));
    let writer = writer(
        &rig,
        interlaced.interlace(grainline::Interlace::TopFieldFirst),
    );
    for index in [100, 101, 102, 104, 105] {
        writer.write(index, &[7; FRAME / 2]).unwrap();
    }
    assert_eq!(
        rig.json("read ID --from oldest -n 3 -o out --json")["lost"],
        1
    );
    assert!(rig.load("out") == [vec![7; FRAME], flat(64), vec![7; FRAME]].concat());
}

#[test]
fn a_loss_at_the_very_end_is_no_success() {
    let rig = Rig::new();
    let writer = writer(&rig, video());
    writer.write(100, &[7; FRAME]).unwrap();
    writer.write_invalid(101).unwrap();
    writer.set_keep_on_release(true);
    drop(writer);
    rig.run("read ID --from oldest --once --strict --output out")
        .failure_with("lost 1 frame at index 101");
}

#[test]
fn a_restart_of_an_audio_writer_is_counted_to_the_sample() {
    let rig = Rig::new();
    rig.save("in", 0.5f32.to_le_bytes().repeat(480));
    let start = || rig.writer("--audio 1x48000 --input in --loop");
    let mut first = start();
    let mut strict = rig.spawn("read ID --strict --output strict");
    let mut counting = rig.spawn("read ID --output out --json");
    eventually("sound", || rig.size("strict") > 0 && rig.size("out") > 0);
    first.kill();
    std::thread::sleep(Duration::from_millis(50));
    let _second = start();

    strict.wait().failure_with("samples at index");
    counting.wait_for_stderr("samples at index");
    eventually("sound again", || {
        let out = rig.load("out");
        out.contains(&0x3f)
            && out.ends_with(&0.5f32.to_le_bytes())
            && out.windows(4).any(|bytes| bytes == [0; 4])
    });
    counting.terminate();
    let finished = counting.wait().success();
    let silent = rig
        .load("out")
        .chunks(4)
        .filter(|bytes| *bytes == [0; 4])
        .count();
    assert!(
        silent >= 2400 && !finished.stderr.contains(BLAME),
        "{finished}"
    );
    assert_eq!(last_json(&finished.text())["lost"], silent);
}

#[test]
fn video_and_audio_keep_time_across_an_outage() {
    // Bars and tone follow the index, so their place in the output can be checked.
    let rig = Rig::with_history(Duration::from_millis(400));
    let sound = Rig::with_history(Duration::from_millis(400));
    let start = || [rig.writer("--video VIDEO"), sound.writer("--audio 1x48000")];
    let mut writers = start();
    let mut readers = [&rig, &sound].map(|rig| rig.spawn("read ID --output out --json"));
    eventually("media", || rig.size("out") > 0 && sound.size("out") > 0);
    writers.iter_mut().for_each(|writer| writer.kill());

    // The output grows during the outage, not only after it.
    let sizes = [rig.size("out"), sound.size("out")];
    eventually("a second of black", || {
        rig.size("out") > sizes[0] + 100 * FRAME
    });
    eventually("a second of silence", || {
        sound.size("out") > sizes[1] + 4 * 48_000
    });
    let _writers = start();
    for reader in &mut readers {
        let warning = reader.wait_for_stderr("at index");
        assert!(!warning.contains(BLAME), "{warning}");
    }
    eventually("bars again", || !rig.load("out").ends_with(&flat(64)));
    eventually("tone again", || !sound.load("out").ends_with(&[0; 8]));
    let [pictures, samples] = readers.map(|mut reader| {
        reader.terminate();
        last_json(&reader.wait().success().text())
    });

    let frames = rig.load("out");
    let black = frames
        .chunks(FRAME)
        .filter(|frame| *frame == flat(64))
        .count();
    assert_eq!(
        (&pictures["lost"], &pictures["filled"]),
        (&black.into(), &black.into())
    );
    assert_eq!(pictures["read"], frames.len() / FRAME);
    // The block crosses the picture in 100 frames, so frames 100 apart are alike unless one is black.
    let mut by_phase = std::collections::HashMap::new();
    for (number, frame) in frames
        .chunks(FRAME)
        .enumerate()
        .filter(|(_, frame)| *frame != flat(64))
    {
        assert!(
            *by_phase.entry(number % 100).or_insert(frame) == frame,
            "frame {number}"
        );
    }

    let first = samples["first_index"].as_u64().unwrap();
    assert!(samples["lost"].as_u64() > Some(48_000), "{samples}");
    for (bytes, index) in sound.load("out").as_chunks().0.iter().zip(first..) {
        let due = 0.125_892_5 * ((index % 48) as f32 / 48.0 * std::f32::consts::TAU).sin();
        let sample = f32::from_le_bytes(*bytes);
        assert!(
            sample == 0.0 || (sample - due).abs() < 1e-4,
            "sample {index}"
        );
    }
}

#[test]
fn a_count_is_reached_even_if_the_writer_never_comes_back() {
    let rig = Rig::with_history(Duration::from_millis(400));
    let mut reader = rig.spawn("read ID --count 150 --output - --json");
    reader.wait_for_stderr("waiting for flow");
    let _writer = rig.writer("--video VIDEO --count 50 --keep");
    let finished = reader.wait().success();
    assert_eq!(finished.stdout.len(), 150 * FRAME);
    assert!(finished.stdout.ends_with(&flat(64)));
    assert!(last_json(&finished.stderr)["lost"].as_u64() > Some(0));
}

#[test]
fn a_file_loses_nothing_to_a_writer_that_is_only_late() {
    let (rig, clip) = (
        Rig::with_history(Duration::from_millis(200)),
        clip(3, FRAME),
    );
    let (writer, first) = (writer(&rig, video()), Rate::hz(100).current_index());
    let write = |nth: usize| {
        writer
            .write(first + nth as u64, &clip[nth * FRAME..][..FRAME])
            .unwrap()
    };
    write(0);
    let mut reader = rig.spawn("read ID --output out --json");
    eventually("the first frame", || rig.size("out") == FRAME);
    write(1);
    eventually("black", || rig.size("out") > 10 * FRAME);
    write(2);
    eventually("the late frame in its place", || rig.load("out") == clip);
    reader.terminate();
    let summary = last_json(&reader.wait().success().text());
    assert_eq!((&summary["read"], &summary["lost"]), (&3.into(), &0.into()));
}

#[test]
fn a_step_of_the_clock_is_counted_but_does_not_fill_the_disk() {
    let rig = Rig::with_history(Duration::from_millis(200));
    let writer = writer(&rig, video());
    writer.write(100, &[1; FRAME]).unwrap();
    let mut reader = rig.spawn("read ID --count 2 --output out --json");
    eventually("the first frame", || rig.size("out") == FRAME);
    writer.write(1_000_101, &[2; FRAME]).unwrap();
    let finished = reader.wait().success();
    assert!(finished.stderr.contains("ahead of the clock"), "{finished}");
    assert_eq!(last_json(&finished.text())["lost"], 1_000_000);
    assert!(rig.load("out") == [[1; FRAME], [2; FRAME]].concat());
}

#[test]
fn a_file_keeps_no_black_after_the_end_of_the_programme() {
    let (rig, clip) = (
        Rig::with_history(Duration::from_millis(400)),
        clip(3, FRAME),
    );
    let mut reader = rig.spawn("read ID --output out --json");
    reader.wait_for_stderr("waiting for flow");
    let (writer, first) = (writer(&rig, video()), Rate::hz(100).current_index());
    for (frame, nth) in clip.chunks(FRAME).zip(0..) {
        writer.write(first + nth as u64, frame).unwrap();
        eventually("the frame", || rig.size("out") > nth * FRAME);
    }
    drop(writer);
    eventually("black, in case the writer comes back", || {
        rig.size("out") > 10 * FRAME
    });
    reader.terminate();
    assert_eq!(last_json(&reader.wait().success().text())["lost"], 0);
    assert!(rig.load("out") == clip);
}

/// To its readers, a replica whose link is down is such a flow.
#[test]
fn a_single_take_outlasts_a_pause_and_counts_one_that_never_ends() {
    let rig = Rig::with_history(Duration::from_millis(200));
    let mut writer = rig.writer("--video VIDEO");
    let mut reader = rig.spawn("read ID --once --output out --json");
    eventually("frames", || rig.size("out") > 10 * FRAME);
    let black_grows_by = |frames| {
        let before = rig.size("out");
        eventually("black", || rig.size("out") > before + frames * FRAME);
    };
    writer.stop();
    black_grows_by(100);
    writer.resume();
    reader.wait_for_stderr("never wrote them");
    let size = rig.size("out");
    eventually("bars again", || {
        rig.size("out") > size + 10 * FRAME && !rig.load("out").ends_with(&flat(64))
    });

    writer.stop();
    black_grows_by(600);
    writer.kill();
    let summary = last_json(&reader.wait().success().text());
    assert!(summary["lost"].as_u64() > Some(600), "{summary}");
}

#[test]
fn an_outage_from_before_the_read_is_not_blamed_on_the_clock() {
    let rig = Rig::with_history(Duration::from_millis(200));
    let (writer, now) = (writer(&rig, video()), Rate::hz(100).current_index());
    writer.write(now - 360_000, &[1; FRAME]).unwrap();
    let mut reader = rig.spawn("read ID --count 2 --output out");
    eventually("the old frame", || rig.size("out") == FRAME);
    writer.write(now, &[2; FRAME]).unwrap();
    let finished = reader.wait().success();
    assert!(
        finished.stderr.contains("began before this read"),
        "{finished}"
    );
    assert!(rig.load("out") == [[1; FRAME], [2; FRAME]].concat());
}

#[test]
fn a_writer_that_stops_as_the_read_begins_is_filled_in_for() {
    let rig = Rig::with_history(Duration::from_secs(3));
    let (writer, now) = (writer(&rig, video()), Rate::hz(100).current_index());
    writer.write(now, &[1; FRAME]).unwrap();
    let _reader = rig.spawn("read ID --output out");
    eventually("black", || rig.size("out") > 2 * FRAME);
    assert!(rig.load("out")[..2 * FRAME] == [vec![1; FRAME], flat(64)].concat());
}

#[test]
fn a_writer_that_records_no_gap_is_still_the_one_blamed() {
    use std::os::unix::fs::FileExt;
    const HEAD_OFFSET: u64 = 200;
    let rig = Rig::with_history(Duration::from_millis(400));
    let mut writer = rig.writer("--audio 1x48000");
    let mut reader = rig.spawn("read ID --output out");
    eventually("sound", || rig.size("out") > 48_000);
    writer.kill();
    let size = rig.size("out");
    eventually("silence", || rig.size("out") > size + 4 * 48_000);

    // All that a stock MXL writer does to the header when it comes back.
    let data = domain(&rig).flow_path(id()).join("data");
    let data = std::fs::File::options().write(true).open(data).unwrap();
    let head = Rate::hz(48_000).current_index();
    data.write_all_at(&head.to_ne_bytes(), HEAD_OFFSET).unwrap();
    eventually("the loss", || {
        let log = reader.stderr();
        let outage = log.split_once("has stopped or left").map(|(_, rest)| rest);
        outage.is_some_and(|rest| rest.contains("never wrote them"))
    });
    reader.terminate();
    reader.wait().success();
}
