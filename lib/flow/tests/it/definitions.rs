//! Definitions and options: what is accepted, the sizes that follow, and what each refusal says.

use std::time::Duration;

use grainline::{Definition, Domain, Interlace, Layout, PixelFormat, Rate, WriterOptions};
use grainline_test_support::TempDomain;
use serde_json::{Value, json};

use crate::fixture::*;

fn layout(definition: &Definition, options: &WriterOptions) -> Layout {
    Studio::new()
        .domain
        .writer(definition, options)
        .unwrap()
        .info()
        .layout
}

fn grains(definition: &Definition) -> grainline::GrainLayout {
    match layout(definition, &WriterOptions::new()) {
        Layout::Grains(layout) => layout,
        Layout::Samples(_) => panic!("not a flow of grains"),
    }
}

/// `null` removes the key.
fn edited(definition: &Definition, changes: Value) -> String {
    let mut object: Value = serde_json::from_str(definition.json()).unwrap();
    for (key, value) in changes.as_object().unwrap() {
        object[key] = value.clone();
    }
    object
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    object.to_string()
}

#[test]
fn every_width_has_the_contracts_line_sizes() {
    for (width, fill, key) in [
        (2, 128, 4),
        (47, 128, 64),
        (49, 256, 68),
        (720, 1920, 960),
        (1280, 3456, 1708),
        (1921, 5248, 2564),
    ] {
        let builder = Definition::video(width, 3, Rate::hz(25));
        assert_eq!(
            grains(&builder.clone().build().unwrap()).slice_sizes,
            [fill, 0, 0, 0]
        );
        let keyed = grains(&builder.pixel_format(PixelFormat::V210a).build().unwrap());
        assert_eq!(
            (keyed.slice_sizes, keyed.grain_size),
            ([fill, key, 0, 0], 3 * (fill + key) as usize)
        );
    }
}

#[test]
fn the_added_formats_are_tightly_packed() {
    for (format, slices, size) in [
        (PixelFormat::Nv12, 2, 60),
        (PixelFormat::P010, 2, 120),
        (PixelFormat::Rgba, 4, 160),
    ] {
        let layout = grains(
            &Definition::video(10, 4, Rate::hz(25))
                .pixel_format(format)
                .build()
                .unwrap(),
        );
        assert_eq!((layout.total_slices, layout.grain_size), (slices, size));
        assert_eq!(format.to_string().parse::<PixelFormat>().unwrap(), format);
    }
    fails!(
        Definition::video(11, 4, Rate::hz(25))
            .pixel_format(PixelFormat::Nv12)
            .build(),
        Definition
    );
    fails!(
        Definition::video(10, 3, Rate::hz(25))
            .pixel_format(PixelFormat::P010)
            .build(),
        Definition
    );
}

#[test]
fn an_interlaced_grain_is_a_field() {
    let definition = Definition::video(96, 8, Rate::hz(25))
        .interlace(Interlace::BottomFieldFirst)
        .build()
        .unwrap();
    assert_eq!(
        (
            definition.rate(),
            grains(&definition).total_slices,
            grains(&definition).slots
        ),
        (Rate::hz(50), 4, 10)
    );
    assert!(
        definition
            .json()
            .contains(r#""grain_rate":{"denominator":1,"numerator":25}"#)
    );
}

#[test]
fn depth_follows_the_rate_and_the_history() {
    for (rate, slots) in [
        ("1", 2),
        ("23.976", 4),
        ("25", 5),
        ("29.97", 5),
        ("50", 10),
        ("59.94", 11),
        ("60", 12),
    ] {
        assert_eq!(
            grains(
                &Definition::ancillary(rate.parse().unwrap())
                    .build()
                    .unwrap()
            )
            .slots,
            slots,
            "{rate}"
        );
    }
    for (rate, ring_len) in [(44_100, 18_432), (48_000, 19_456), (96_000, 38_912)] {
        let found = layout(
            &Definition::audio(1, Rate::hz(rate)).build().unwrap(),
            &WriterOptions::new(),
        );
        assert!(
            matches!(found, Layout::Samples(ring) if ring.ring_len == ring_len),
            "{found:?}"
        );
    }
    let studio = Studio::in_directory(TempDomain::with_history(Duration::from_millis(320)));
    let slots = |options| {
        studio
            .domain
            .grain_writer(&video(), &options)
            .unwrap()
            .layout()
            .slots
    };
    assert_eq!(slots(WriterOptions::new()), 8);
    assert_eq!(
        slots(WriterOptions::new().history(Duration::from_secs(1))),
        25
    );
    assert_eq!(
        slots(WriterOptions::from_json(r#"{"grainline":{"slots":3,"historyNs":1e9}}"#).unwrap()),
        3
    );
    for options in [
        WriterOptions::new().slots(1),
        WriterOptions::new().history(Duration::MAX),
    ] {
        assert!(fails!(studio.domain.writer(&video(), &options), Options).contains("16384"));
    }
    fails!(
        studio
            .domain
            .writer(&audio(), &WriterOptions::new().history(Duration::MAX)),
        Options
    );
}

#[test]
fn a_bad_domain_options_file_leaves_the_default() {
    let key = "urn:x-mxl:option:history_duration/v1.0";
    for (text, millis) in [
        ("{".into(), 200),
        (format!(r#"{{"{key}":"1"}}"#), 200),
        (format!("\u{feff}{{\"{key}\":5e8}}\r\n"), 500),
    ] {
        assert_eq!(
            Domain::open(TempDomain::with_options(&text))
                .unwrap()
                .history(),
            Duration::from_millis(millis)
        );
    }
}

#[test]
fn unusual_but_legal_text_is_accepted_and_stored_as_given() {
    let plain = edited(
        &video(),
        json!({"grain_rate": {"numerator": 25.0}, "$comment": "x", "interlace_mode": null}),
    );
    let repeated = plain.replacen('{', r#"{"format":"urn:x-nmos:format:audio","#, 1);
    let windows = format!("\u{feff}{}\r\n", plain.replace(',', ",\r\n"));
    for text in [plain, repeated, windows] {
        let studio = Studio::new();
        let writer = studio
            .domain
            .grain_writer(&Definition::parse(&text).unwrap(), &WriterOptions::new())
            .unwrap();
        assert_eq!(
            (writer.info().rate, writer.layout().grain_size),
            (Rate::hz(25), GRAIN_SIZE)
        );
        assert_eq!(
            std::fs::read_to_string(studio.file("flow_def.json")).unwrap(),
            text
        );
        assert_eq!(studio.domain.definition(ID).unwrap().json(), text);
    }
}

#[test]
fn each_broken_rule_is_named() {
    let hints = |hints| json!({"tags": {"urn:x-nmos:tag:grouphint/v1.0": hints}});
    for (base, changes, cause) in [
        (video(), json!({"id": "../../etc"}), "`id`"),
        (video(), json!({"label": ""}), "`label`"),
        (video(), json!({"tags": null}), "`tags` is missing"),
        (video(), hints(json!([])), "grouphint"),
        (video(), hints(json!(["a"])), "group:role"),
        (video(), hints(json!(["a:b:rack"])), "group:role"),
        (
            video(),
            json!({"format": "urn:x-nmos:format:mux"}),
            "`format`",
        ),
        (video(), json!({"media_type": "video/raw"}), "video/v210a"),
        (
            video(),
            json!({"grain_rate": {"numerator": 0}}),
            "`numerator`",
        ),
        (
            video(),
            json!({"grain_rate": {"numerator": 25, "denominator": 0}}),
            "`denominator`",
        ),
        (video(), json!({"grain_rate": {"numerator": -25}}), "-25"),
        (
            video(),
            json!({"grain_rate": {"numerator": 1_000_000}}),
            "10000 a second",
        ),
        (
            video(),
            json!({"grain_rate": {"numerator": 1, "denominator": 1e12}}),
            "one an hour",
        ),
        (video(), json!({"frame_width": 1}), "2 to 7680"),
        (video(), json!({"frame_height": 4321}), "1 to 4320"),
        (video(), json!({"frame_height": "4"}), "the string \"4\""),
        (
            video(),
            json!({"interlace_mode": "interlaced_psf"}),
            "interlaced_tff",
        ),
        (
            video(),
            json!({"interlace_mode": "interlaced_tff", "frame_height": 3}),
            "multiple of 2",
        ),
        (
            video(),
            json!({"interlace_mode": "interlaced_tff", "grain_rate": {"numerator": 50}}),
            "25/1",
        ),
        (audio(), json!({"bit_depth": 24}), "32 or 64"),
        (audio(), json!({"channel_count": 0}), "`channel_count`"),
        (audio(), json!({"channel_count": 1.5}), "whole"),
        (
            audio(),
            json!({"sample_rate": null}),
            "`sample_rate` is missing",
        ),
    ] {
        let message = fails!(Definition::parse(edited(&base, changes)), Definition);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

#[test]
fn text_past_the_limits_is_refused() {
    let nested = |depth| {
        video().json().replacen(
            '{',
            &format!("{{\"x\":{}{},", "[".repeat(depth), "]".repeat(depth)),
            1,
        )
    };
    Definition::parse(nested(63)).unwrap();
    for (text, cause) in [
        (nested(64).into_bytes(), "64 levels"),
        (nested(100_000).into_bytes(), "64 levels"),
        (
            format!("{}{}", video().json(), " ".repeat(1 << 20)).into_bytes(),
            "1 MiB",
        ),
        (b"{\n\"id\": ".to_vec(), "line 2"),
        (b"[]".to_vec(), "an array"),
        (b" \n".to_vec(), "empty"),
        (b"\xff\xfe{\0}\0".to_vec(), "UTF-16"),
        (b"{\"label\":\"\xe9\"}".to_vec(), "byte 10"),
    ] {
        let message = fails!(Definition::parse(text), Definition);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
    assert!(fails!(Definition::read("/dev/zero"), Definition).contains("1 MiB"));
}

#[test]
fn a_users_text_reaches_messages_escaped() {
    let message = fails!(
        Definition::parse(edited(&video(), json!({"format": "\u{1b}[2J".repeat(500)}))),
        Definition
    );
    assert!(
        !message.contains('\u{1b}') && message.len() < 400,
        "{message:?}"
    );
}

#[test]
fn built_definitions_have_the_keys_that_clients_need() {
    let (video, audio): (Value, Value) = (
        video().json().parse().unwrap(),
        audio().json().parse().unwrap(),
    );
    assert_eq!(
        video["components"][1],
        json!({"name": "Cb", "width": 48, "height": 4, "bit_depth": 10})
    );
    assert!(
        video["description"].is_string()
            && video["colorspace"] == "BT709"
            && video["interlace_mode"] == "progressive"
    );
    assert!(audio["channel_count"] == 2 && audio["sample_rate"]["denominator"] == 1);
    fails!(
        Definition::audio(2, Rate::hz(48_000))
            .pixel_format(PixelFormat::Rgba)
            .build(),
        Definition
    );
    fails!(
        Definition::ancillary(Rate::hz(25))
            .group("a:b", "node")
            .build(),
        Definition
    );
}

#[test]
fn options_set_the_hints() {
    let hints = |definition: &Definition, text: &str| {
        let info = *Studio::new()
            .domain
            .writer(definition, &WriterOptions::from_json(text).unwrap())
            .unwrap()
            .info();
        (info.commit_batch, info.sync_batch)
    };
    assert_eq!(hints(&video(), ""), (4, 4));
    assert_eq!(hints(&audio(), "{}"), (480, 480));
    assert_eq!(
        hints(&video(), r#"{"maxCommitBatchSizeHint": 3.9, "other": []}"#),
        (3, 4)
    );
    for text in [
        "nonsense",
        r#"{"maxSyncBatchSizeHint": 0}"#,
        r#"{"maxCommitBatchSizeHint": 2, "maxSyncBatchSizeHint": 3}"#,
        r#"{"payload": {"location": "host", "deviceIndex": 0}}"#,
        r#"{"payload": {"location": "device", "backend": "../x"}}"#,
        r#"{"payloadLocation": "moon"}"#,
    ] {
        fails!(WriterOptions::from_json(text), Options);
    }
}
