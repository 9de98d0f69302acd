//! `ls`, `info`, `top` and `gc`.

use grainline::{Definition, Rate, WriterOptions};
use grainline_test_support::{eventually, run};
use serde_json::{Value, json};

use crate::support::{ID, Rig, domain, id};

#[test]
fn live_stalled_writerless_and_gone_are_told_apart() {
    for media in ["--video VIDEO", "--audio 2x48000"] {
        let rig = Rig::new();
        let mut writer = rig.writer(media);
        let mut top = rig.spawn("top --json --interval 50ms");
        let becomes = |state| eventually(state, || rig.json("ls --json")[0]["state"] == state);
        becomes("live");
        writer.stop();
        becomes("stalled");
        writer.resume();
        becomes("live");
        assert_eq!(rig.json("gc --json")["removed"], json!([]));
        writer.kill();
        becomes("writerless");
        top.wait_for_stdout(r#""state":"writerless""#);
        // While `top` tests the flow's lock, it can pass for a writer.
        eventually("gc to remove it", || {
            rig.run("gc").success().text().trim() == ID
        });
        top.wait_for_stdout(r#""state":"gone""#);
        assert_eq!(rig.json("ls --json"), json!([]));
        assert_eq!(rig.domain.entries(), [""; 0]);
        top.interrupt();
        top.wait().success();
    }
}

#[test]
fn info_gives_format_rate_latency_and_losses() {
    let rig = Rig::new();
    let definition = Definition::video(100, 4, Rate::new(60_000, 1001).unwrap());
    let definition = definition
        .id(id())
        .label("Camera 1")
        .group("Studio", "Video")
        .build()
        .unwrap();
    let writer = domain(&rig)
        .grain_writer(&definition, &WriterOptions::new().slots(6))
        .unwrap();
    let a_minute_ago = definition.rate().current_index() - 3597;
    for index in [a_minute_ago - 4, a_minute_ago] {
        writer.open(index).unwrap().commit().unwrap();
    }
    let before = writer.runtime().last_read;

    let info = rig.json("info ID --json");
    let expected = json!({
        "id": ID, "label": "Camera 1", "group_hints": ["Studio:Video"], "format": "video",
        "media_type": "video/v210", "rate": "60000/1001", "width": 100, "height": 4, "slots": 6,
        "grain_size": 1536, "ring_bytes": 9216, "payload": "host", "head": a_minute_ago, "lost": 3,
        "address": format!("mxl://{}?id={ID}", rig.domain.arg()),
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&info[key], value, "{key}");
    }
    assert!(
        (60_000.0..600_000.0).contains(&info["latency_ms"].as_f64().unwrap()),
        "{info}"
    );
    for command in ["info ID", "ls", "top --count 1 --interval 50ms"] {
        let text = rig.run(command).success().text();
        assert!(
            text.contains("100x4p59.94 v210") && text.contains("Camera 1"),
            "{text}"
        );
    }
    assert_eq!(
        rig.run("info ID --definition").success().text(),
        definition.json()
    );
    assert_eq!(writer.runtime().last_read, before, "looking is not reading");
}

#[test]
fn top_measures_the_real_rate() {
    let rig = Rig::new();
    let _writer = rig.writer("--video VIDEO");
    eventually("a rate near 100 frames a second", || {
        let flow = &rig.json("top --json --count 1")[0];
        let near = |key, value: f64| {
            flow[key]
                .as_f64()
                .is_some_and(|found| (found / value - 1.0).abs() < 0.2)
        };
        near("measured_rate", 100.0) && near("bits_per_second", 100.0 * 2048.0 * 8.0)
    });
}

#[test]
fn an_address_selects_flows() {
    let rig = Rig::with_history(std::time::Duration::from_millis(200));
    rig.run("write --id ID --data 50 --count 1 --keep")
        .success();
    let other = rig.run("write --data 50 --count 1 --keep").success().text();
    let address = format!("mxl://{}?id={ID}", rig.domain.arg());
    assert_eq!(
        rig.run(&format!("ls -q {address}")).success().text().trim(),
        ID
    );
    assert_eq!(
        rig.json(&format!("gc --json --domain {address}"))["removed"],
        json!([ID])
    );
    assert_eq!(rig.run("ls --quiet").success().text(), other);
}

#[test]
fn a_label_cannot_act_on_the_terminal() {
    const LABEL: &str = "Caméra\x1b]0;owned\x07\n\u{9b}2J\u{202e}";
    let rig = Rig::new();
    let mut write = rig.command("write --id ID --video VIDEO --count 1 --keep");
    run(write.args(["--label", LABEL, "--group", &format!("{LABEL}:Video")])).success();
    let is_safe = |text: &str| !text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']);
    for command in [
        "ls",
        "info ID",
        "top --count 1 --interval 50ms",
        "ls --json",
    ] {
        let text = rig.run(command).success().text();
        assert!(
            text.contains("Caméra") && is_safe(&text),
            "{command}: {text:?}"
        );
    }
    assert_eq!(rig.json("info ID --json")["label"], Value::from(LABEL));
    assert!(is_safe(
        &run(rig.command("ls --domain").arg(LABEL))
            .failure_with("Caméra")
            .stderr
    ));
}
