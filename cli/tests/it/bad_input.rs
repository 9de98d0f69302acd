//! Bad input gets a clear error and leaves nothing behind.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use grainline::{Definition, Rate};
use grainline_test_support::{Process, binary, run};

use crate::support::{FRAME, ID, Rig, clip, domain, id};

#[track_caller]
fn refused(rig: &Rig, arguments: &str, reason: &str) {
    rig.run(arguments).failure_with(reason);
    assert_eq!(rig.domain.entries(), [""; 0], "{arguments}");
    assert!(!rig.path("out").exists(), "{arguments}");
}

fn definition() -> String {
    let definition = Definition::video(96, 8, Rate::hz(50))
        .id(id())
        .build()
        .unwrap();
    format!(
        "{:#}",
        serde_json::from_str::<serde_json::Value>(definition.json()).unwrap()
    )
}

#[test]
fn a_missing_domain() {
    let rig = Rig::new();
    rig.save("file", "");
    for command in [
        "write --video VIDEO",
        "read ID -o out",
        "snapshot ID -o out",
        "ls",
        "info ID",
        "gc",
        "top",
    ] {
        refused(
            &rig,
            &format!("{command} --domain nowhere"),
            "\"nowhere\" as a domain",
        );
        refused(&rig, &format!("{command} --domain file"), "Not a directory");
        run(rig.command(command).env_remove("MXL_DOMAIN")).failure_with("set MXL_DOMAIN");
        run(rig.command(command).env("MXL_DOMAIN", "")).failure_with("set MXL_DOMAIN");
        assert!(!rig.path("nowhere").exists());
    }
}

#[test]
fn a_bad_id_address_or_output() {
    let rig = Rig::new();
    refused(&rig, "info camera", "camera");
    refused(&rig, "info ID", "is not in");
    refused(&rig, "write --video VIDEO --id ../../escape", "escape");
    refused(&rig, "read mxl://host/dev/shm?id=1 --output out", "host");
    refused(&rig, "read mxl:///dev/shm --output out", "names 0 flows");
    refused(
        &rig,
        "read ID --output nowhere/out",
        "cannot write to \"nowhere/out\"",
    );
    refused(&rig, "snapshot ID --output out --timeout 0", "is not in");
}

#[test]
fn a_device_without_a_device_payload() {
    let rig = Rig::new();
    for command in ["write --video VIDEO", "pull 127.0.0.1:1 --all"] {
        refused(&rig, &format!("{command} --device 1"), "needs a --payload");
    }
}

#[test]
fn a_bad_definition() {
    let (rig, good) = (Rig::new(), definition());
    let with = |value: &str| good.replacen('{', &format!("{{\"extra\": {value},"), 1);
    let nested = |depth| with(&format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    for (text, reason) in [
        (String::new(), "empty"),
        (good[..good.len() / 2].to_owned(), "not valid JSON"),
        (format!("// Studio A\n{good}"), "at \"// Studio A\""),
        (with("é"), "at \"é,\""),
        ("[]".to_owned(), "must be a JSON object"),
        (
            good.replace("frame_width", "width"),
            "`frame_width` is missing",
        ),
        (
            good.replace("\"numerator\": 50", "\"numerator\": 0"),
            "`numerator`",
        ),
        (
            good.replace("\"denominator\": 1", "\"denominator\": 0"),
            "`denominator`",
        ),
        (good.replace("video/v210", "video/h264"), "video/h264"),
        (with(&format!("\"{}\"", "x".repeat(1 << 20))), "1 MiB"),
        (nested(70), "nested deeper"),
        (nested(100_000), "nested deeper"),
    ] {
        rig.save("flow.json", text);
        refused(&rig, "write --def flow.json", reason);
    }
    refused(&rig, "write --def absent.json", "absent.json");
    refused(&rig, "write --def /dev/zero", "1 MiB");
}

#[test]
fn a_definition_from_windows_is_ordinary() {
    let rig = Rig::new();
    let text = format!("\u{feff}{}\r\n", definition().replace('\n', "\r\n"));
    rig.save("flow.json", &text);
    assert_eq!(
        rig.run("write --def flow.json --count 1 --keep")
            .success()
            .text()
            .trim(),
        ID
    );
    assert_eq!(rig.json("info ID --json")["media"], "96x8p50 v210");
    assert_eq!(rig.run("info ID --definition").success().text(), text);
}

#[test]
fn a_doubtful_options_file_is_pointed_out() {
    for (value, warning, slots) in [
        ("500", "500 nanoseconds", 2),
        ("\"1s\"", "ignoring", 10),
        ("NaN", "NaN", 10),
    ] {
        let rig = Rig::new();
        let options = format!("{{\"urn:x-mxl:option:history_duration/v1.0\": {value}}}");
        std::fs::write(rig.domain.path().join("options.json"), options).unwrap();
        let finished = rig
            .run("write --id ID --data 50 --count 1 --keep")
            .success();
        assert!(finished.stderr.contains(warning), "{finished}");
        assert_eq!(rig.json("info ID --json")["slots"], slots);
    }
}

#[test]
fn a_zero_or_absurd_rate_or_size() {
    let rig = Rig::new();
    for (media, reason) in [
        ("--video 1920x1080p0", "not a rate above zero"),
        ("--video 1920x1080p50/0", "not a rate above zero"),
        ("--video 1920x1080p1000000", "10000 a second"),
        ("--video 0x1080p50", "from 2 to 7680"),
        ("--video 1920x0p50", "from 1 to 4320"),
        ("--video 99999999999x1080p50", "from 2 to 7680"),
        ("--video 1920x1080i24", "interlaced"),
        ("--video VIDEO --aspect wide", "such as 16:9"),
        ("--audio 2x48000 --range full", "does not apply"),
        ("--def x.json --label y", "cannot be used with"),
        ("--video hd", "such as 1920x1080p50"),
        ("--audio 0x48000", "1 to 1024 channels"),
        ("--audio 48000x2", "CHANNELSxRATE"),
        ("--audio 2x0", "not a rate above zero"),
        ("--audio 2x4000000000", "10000000 a second"),
        ("--audio 2x48000 --pixel-format nv12", "does not apply"),
        ("--opaque 0x50", "from 1 to"),
        ("--data 0", "not a rate above zero"),
        ("--video VIDEO --history 1h", "16384"),
        ("--video VIDEO --history 0", "--history"),
        ("--video VIDEO --count 0", "--count"),
        ("--video VIDEO --device 1", "--payload"),
        ("--video VIDEO --payload nonesuch", "nonesuch"),
        ("--video VIDEO --payload ../x", "payload backend"),
        ("--opaque 4000000000x50 --history 300s", "free"),
    ] {
        refused(&rig, &format!("write {media}"), reason);
    }
}

#[test]
fn a_short_last_frame_in_a_file_is_refused_before_anything_is_written() {
    let rig = Rig::new();
    rig.save("short", &clip(3, FRAME)[..2 * FRAME + 5]);
    rig.save("empty", "");
    let reason = "it has 5 of 2048 bytes, after 2 whole frames";
    refused(&rig, "write --video VIDEO --input short --keep", reason);
    refused(&rig, "write --video VIDEO --input short --loop", reason);
    refused(
        &rig,
        "write --audio 2x48000 --input short",
        "it has 5 of 8 bytes",
    );
    refused(&rig, "write --video VIDEO --input empty --loop", "is empty");
    refused(
        &rig,
        "write --video VIDEO --input absent",
        "cannot open \"absent\"",
    );
    refused(&rig, "write --video VIDEO --input .", "is a directory");
    refused(
        &rig,
        "write --video VIDEO --input - --loop",
        "needs a regular file",
    );
    refused(
        &rig,
        "write --video VIDEO --input -",
        "standard input is empty",
    );
}

#[test]
fn a_short_last_frame_in_a_pipe_is_never_committed() {
    for media in ["VIDEO", "96x8i25"] {
        let rig = Rig::new();
        let mut command = rig.command(&format!("write --id ID --video {media} --input -"));
        let mut writer = Process::spawn_with_stdin(&mut command);
        writer.wait_for_stdout(ID);
        let reader = domain(&rig).grain_reader(id()).unwrap();
        writer
            .take_stdin()
            .write_all(&clip(2, FRAME)[..2 * FRAME - 1])
            .unwrap();
        writer
            .wait()
            .failure_with("it has 2047 of 2048 bytes, after 1 whole frame;");
        let grains = reader.head().unwrap() - reader.oldest().unwrap() + 1;
        assert_eq!(grains as usize * reader.layout().grain_size, FRAME);
        assert_eq!(rig.domain.entries(), [""; 0]);
    }
}

#[test]
fn a_stream_without_a_whole_frame_leaves_the_domain_as_it_was() {
    for media in ["--video VIDEO", "--audio 2x48000"] {
        let rig = Rig::new();
        let empty = format!("write --id ID {media} --input /dev/null");
        refused(&rig, &format!("{empty} --keep"), "is empty");
        rig.json(&format!("write --id ID {media} --count 1 --keep --json"));
        rig.run(&empty).failure_with("is empty");
        assert!(domain(&rig).reader(id()).unwrap().head().is_some());
    }
}

#[test]
fn a_container_is_named_and_never_played() {
    let rig = Rig::new();
    let padded = |head: &[u8]| [head, &vec![0; FRAME - head.len()]].concat();
    for (name, head, format) in [
        ("x.wav", &b"RIFF\x24\x08\0\0WAVEfmt "[..], "WAV"),
        ("no-extension", b"RF64\xff\xff\xff\xffWAVEds64", "WAV"),
        ("x.v210", b"\0\0\0\x20ftypisom", "MP4"),
        ("x.mov", b"\0\0\0\x14ftypqt  ", "QuickTime"),
        ("x.mkv", b"\x1a\x45\xdf\xa3", "Matroska"),
        ("x.y4m", b"YUV4MPEG2 W96", "YUV4MPEG"),
        ("X.TS", b"\x47\x40\x11\x10", "MPEG"),
    ] {
        rig.save(name, padded(head));
        let reason = format!("holds {format}, not raw media: use `grainline play`");
        for media in ["--audio 1x48000", "--video VIDEO"] {
            refused(
                &rig,
                &format!("write {media} --input {name} --keep"),
                &reason,
            );
        }
    }
    for media in ["--audio 1x48000", "--video VIDEO", "--video 96x8i25"] {
        let mut command = rig.command(&format!("write {media} --input - --keep"));
        let mut writer = Process::spawn_with_stdin(&mut command);
        writer.take_stdin().write_all(&rig.load("x.wav")).unwrap();
        writer.wait().failure_with("standard input holds WAV");
        assert_eq!(rig.domain.entries(), [""; 0]);
    }

    // Raw media plays under a wrong name, and opaque grains carry anything.
    rig.save("raw.mp4", clip(1, FRAME));
    rig.run("write --video VIDEO --input raw.mp4 --keep")
        .success();
    rig.run("write --id ID --opaque 4096x50 --input x.wav --keep")
        .success();
    rig.run("read ID --count 1 --output copy.wav").success();
    assert_eq!(rig.load("copy.wav"), rig.load("x.wav"));
}

#[test]
fn output_is_never_misnamed() {
    let rig = Rig::new();
    rig.run("write --id ID --video VIDEO --count 1 --keep")
        .success();
    rig.save("old.WAV", "an older recording");
    for (name, format) in [("x.mp4", "MP4"), ("old.WAV", "WAV")] {
        let finished = rig.run(&format!("read ID --count 1 --output {name}"));
        let finished = finished.failure_with(&format!("is a name for {format}"));
        assert!(finished.stderr.contains("`grainline record`"), "{finished}");
    }
    rig.run("snapshot ID --output x.jpg")
        .failure_with("PNG, not JPEG");
    assert!(!rig.path("x.mp4").exists() && !rig.path("x.jpg").exists());
    assert_eq!(rig.load("old.WAV"), b"an older recording");
}

#[test]
fn integers_never_go_out_as_floats_and_a_stray_nan_is_silenced() {
    let rig = Rig::new();
    let tone = (0..960).map(|n| (f64::from(n) / 7.64).sin());
    let integers: Vec<_> = tone
        .flat_map(|x| ((x * 4000.0) as i16).to_le_bytes())
        .collect();
    rig.save("s16", integers);
    refused(
        &rig,
        "write --audio 1x48000 --input s16 --keep",
        "not little-endian 32-bit floats",
    );

    let mut samples = [0.5f32; 480];
    samples[7] = f32::NAN;
    rig.save("f32", samples.map(f32::to_le_bytes).as_flattened());
    let written = rig
        .run("write --id ID --audio 1x48000 --input f32 --keep")
        .success();
    assert!(written.stderr.contains("silenced"), "{written}");
    rig.run("read ID --from oldest --once --output out")
        .success();
    samples[7] = 0.0;
    assert_eq!(
        rig.load("out"),
        samples.map(f32::to_le_bytes).as_flattened()
    );
}

#[test]
fn a_damaged_flow_is_named_and_can_be_replaced_or_collected() {
    for (file, length) in [
        ("data", Some(100)),
        ("grains/data.1", Some(9000)),
        ("grains/data.2", None),
        ("flow_def.json", Some(10)),
    ] {
        let rig = Rig::with_history(Duration::from_millis(200));
        let damage = || {
            rig.run("write --id ID --video VIDEO --count 1 --keep")
                .success();
            let path = domain(&rig).flow_path(id()).join(file);
            match length {
                Some(length) => std::fs::File::options()
                    .write(true)
                    .open(path)
                    .unwrap()
                    .set_len(length),
                None => std::fs::remove_file(path),
            }
            .unwrap();
        };
        damage();
        assert_eq!(rig.json("ls --json")[0]["state"], "damaged", "{file}");
        rig.run("info ID").failure_with("is damaged");
        rig.run("snapshot ID --output out")
            .failure_with("is damaged");
        rig.run("read ID --output out").failure_with("is damaged");
        assert!(!rig.path("out").exists());

        rig.run("write --id ID --video VIDEO --count 1 --keep")
            .success();
        assert_eq!(rig.json("info ID --json")["state"], "writerless", "{file}");
        damage();
        rig.run("gc").success();
        assert_eq!(rig.domain.entries(), [""; 0], "{file}");
    }
}

#[test]
fn a_full_output_is_an_error() {
    let rig = Rig::new();
    let _writer = rig.writer("--video VIDEO");
    rig.run("read ID --output /dev/full")
        .failure_with("No space left");
}

#[test]
#[ignore = "needs root, to mount a small tmpfs"]
fn needs_root_a_full_tmpfs() {
    let rig = Rig::new();
    let script = r#"mount -t tmpfs -o size=1M small "$1" && "$0" write --domain "$1" --video 1080p50
        status=$?; ls -A "$1"; exit $status"#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(binary("grainline"))
        .arg(&rig.domain);
    let finished = run(&mut command).failure_with("has 1048576 free");
    assert!(finished.stderr.contains("needs 55"), "{finished}");
    assert_eq!(finished.text(), "");
}
