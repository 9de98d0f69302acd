//! Colour is converted, kept or refused by `play` and `record`, and never relabelled.

use grainline::{Colorimetry, Definition, Domain, Matrix, Rate, WriterOptions};
use grainline_test_support::{ID, Rig};

use super::ffmpeg::*;
use super::play::{luma, play};
use super::record::grey;

const BT709: &str = "-colorspace bt709 -color_primaries bt709 -color_trc bt709";
const HLG: &str = "-colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67";

/// Five frames of one Y'CbCr colour, in 10 bits.
fn flat(rig: &Rig, [y, cb, cr]: [u16; 3], output: &str) {
    let picture = format!("nullsrc=s=96x64:r=25:d=0.2,format=yuv420p10le,geq={y}:{cb}:{cr}");
    ffmpeg(
        rig,
        &format!("-f lavfi -i {picture} -c:v libx264 -qp 0 {output}"),
    );
}

#[test]
fn a_list_that_mixes_transfer_functions_is_refused_before_anything_plays() {
    let rig = Rig::new();
    flat(&rig, [500, 512, 512], &format!("{BT709} sdr.mp4"));
    flat(&rig, [500, 512, 512], &format!("{HLG} hlg.mp4"));
    flat(&rig, [500, 512, 512], "-color_trc smpte2084 pq.mp4");
    for (files, cause) in [
        (
            "sdr.mp4 sdr.mp4 hlg.mp4",
            r#""sdr.mp4" is SDR and "hlg.mp4" is HLG"#,
        ),
        (
            "--video 192x64p50 hlg.mp4 pq.mp4",
            r#""hlg.mp4" is HLG and "pq.mp4" is PQ"#,
        ),
    ] {
        let refused = rig.run(&format!("play {files}")).failure_with(cause);
        assert!(refused.stderr.contains("two groups") && refused.stdout.is_empty());
    }
}

#[test]
fn a_file_that_turns_to_hdr_stops_there() {
    let rig = Rig::new();
    flat(&rig, [500, 512, 512], &format!("{BT709} sdr.h264"));
    flat(&rig, [500, 512, 512], &format!("{HLG} hlg.h264"));
    rig.save(
        "both.h264",
        [rig.load("sdr.h264"), rig.load("hlg.h264")].concat(),
    );
    let said = rig
        .run("play both.h264")
        .failure_with("transfer function change there")
        .stderr;
    assert!(said.contains("5 frames"), "{said}");
}

#[test]
fn other_primaries_are_converted() {
    let rig = Rig::new();
    let hd = Colorimetry::from(Matrix::Bt709);
    let [in_hd, in_uhd] =
        [hd, Matrix::Bt2020.into()].map(|colour| colour.encode([0.6, 0.4, 0.3], 10));
    flat(&rig, in_hd, &format!("{BT709} hd.mp4"));
    flat(
        &rig,
        in_hd,
        "-colorspace bt709 -color_primaries smpte432 -color_trc bt709 p3.mp4",
    );
    flat(
        &rig,
        in_uhd,
        "-colorspace bt2020nc -color_primaries bt2020 -color_trc bt2020-10 uhd.mp4",
    );
    let ([video], _) = play(&rig, "p3.mp4 hd.mp4 uhd.mp4", ["Video"]);
    assert_eq!(video.definition.colorimetry(), Some(hd));
    // Worked out from each standard's primaries, in linear light.
    let wanted = [
        [0.635, 0.388, 0.280],
        [0.6, 0.4, 0.3],
        [0.704, 0.368, 0.280],
    ];
    for (grain, wanted) in video.grains.iter().step_by(5).zip(wanted) {
        let word = u32::from_le_bytes(grain[..4].try_into().unwrap());
        let found = hd.decode([10, 0, 20].map(|shift| (word >> shift & 1023) as u16), 10);
        let is_right =
            std::iter::zip(found, wanted).all(|(found, wanted)| (found - wanted).abs() < 0.012);
        assert!(
            is_right && video.grains.len() == 15,
            "{found:?} is not {wanted:?}"
        );
    }
}

#[test]
fn each_file_of_a_list_keeps_its_own_range() {
    let rig = Rig::new();
    for (name, format) in [
        ("narrow.mp4", "yuv420p"),
        ("full.mp4", "yuvj420p"),
        ("deep.mp4", "yuv422p10le"),
    ] {
        let grey = "color=0x101010:s=96x64:r=25:d=0.12,format=rgba";
        ffmpeg(
            &rig,
            &format!("-f lavfi -i {grey} -pix_fmt {format} -c:v libx264 -qp 0 {name}"),
        );
    }
    let ([video], _) = play(
        &rig,
        "narrow.mp4 full.mp4 narrow.mp4 deep.mp4 full.mp4",
        ["Video"],
    );
    assert_eq!(video.levels(), [30; 15]);
}

#[test]
fn the_bars_beside_a_full_range_picture_are_black() {
    let rig = Rig::new();
    ffmpeg(
        &rig,
        "-f lavfi -i color=0x101010:s=64x64,format=rgba -frames:v 1 -q:v 1 -pix_fmt yuvj420p grey.jpg",
    );
    let ([video], _) = play(
        &rig,
        "--duration 0.1s --video 192x64p25 grey.jpg",
        ["Video"],
    );
    assert_eq!(
        [0, 256].map(|offset| luma(&video.grains[0], offset)),
        [16, 30]
    );
}

#[test]
fn every_codec_stores_hdr() {
    let rig = Rig::new();
    flat(&rig, [500, 400, 600], &format!("{HLG} in.mp4"));
    // A busy machine cannot open a file five times a second.
    ffmpeg(&rig, "-stream_loop 299 -i in.mp4 -c copy long.mp4");
    let _player = rig.spawn("play --loop --group G long.mp4");
    let ids = grainline::FlowId::from_name("G:Video");
    for (codec, file) in [
        ("prores", "a.mov"),
        ("v210", "b.mov"),
        ("ffv1", "c.mkv"),
        ("h264", "d.ts"),
    ] {
        rig.run(&format!(
            "record {ids} --duration 0.1s --codec {codec} --output {file}"
        ))
        .success();
        let found = stream(&rig, file, "v");
        let named =
            ["color_space", "color_transfer", "color_primaries"].map(|key| found[key].as_str());
        assert_eq!(
            named,
            ["bt2020nc", "arib-std-b67", "bt2020"].map(Some),
            "{codec}"
        );
        assert!(found["pix_fmt"].as_str().unwrap().contains("10"), "{found}");
    }
}

#[test]
fn a_recording_goes_on_in_a_new_file_when_its_colour_changes() {
    let rig = Rig::new();
    let domain = Domain::open(rig.domain.path()).unwrap();
    let mut recorder = rig.spawn("record ID --output out.mkv");
    for (width, colour, luma, file) in [
        (96, "BT709", 502, "out.mkv"),
        (48, "bt2100-hlg", 502, "out-0002.mkv"),
        (96, "1:6:15:7", 64, "out-0003.mkv"),
    ] {
        let definition = Definition::video(width, width / 3, Rate::hz(25)).colorspace(colour);
        let definition = definition.id(ID.parse().unwrap()).build().unwrap();
        let writer = domain
            .grain_writer(&definition, &WriterOptions::new())
            .unwrap();
        grainline_test_support::eventually(file, || {
            let index = writer.info().rate.current_index() + 1;
            grainline::time::sleep_until(writer.info().rate.time_of(index));
            writer.write(index, &grey(&definition, luma)).unwrap();
            recorder.stderr().contains(file)
        });
    }
    recorder.interrupt();
    recorder.wait().success();
    for (file, transfer, range, level) in [
        ("out.mkv", "bt709", "tv", 128),
        ("out-0002.mkv", "arib-std-b67", "tv", 128),
        ("out-0003.mkv", "arib-std-b67", "pc", 16),
    ] {
        let found = stream(&rig, file, "v");
        assert!(
            found["color_transfer"] == transfer
                && found["color_range"] == range
                && found["width"] == 96,
            "{found}"
        );
        assert!(
            is_near(colours(&rig, file, MIDDLE)[0], [level; 3]),
            "{file}"
        );
    }
}
