//! The oracles themselves, against known answers.

use std::process::Command;

use grainline_backend::{Element, Operator, Picture, Samples};
use grainline_test_support::run;
use mxl_payload_test::oracle::{fold, pack_v210, unpack_v210};

use crate::support::{Random, assert_same};

fn bt709(width: u32, height: u32, samples: Samples) -> Picture {
    Picture {
        width,
        height,
        samples,
        kr: 0.2126,
        kb: 0.0722,
    }
}

#[test]
fn folds_keep_the_corner_rules() {
    let single = |operator, inputs: &[f32]| {
        let inputs: Vec<_> = inputs.iter().map(|x| x.to_le_bytes().to_vec()).collect();
        u32::from_le_bytes(fold(Element::F32, operator, &inputs).try_into().unwrap())
    };
    for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
        assert_eq!(
            (single(Operator::MIN, &zeros), single(Operator::MAX, &zeros)),
            (1 << 31, 0)
        );
    }
    assert_eq!(single(Operator::MAX, &[1.0, -f32::NAN, 2.0]), 0x7fc0_0000);
    assert_eq!(
        single(Operator::SUM, &[f32::INFINITY, f32::NEG_INFINITY]),
        0x7fc0_0000
    );
    assert_eq!(single(Operator::SUM, &[1e8, 1.0, -1e8]), 0);

    // 2048 + 1 + 1 would stay 2048 if each step were rounded to half precision.
    let halves = [0x6800u16, 0x3c00, 0x3c00].map(|bits| bits.to_le_bytes().to_vec());
    assert_eq!(
        fold(Element::F16, Operator::SUM, &halves),
        0x6801u16.to_le_bytes()
    );
    assert_eq!(
        fold(Element::U8, Operator::PRODUCT, &[vec![16], vec![17]]),
        [16]
    );
}

#[test]
fn full_red_has_the_codes_of_the_colour_bars() {
    let red = [1.0f32, 1.0, 0.0, 0.0, 0.0, 0.0].map(f32::to_le_bytes);
    let packed = pack_v210(&bt709(2, 1, Samples::RGB_F32), red.as_flattened());
    let codes = unpack_v210(&bt709(2, 1, Samples::PLANAR_16), &packed);
    assert_eq!(
        codes,
        [250u16, 250, 409, 960].map(u16::to_le_bytes).as_flattened()
    );
}

#[test]
fn legal_pictures_survive_rgb_exactly() {
    survive_rgb(Samples::RGB_F32, 4);
    survive_rgb(Samples::RGB_F32_FULL_RANGE, 0);
}

fn survive_rgb(samples: Samples, lowest: u64) {
    let (planar, rgb) = (bt709(1921, 8, Samples::PLANAR_16), bt709(1921, 8, samples));
    let mut random = Random(1);
    let code = |_| (lowest + random.next() % (1024 - 2 * lowest)) as u16;
    let codes = (0..planar.unpacked_len() / 2).map(code);
    let packed = pack_v210(
        &planar,
        &codes.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_same(
        &pack_v210(&rgb, &unpack_v210(&rgb, &packed)),
        &packed,
        "round trip",
    );
}

#[test]
fn planar_agrees_with_gstreamer() {
    let picture = bt709(1280, 4, Samples::PLANAR_16);
    let mut random = Random(2);
    let codes = (0..picture.unpacked_len() / 2).map(|_| (random.next() % 1024) as u16);
    let planes: Vec<u8> = codes.flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in"), pack_v210(&picture, &planes)).unwrap();
    let pipeline = "-q filesrc location=in blocksize=65536 \
        ! video/x-raw,format=v210,width=1280,height=4,framerate=25/1 \
        ! videoconvert dither=none chroma-mode=none matrix-mode=none \
        ! video/x-raw,format=I422_10LE ! filesink location=out";
    run(Command::new("gst-launch-1.0")
        .args(pipeline.split_whitespace())
        .current_dir(&folder))
    .success();
    assert_same(
        &std::fs::read(folder.path().join("out")).unwrap(),
        &planes,
        "GStreamer's planes",
    );
}
