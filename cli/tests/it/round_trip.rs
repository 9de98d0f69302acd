//! What goes in through `write` comes out of `read`.

use std::io::Write;
use std::time::Duration;

use grainline::{Definition, Rate, WriterOptions};
use grainline_test_support::{Process, eventually, pattern, run, shared_object};

use crate::snapshot::{assert_bars, decode};
use crate::support::{FRAME, ID, Rig, assert_consecutive, clip, domain, id, last_json};

#[track_caller]
fn round_trip(rig: &Rig, media: &str, input: &[u8], count: usize) {
    rig.save("in", input);
    let played = rig.json(&format!("write --id ID {media} --input in --keep --json"));
    assert_eq!(played["written"], count, "{media}");
    let captured = rig.json(&format!(
        "read ID --from oldest -n {count} -o out --strict --json"
    ));
    assert_eq!(
        (&captured["read"], &captured["lost"]),
        (&count.into(), &0.into())
    );
    assert!(rig.load("out") == input, "{media} came out changed");
}

#[test]
fn every_type_of_grain() {
    for (media, size) in [
        ("--video 1921x3p100", 41 * 128 * 3),
        ("--video 100x4p100 --pixel-format v210a", (384 + 136) * 4),
        ("--video 6x4p100 --pixel-format nv12", 36),
        ("--video 6x4p100 --pixel-format p010", 72),
        ("--video 5x3p100 --pixel-format rgba", 60),
        ("--video 96x8i25 --pixel-format v210a", (256 + 128) * 8),
        (
            "--video 6x8i29.97 --pixel-format nv12 --bottom-field-first",
            72,
        ),
        ("--data 100", 4096),
    ] {
        round_trip(
            &Rig::with_history(Duration::from_secs(10)),
            media,
            &clip(3, size),
            3,
        );
    }
}

#[test]
fn device_payloads_are_written_read_listed_and_pictured() {
    shared_object("libmxl_payload_test.so");
    // Larger than the pieces in which the commands copy.
    const SIZE: usize = 5120 * 270;
    for payload in ["test-linear", "test-vmm"] {
        let (rig, clip) = (Rig::new(), clip(3, SIZE));
        rig.save("in", &clip);
        let arguments = format!(
            "write --id ID --video 1920x270p10 --history 2s --input - --payload {payload} --device 1"
        );
        let mut writer = Process::spawn_with_stdin(&mut rig.command(&arguments));
        writer.wait_for_stdout(ID);
        let mut pipe = writer.take_stdin();
        for frame in clip.chunks(SIZE) {
            let head = domain(&rig).status(id()).unwrap().runtime.head;
            pipe.write_all(frame).unwrap();
            eventually("the commit", || {
                domain(&rig).status(id()).unwrap().runtime.head != head
            });
            rig.run("read ID --count 1 --output out").success();
            assert!(rig.load("out") == frame);
        }
        let info = rig.json("info ID --json");
        assert_eq!(
            (&info["payload"], &info["device_index"]),
            (&payload.into(), &1.into())
        );

        let bars = Rig::new();
        let _writer = bars.writer(&format!("--video VIDEO --history 2s --payload {payload}"));
        assert_bars(
            &decode(
                &bars
                    .run("snapshot ID --timeout 60 --output -")
                    .success()
                    .stdout,
            )[0],
        );
    }
}

#[test]
fn opaque_grains_keep_the_length_of_a_short_last_one() {
    round_trip(&Rig::new(), "--opaque 1000x50", &clip(1, 2345), 3);
}

#[test]
fn audio_is_interleaved_floats_whatever_the_ring_holds() {
    let samples =
        (0..1234).flat_map(|index| [0, 1, 2].map(|channel| pattern::sample(1, channel, index)));
    let input: Vec<u8> = samples.flat_map(f32::to_le_bytes).collect();
    for bits in [32, 64] {
        let rig = Rig::new();
        let definition = Definition::audio(3, Rate::hz(48_000))
            .bit_depth(bits)
            .build()
            .unwrap();
        rig.save("audio.json", definition.json());
        rig.save("in", &input);
        rig.run("write --id ID --def audio.json --input in --keep")
            .success();

        let reader = domain(&rig).sample_reader(id()).unwrap();
        let mut last = [0f32];
        let window = reader.try_get(reader.head().unwrap(), 1).unwrap();
        window.copy_channel(2, &mut last).unwrap();
        assert_eq!(last[0], pattern::sample(1, 2, 1233));

        rig.run("read ID --from oldest --count 1234 --output out")
            .success();
        assert!(
            rig.load("out") == input,
            "{bits}-bit audio came out changed"
        );
    }
}

#[test]
fn a_frame_is_split_into_fields_with_the_first_at_the_even_index() {
    for (order, first_line) in [("", 0), ("--bottom-field-first", 1)] {
        let rig = Rig::new();
        rig.save("in", [[0; 128], [1; 128], [2; 128], [3; 128]].concat());
        rig.run(&format!(
            "write --id ID --video 48x4i25 {order} --input in --keep"
        ))
        .success();
        let reader = domain(&rig).grain_reader(id()).unwrap();
        let first = reader.oldest().unwrap();
        assert_eq!((first % 2, reader.head()), (0, Some(first + 1)));
        let field = reader.try_get(first).unwrap().to_vec().unwrap();
        assert_eq!(field, [[first_line; 128], [first_line + 2; 128]].concat());
    }
}

#[test]
fn a_looping_file_reaches_a_reader_that_waited_for_it() {
    let (rig, clip) = (Rig::new(), clip(3, FRAME));
    rig.save("in", &clip);
    let mut reader = rig.spawn("read ID --count 10 --output - --json");
    reader.wait_for_stderr("waiting for flow");
    let _writer = rig.writer("--video VIDEO --input in --loop");
    let finished = reader.wait().success();
    assert_consecutive(&finished.stdout, &clip, FRAME, 10);
    assert_eq!(last_json(&finished.stderr)["bytes"], 10 * FRAME);
}

#[test]
fn standard_input_may_arrive_in_any_pieces() {
    let (rig, clip) = (Rig::new(), clip(4, FRAME));
    let mut writer =
        Process::spawn_with_stdin(&mut rig.command("write --id ID --video VIDEO --input -"));
    writer.wait_for_stdout(ID);
    let mut reader = rig.spawn("read ID --from oldest --once --output out");
    let mut pipe = writer.take_stdin();
    clip.chunks(777)
        .for_each(|piece| pipe.write_all(piece).unwrap());
    eventually("four frames", || rig.size("out") == clip.len());
    drop(pipe);
    writer.wait().success();
    reader.wait().success();
    assert!(rig.load("out") == clip);
    assert_eq!(rig.domain.entries(), [""; 0]);
}

#[test]
fn no_frame_is_committed_before_its_time() {
    let rig = Rig::new();
    let start = grainline::time::now();
    rig.run("write --id ID --video VIDEO --count 20 --keep")
        .success();
    let reader = domain(&rig).grain_reader(id()).unwrap();
    let (rate, runtime) = (reader.info().rate, reader.runtime());
    assert!(rate.time_of(reader.oldest().unwrap()) > start);
    assert!(runtime.last_write >= rate.time_of(runtime.head.unwrap()));
    assert!(runtime.head.unwrap() - reader.oldest().unwrap() >= 19);
}

#[test]
fn reading_starts_at_the_head() {
    let (rig, clip) = (Rig::new(), clip(3, FRAME));
    round_trip(&rig, "--video VIDEO", &clip, 3);
    let address = format!("mxl://{}?id={ID}", rig.domain.arg());
    let mut by_address = rig.command(&format!("read {address} --count 1 --output -"));
    assert!(run(by_address.env_remove("MXL_DOMAIN")).success().stdout == clip[2 * FRAME..]);
}

#[test]
fn lost_frames_are_counted_and_can_be_left_out() {
    let (rig, clip) = (Rig::new(), clip(3, FRAME));
    let definition = Definition::video(96, 8, Rate::hz(50))
        .id(id())
        .build()
        .unwrap();
    let writer = domain(&rig)
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    for (index, frame) in [100, 102, 106].into_iter().zip(clip.chunks(FRAME)) {
        writer.write(index, frame).unwrap();
    }
    let finished = rig
        .run("read ID --from oldest --count 3 --output out --json --missing skip")
        .success();
    assert_eq!(last_json(&finished.text())["lost"], 4);
    assert!(
        finished.stderr.contains("lost 1 frame at index 101"),
        "{finished}"
    );
    assert!(rig.load("out") == clip);

    rig.run("read ID --from oldest --count 3 --output out --strict")
        .failure_with("lost 1 frame");
    assert!(rig.load("out") == clip[..FRAME]);
}

#[test]
fn the_tone_is_one_kilohertz_at_minus_18_decibels() {
    let rig = Rig::new();
    rig.run("write --id ID --audio 2x48000 --count 960 --keep")
        .success();
    let bytes = rig
        .run("read ID --from oldest --count 960 --output -")
        .success()
        .stdout;
    let left: Vec<f32> = bytes
        .as_chunks()
        .0
        .iter()
        .step_by(2)
        .map(|b| f32::from_le_bytes(*b))
        .collect();
    let peak = left.iter().fold(0f32, |peak, sample| peak.max(*sample));
    assert!((20.0 * peak.log10() + 18.0).abs() < 0.01, "{peak}");
    // Half a period later the sign has turned, across commits too.
    assert!(
        left.iter()
            .zip(&left[24..])
            .all(|(now, later)| (now + later).abs() < 1e-6)
    );
}

#[test]
fn data_flows_have_test_signals_too() {
    let rig = Rig::new();
    rig.run("write --id ID --data 50 --count 1 --keep")
        .success();
    let grain = rig.run("read ID --count 1 --output -").success().stdout;
    assert_eq!((grain.len(), &grain[..3]), (4096, &[0, 20, 1][..]));

    rig.run("write --id ID --opaque 12x50 --count 1 --keep")
        .success();
    let index = rig.json("read ID --count 1 --output out --json")["first_index"]
        .as_u64()
        .unwrap();
    assert_eq!(rig.load("out"), index.to_le_bytes().repeat(2)[..12]);
}
