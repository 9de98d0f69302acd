//! Kernels give their oracles' bits, and write nothing outside their results.

use grainline::payload::{
    Device, DeviceError, Element, Matrix, Operator, Picture, Region, Samples, Stream,
};
use grainline_backend as abi;
use mxl_payload_test::oracle;

use crate::oracle::planar;
use crate::support::{Random, assert_same, buffer_of, contents};

conformance! {
    folds_match_the_oracle,
    a_fold_takes_many_inputs_and_works_in_place,
    v210_matches_the_oracle,
    v210_as_rgb_is_in_narrow_range,
    bad_operands_are_refused,
}

const ELEMENTS: [(Element, abi::Element); 8] = [
    (Element::F32, abi::Element::F32),
    (Element::F64, abi::Element::F64),
    (Element::F16, abi::Element::F16),
    (Element::Bf16, abi::Element::BF16),
    (Element::I32, abi::Element::I32),
    (Element::U32, abi::Element::U32),
    (Element::I64, abi::Element::I64),
    (Element::U8, abi::Element::U8),
];

const OPERATORS: [(Operator, abi::Operator); 4] = [
    (Operator::Sum, abi::Operator::SUM),
    (Operator::Product, abi::Operator::PRODUCT),
    (Operator::Min, abi::Operator::MIN),
    (Operator::Max, abi::Operator::MAX),
];

/// Random elements: any bits, values near one that make sums round, and the corners (zeros,
/// subnormals, infinities, NaNs and the integers' extremes).
pub fn elements(random: &mut Random, element: Element, count: usize) -> Vec<u8> {
    let size = element.size();
    let exponent_bits = match element {
        Element::F64 => 11,
        Element::F16 => 5,
        _ => 8,
    };
    let (sign, infinity) = (1 << 63, u64::MAX << (64 - exponent_bits) >> 1);
    let mut bytes = Vec::new();
    for _ in 0..count {
        let (bits, lowest) = (random.next(), 1 << (64 - 8 * size));
        let value = match random.next() % 12 {
            0 => bits & sign,
            1 => bits & sign | lowest,
            2 => bits & sign | infinity,
            3 => bits | infinity,
            4 => bits | !sign,
            5 | 6 => bits,
            _ => bits & !(infinity << 2 & !sign) | 1 << 62,
        };
        bytes.extend_from_slice(&value.to_le_bytes()[8 - size..]);
    }
    bytes
}

/// Runs `kernel` on a result that starts `offset` bytes into a larger buffer, and checks all of it.
#[track_caller]
pub fn check(
    stream: &Stream,
    offset: usize,
    expected: &[u8],
    case: impl std::fmt::Debug,
    kernel: impl Fn(Region),
) {
    let mut whole = vec![0xee; offset + expected.len() + 64];
    let buffer = buffer_of(stream, &whole);
    kernel(buffer.region().slice(offset, expected.len()));
    whole[offset..][..expected.len()].copy_from_slice(expected);
    assert_same(&contents(stream, &buffer), &whole, case);
}

fn folds_match_the_oracle(device: Device) {
    let (stream, mut random) = (device.stream().unwrap(), Random(1));
    // Elements before the result and before each input: aligned, equally and unequally misaligned.
    let cases: [(usize, usize, &[usize]); 6] = [
        (4099, 0, &[0, 0]),
        (1000, 1, &[1, 1, 1]),
        (700, 0, &[0, 1, 3, 0, 2]),
        (300, 0, &[0]),
        (1, 1, &[1, 1]),
        (0, 0, &[0, 0]),
    ];
    for (element, element_code) in ELEMENTS {
        let size = element.size();
        for (count, skip, skips) in cases {
            let inputs: Vec<_> = skips
                .iter()
                .map(|_| elements(&mut random, element, count))
                .collect();
            let padded = |(input, skip): (&Vec<u8>, &usize)| {
                buffer_of(&stream, &[&vec![0; skip * size][..], input].concat())
            };
            let buffers: Vec<_> = inputs.iter().zip(skips).map(padded).collect();
            let regions: Vec<_> = buffers
                .iter()
                .zip(skips)
                .map(|(buffer, skip)| buffer.region().slice(skip * size, count * size))
                .collect();
            for (operator, operator_code) in OPERATORS {
                let expected = oracle::fold(element_code, operator_code, &inputs);
                check(
                    &stream,
                    64 + skip * size,
                    &expected,
                    (element, operator, count),
                    |output| {
                        // SAFETY: `check` waits for the stream.
                        unsafe { stream.fold(element, operator, output, &regions) }.unwrap();
                    },
                );
            }
        }
    }
}

fn a_fold_takes_many_inputs_and_works_in_place(device: Device) {
    let (stream, mut random) = (device.stream().unwrap(), Random(2));
    let inputs: Vec<_> = (0..128).map(|_| random.bytes(1024)).collect();
    let buffer = buffer_of(&stream, &inputs.concat());
    let regions: Vec<_> = (0..128)
        .map(|input| buffer.region().slice(input * 1024, 1024))
        .collect();
    // SAFETY: `contents` waits for the stream.
    unsafe { stream.fold(Element::U32, Operator::Sum, regions[5], &regions) }.unwrap();
    let expected = oracle::fold(abi::Element::U32, abi::Operator::SUM, &inputs);
    assert_same(
        &contents(&stream, &buffer)[5 * 1024..][..1024],
        &expected,
        "in place",
    );
}

fn v210_as_rgb_is_in_narrow_range(device: Device) {
    let stream = device.stream().unwrap();
    let red = [1.0f32, 1.0, 0.0, 0.0, 0.0, 0.0].map(f32::to_le_bytes);
    let (rgb, packed) = (
        buffer_of(&stream, red.as_flattened()),
        device.alloc(128).unwrap(),
    );
    let picture = Picture::new(2, 1, Samples::RgbF32(Matrix::Bt709)).unwrap();
    // SAFETY: `contents` waits for the stream.
    unsafe {
        stream
            .pack_v210(&picture, packed.region(), rgb.region())
            .unwrap();
        stream.fill(rgb.region(), 0).unwrap();
        stream
            .unpack_v210(&picture, rgb.region(), packed.region())
            .unwrap();
    }
    assert_eq!(
        contents(&stream, &packed)[..4],
        (409_u32 | 250 << 10 | 960 << 20).to_le_bytes()
    );
    assert!((f32::from_le_bytes(contents(&stream, &rgb).as_chunks().0[1]) - 1.0).abs() < 0.002);
}

fn v210_matches_the_oracle(device: Device) {
    let (stream, mut random) = (device.stream().unwrap(), Random(3));
    for (width, height) in [
        (1, 1),
        (2, 3),
        (47, 9),
        (49, 8),
        (193, 17),
        (720, 3),
        (1921, 3),
        (3840, 2),
    ] {
        let picture = Picture::new(width, height, Samples::Planar16).unwrap();
        let scalar = planar(width, height);
        let packed = random.bytes(picture.packed_len());
        let (mut planes, source) = (
            oracle::unpack_v210(&scalar, &packed),
            buffer_of(&stream, &packed),
        );
        for offset in [64, 68] {
            check(&stream, offset, &planes, ("unpack", width), |to| {
                // SAFETY: `check` waits for the stream.
                unsafe { stream.unpack_v210(&picture, to, source.region()) }.unwrap();
            });
        }

        // Some samples are out of range.
        planes
            .iter_mut()
            .step_by(11)
            .for_each(|byte| *byte = random.next() as u8);
        let (expected, source) = (
            oracle::pack_v210(&scalar, &planes),
            buffer_of(&stream, &planes),
        );
        check(&stream, 64, &expected, ("pack", width), |to| {
            // SAFETY: `check` waits for the stream.
            unsafe { stream.pack_v210(&picture, to, source.region()) }.unwrap();
        });
    }
}

fn bad_operands_are_refused(device: Device) {
    let (stream, buffer, host) = (
        device.stream().unwrap(),
        device.alloc(4096).unwrap(),
        device.alloc_host(16).unwrap(),
    );
    let at = |offset, len| buffer.region().slice(offset, len);
    let picture = Picture::new(48, 1, Samples::Planar16).unwrap();
    // SAFETY: nothing is queued.
    let outcomes = unsafe {
        let sum =
            |output, inputs: &[Region]| stream.fold(Element::F32, Operator::Sum, output, inputs);
        [
            sum(at(0, 16), &[]),
            sum(at(0, 16), &[at(16, 16); 129]),
            sum(at(0, 16), &[at(16, 12)]),
            sum(at(0, 6), &[at(16, 6)]),
            sum(at(0, 16), &[at(18, 16)]),
            sum(at(0, 16), &[at(4, 16)]),
            sum(at(0, 16), &[host.region()]),
            stream.fill(host.region(), 0),
            stream.unpack_v210(&picture, at(1024, 191), at(0, 128)),
            stream.unpack_v210(&picture, at(1024, 192), at(0, 127)),
            stream.unpack_v210(&picture, at(1024, 192), at(4, 128)),
            stream.pack_v210(&picture, at(0, 128), at(1025, 192)),
            stream.pack_v210(&picture, at(0, 128), at(126, 192)),
            Picture::new(0, 1, Samples::Planar16).map(drop),
            Picture::new(1, 65_536, Samples::Planar16).map(drop),
        ]
    };
    for (case, outcome) in outcomes.iter().enumerate() {
        assert!(
            matches!(outcome, Err(DeviceError::Invalid(_))),
            "case {case}: {outcome:?}"
        );
    }
}
