//! Definitions and options: what is accepted, the sizes that follow, and what each refusal says.

use std::time::Duration;

use grainline::{ChannelLayout, Colorimetry, Matrix, Range, Transfer};
use grainline::{Definition, Domain, Interlace, Layout, PixelFormat, Rate, WriterOptions};
use grainline_test_support::TempDomain;
use serde_json::{Value, json};

use crate::fixture::*;

fn layout(definition: &Definition, options: &WriterOptions) -> Layout {
    Fixture::new()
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
    let fixture = Fixture::in_directory(TempDomain::with_history(Duration::from_millis(320)));
    let slots = |options| {
        fixture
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
        assert!(fails!(fixture.domain.writer(&video(), &options), Options).contains("16384"));
    }
    fails!(
        fixture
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
        let fixture = Fixture::new();
        let writer = fixture
            .domain
            .grain_writer(&Definition::parse(&text).unwrap(), &WriterOptions::new())
            .unwrap();
        assert_eq!(
            (writer.info().rate, writer.layout().grain_size),
            (Rate::hz(25), GRAIN_SIZE)
        );
        assert_eq!(
            std::fs::read_to_string(fixture.file("flow_def.json")).unwrap(),
            text
        );
        assert_eq!(fixture.domain.definition(ID).unwrap().json(), text);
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
        (
            video(),
            json!({"component_range": "wide"}),
            "NARROW or FULL",
        ),
        (
            video(),
            json!({"urn:x-grainline:pixel_aspect_ratio/v1.0": {"numerator": 0, "denominator": 1}}),
            "from 1 up",
        ),
        (
            audio(),
            json!({"urn:x-grainline:channel_layout/v1.0": "FL+FR+FC"}),
            "2 positions",
        ),
        (
            audio(),
            json!({"urn:x-grainline:channel_layout/v1.0": "FR+FL"}),
            "order",
        ),
        (audio(), json!({"media_type": "audio/L32"}), "audio/float32"),
        (
            audio(),
            json!({"media_type": "audio/AM824"}),
            "audio/float32",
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
        (b"{\0}\0".to_vec(), "UTF-16"),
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
fn empty_tags_are_accepted() {
    let definition = Definition::parse(edited(&video(), json!({"tags": {}}))).unwrap();
    assert!(definition.group_hints().is_empty());
}

#[test]
fn colorimetry_is_read_as_every_writer_spells_it() {
    let whole = "urn:x-grainline:gstreamer:colorimetry/v1.0";
    let bare =
        json!({"colorspace": null, "transfer_characteristic": null, "component_range": null});
    let bare = Definition::parse(edited(&video(), bare)).unwrap();
    for (keys, expected) in [
        (json!({}), "2:3:5:1"),
        (json!({"frame_height": 576}), "2:4:16:4"),
        (
            json!({"frame_height": 486, "colorspace": "UNSPECIFIED"}),
            "2:4:16:4",
        ),
        (
            json!({"frame_height": 576, "colorspace": "BT709"}),
            "2:3:5:1",
        ),
        (
            json!({"colorspace": "BT709", "component_range": "FULL"}),
            "1:3:5:1",
        ),
        (
            json!({"colorspace": "BT2100", "transfer_characteristic": "HLG"}),
            "2:6:15:7",
        ),
        (
            json!({"media_type": "video/x-rgba", "colorspace": "BT709"}),
            "1:1:7:1",
        ),
        // As stock mxlsink writes them.
        (json!({"colorspace": "bt2100-pq"}), "2:6:14:7"),
        (json!({"colorspace": "1:4:0:0"}), "1:4:16:4"),
        // As our first release did, which named the primaries.
        (
            json!({"colorspace": "BT2020", "transfer_characteristic": "SDR", whole: "1:3:5:7"}),
            "1:3:5:7",
        ),
    ] {
        let definition = Definition::parse(edited(&bare, keys.clone())).unwrap();
        assert_eq!(
            definition.colorimetry().unwrap().to_string(),
            expected,
            "{keys}"
        );
    }
    assert_eq!(audio().colorimetry(), None);
}

#[test]
fn colorspace_names_the_matrix_and_nothing_is_lost() {
    for (name, written) in [
        ("bt709", ["BT709", "SDR", "NARROW"]),
        ("bt2020-10", ["BT2020", "SDR", "NARROW"]),
        ("bt2100-pq", ["BT2020", "PQ", "NARROW"]),
        ("2:3:5:7", ["BT709", "SDR", "NARROW"]),
        ("1:4:7:1", ["BT601", "SDR", "FULL"]),
    ] {
        let colorimetry: Colorimetry = name.parse().unwrap();
        let builder = Definition::video(96, 4, Rate::hz(25));
        let definition = builder.colorimetry(colorimetry).build().unwrap();
        let object: Value = definition.json().parse().unwrap();
        let keys = ["colorspace", "transfer_characteristic", "component_range"];
        assert_eq!(keys.map(|key| object[key].as_str().unwrap()), written);
        assert_eq!(definition.colorimetry(), Some(colorimetry));
    }
    for (height, name) in [(486, "BT601"), (576, "BT601"), (720, "BT709")] {
        let definition = Definition::video(720, height, Rate::hz(25))
            .build()
            .unwrap();
        assert_eq!(definition.colorspace(), Some(name));
    }
}

#[test]
fn colours_have_their_standard_code_values() {
    let (sd, hd) = (
        Colorimetry::from(Matrix::Bt601),
        Colorimetry::from(Matrix::Bt709),
    );
    let full = sd.with_range(Range::Full);
    for (colorimetry, bits, colour, codes) in [
        (hd, 10, [0.75, 0.0, 0.0], [204, 435, 848]),
        (hd, 10, [1.0; 3], [940, 512, 512]),
        (sd, 10, [1.0, 0.0, 0.0], [326, 361, 960]),
        (sd, 8, [0.0; 3], [16, 128, 128]),
        (full, 8, [1.0, 0.0, 0.0], [76, 85, 255]),
        (full, 10, [1.0; 3], [1023, 512, 512]),
    ] {
        assert_eq!(colorimetry.encode(colour, bits), codes);
        for (back, given) in colorimetry.decode(codes, bits).into_iter().zip(colour) {
            assert!((back - given).abs() < 0.005, "{back} for {given}");
        }
    }
}

#[test]
fn a_black_grain_follows_format_and_range() {
    for (format, range, first, last) in [
        (PixelFormat::V210, Range::Narrow, 0x2001_0200, 0x0408_0040),
        (PixelFormat::V210, Range::Full, 0x2000_0200, 0x0008_0000),
        (PixelFormat::V210a, Range::Narrow, 0x2001_0200, 0x0401_0040),
        (PixelFormat::Nv12, Range::Narrow, 0x1010_1010, 0x8080_8080),
        (PixelFormat::P010, Range::Narrow, 0x1000_1000, 0x8000_8000),
        (PixelFormat::Rgba, Range::Full, 0xff00_0000, 0xff00_0000_u32),
    ] {
        let builder = Definition::video(50, 4, Rate::hz(25)).pixel_format(format);
        let definition = builder.range(range).build().unwrap();
        let grain = definition.black_grain();
        assert_eq!(Some(grain.len()), definition.grain_size());
        assert!(
            grain.starts_with(&u32::to_le_bytes(first)) && grain.ends_with(&last.to_le_bytes()),
            "{format}"
        );
    }
}

#[test]
fn a_change_of_meaning_is_a_difference_and_a_change_of_name_is_not() {
    let (picture, sound) = (
        Definition::video(96, 4, Rate::hz(25)),
        Definition::audio(2, Rate::hz(48_000)),
    );
    let centre_and_bass: ChannelLayout = "FC+LFE".parse().unwrap();
    assert_eq!(centre_and_bass.mask(), 0b1100);
    for (base, other, cause) in [
        (
            &picture,
            picture.clone().label("other").group("a", "b"),
            None,
        ),
        (
            &picture,
            picture.clone().colorspace("2:3:13:1").pixel_aspect(2, 2),
            None,
        ),
        (&picture, picture.clone().range(Range::Full), Some("FULL")),
        (&picture, picture.clone().colorspace("BT601"), Some("BT601")),
        (
            &picture,
            picture.clone().colorspace("2:3:5:7"),
            Some("2:3:5:7"),
        ),
        (
            &picture,
            picture.clone().transfer(Transfer::Hlg),
            Some("HLG"),
        ),
        (
            &picture,
            picture.clone().pixel_aspect(128, 90),
            Some("64:45"),
        ),
        (
            &picture,
            Definition::video(96, 4, Rate::hz(50)),
            Some("rate"),
        ),
        (&picture, sound.clone(), Some("audio")),
        (
            &sound,
            sound.clone().channel_layout(ChannelLayout::STEREO),
            None,
        ),
        (
            &sound,
            sound.clone().channel_layout(centre_and_bass),
            Some("FC+LFE"),
        ),
    ] {
        let difference = base
            .clone()
            .build()
            .unwrap()
            .difference(&other.build().unwrap());
        match (&difference, cause) {
            (None, None) => {}
            (Some(text), Some(cause)) if text.contains(cause) => {}
            _ => panic!("{difference:?} for {cause:?}"),
        }
    }
}

#[test]
fn options_set_the_hints() {
    let hints = |definition: &Definition, text: &str| {
        let info = *Fixture::new()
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
