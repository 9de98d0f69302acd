//! `snapshot`, which also shows that the colour bars are right.

use std::io::Cursor;

use grainline::{Definition, Rate, WriterOptions};

use crate::support::{FRAME, Rig, domain, id};

/// The rows of a PNG, each a list of pixels.
pub fn decode(file: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let info = reader.next_frame(&mut bytes).unwrap();
    let pixels = |row: &[u8]| {
        row.chunks(info.color_type.samples())
            .map(<[u8]>::to_vec)
            .collect()
    };
    bytes.chunks(info.line_size).map(pixels).collect()
}

#[track_caller]
pub fn assert_bars(row: &[Vec<u8>]) {
    const ON: u8 = 191;
    let bars = [
        [255; 3],
        [ON, ON, 0],
        [0, ON, ON],
        [0, ON, 0],
        [ON, 0, ON],
        [ON, 0, 0],
        [0, 0, ON],
        [0; 3],
    ];
    for (bar, expected) in bars.into_iter().enumerate() {
        let found = &row[(2 * bar + 1) * row.len() / 16];
        let expected = expected.into_iter().chain([255]);
        assert!(
            expected.zip(found).all(|(a, b)| a.abs_diff(*b) <= 2),
            "bar {bar} is {found:?}"
        );
    }
}

#[test]
fn bars_of_every_video_type_come_out_in_their_colours() {
    for (media, samples) in [
        ("98x16p100", 3),
        ("98x16p100 --colorspace bt2020 --pixel-format v210a", 4),
        ("98x16i25 --colorspace BT601", 3),
        ("98x16p100 --pixel-format nv12", 3),
        ("98x16i25 --pixel-format p010", 3),
        ("98x16p100 --pixel-format rgba", 4),
        ("98x16p100 --range full --pixel-format v210a", 4),
        ("98x16p100 --range full --pixel-format nv12", 3),
        ("98x16p100 --range narrow --pixel-format rgba", 4),
        ("98x16p100 --colorspace BT2100-HLG", 3),
    ] {
        let rig = Rig::new();
        rig.run(&format!(
            "write --id ID --history 2s --count 1 --keep --video {media}"
        ))
        .success();
        let finished = rig.run("snapshot ID --output frame.png").success();
        assert!(
            finished.stderr.contains("the flow is writerless"),
            "{finished}"
        );
        let rows = decode(&rig.load("frame.png"));
        assert_eq!(
            (rows.len(), rows[0].len(), rows[0][0].len()),
            (16, 98, samples),
            "{media}"
        );
        rows[..12].iter().for_each(|row| assert_bars(row));
        assert_eq!(
            (&rows[13][0][..3], &rows[13][97][..3]),
            (&[0; 3][..], &[255; 3][..])
        );
    }
}

/// The first three samples of a v210 word.
fn samples(word: &[u8]) -> [u32; 3] {
    let word = u32::from_le_bytes(word[..4].try_into().unwrap());
    [0, 10, 20].map(|shift| word >> shift & 0x3ff)
}

#[test]
fn bars_have_the_code_values_of_their_standard() {
    // Cb, Y and Cr of 75% yellow, which is the second bar.
    for (media, width, yellow) in [
        ("96x8p50", 96, [176, 674, 543]),
        ("96x8p50 --range full", 96, [128, 712, 547]),
        ("576i25", 720, [176, 646, 567]),
        ("486p29.97", 720, [176, 646, 567]),
    ] {
        let rig = Rig::with_history(std::time::Duration::from_millis(200));
        rig.run(&format!("write --id ID --count 1 --keep --video {media}"))
            .success();
        let frame = rig
            .run("read ID --from oldest --count 1 -o -")
            .success()
            .stdout;
        assert_eq!(samples(&frame[width / 8 / 6 * 16..]), yellow, "{media}");
    }
    let rig = Rig::new();
    rig.run("write --id ID --count 1 --keep --video VIDEO --pixel-format v210a")
        .success();
    let frame = rig.run("read ID --count 1 -o -").success().stdout;
    assert!(
        frame[FRAME..]
            .chunks(4)
            .all(|word| samples(word) == [940; 3])
    );
}

#[test]
fn grey_16_is_black_only_in_narrow_range() {
    for (range, level) in [("narrow", 0), ("full", 16)] {
        let rig = Rig::new();
        rig.save("in", [16, 16, 16, 16, 128, 128]);
        let media = format!("--video 2x2p50 --pixel-format nv12 --range {range}");
        rig.run(&format!("write --id ID {media} --input in --keep"))
            .success();
        let rows = decode(&rig.run("snapshot ID --output -").success().stdout);
        assert_eq!(rows[1][1], [level; 3]);
    }
}

#[test]
fn standard_definition_keeps_its_shape() {
    for (aspect, pixel, (xppu, yppu)) in
        [("", "64:45", (45, 64)), ("--aspect 4:3", "16:15", (15, 16))]
    {
        let rig = Rig::with_history(std::time::Duration::from_millis(200));
        rig.run(&format!(
            "write --id ID --video 576i25 {aspect} --count 1 --keep"
        ))
        .success();
        let info = rig.json("info ID --json");
        assert_eq!(
            (&info["pixel_aspect"], &info["colorspace"]),
            (&pixel.into(), &"BT601".into())
        );
        let file = rig.run("snapshot ID --output -").success().stdout;
        let reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
        let found = reader.info().pixel_dims.unwrap();
        assert_eq!((found.xppu, found.yppu), (xppu, yppu));
    }
}

#[test]
fn the_smallest_and_odd_pictures_work() {
    for (width, height) in [(2, 1), (47, 3), (49, 1)] {
        let rig = Rig::new();
        let _writer = rig.writer(&format!("--video {width}x{height}p50 --pixel-format v210a"));
        let rows = decode(
            &rig.run("snapshot ID --timeout 60 --output -")
                .success()
                .stdout,
        );
        assert_eq!(
            (rows.len(), rows[0].len(), &rows[0][0][..]),
            (height, width, &[255; 4][..])
        );
    }
}

#[test]
fn a_grain_that_is_invalid_or_unfinished_is_passed_over() {
    let rig = Rig::new();
    let definition = Definition::video(96, 8, Rate::hz(50))
        .id(id())
        .build()
        .unwrap();
    let writer = domain(&rig)
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    rig.run("snapshot ID --output frame.png --timeout 20ms")
        .failure_with("no complete frame");
    assert!(!rig.path("frame.png").exists());

    writer.open(100).unwrap().commit().unwrap();
    writer.write_invalid(101).unwrap();
    let mut unfinished = writer.open(102).unwrap();
    unfinished.commit_slices(4).unwrap();
    assert_eq!(
        rig.json("snapshot ID --output frame.png --json")["index"],
        100
    );
}

#[test]
fn audio_has_no_picture() {
    let rig = Rig::new();
    let _writer = rig.writer("--audio 2x48000");
    rig.run("snapshot ID --output frame.png")
        .failure_with("only video has a picture");
}
