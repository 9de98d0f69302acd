//! The oracles themselves, against known answers.

use std::process::Command;

use grainline_backend::{Element, Operator, Picture, Samples};
use grainline_test_support::run;
use mxl_payload_test::oracle::{fold, pack_v210};

use crate::support::{Random, assert_same};

pub fn planar(width: u32, height: u32) -> Picture {
    Picture {
        width,
        height,
        samples: Samples::PLANAR_16,
        kr: 0.0,
        kb: 0.0,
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
fn planar_agrees_with_gstreamer() {
    let picture = planar(1280, 4);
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
