//! Pictures to and from tensors: a device gives the host's bits, and the host FFmpeg's values.

use std::process::Command;

use grainline::Range;
use grainline::payload::{Conversion, Device, DeviceError, Element};
use grainline::{Definition, Interlace, PixelFormat, Rate};
use grainline_test_support::run;

use crate::kernels::{check, elements};
use crate::support::{Random, assert_same, buffer_of};

conformance! {
    kernels_give_the_hosts_bits,
    resizing_kernels_give_the_hosts_bits,
}

const FORMATS: [PixelFormat; 4] = [
    PixelFormat::V210,
    PixelFormat::Nv12,
    PixelFormat::P010,
    PixelFormat::Rgba,
];
const ELEMENTS: [Element; 3] = [Element::F32, Element::F16, Element::Bf16];

fn conversion(
    format: PixelFormat,
    [width, height]: [u32; 2],
    colorspace: &str,
    range: Range,
) -> Conversion {
    let video = Definition::video(width, height, Rate::hz(25)).pixel_format(format);
    Conversion::new(&video.colorspace(colorspace).range(range).build().unwrap()).unwrap()
}

/// Every element and layout, with some of the other settings each.
fn variants(format: PixelFormat, size: [u32; 2]) -> impl Iterator<Item = (Conversion, Element)> {
    (0..6).map(move |n| {
        let range = [Range::Narrow, Range::Full][n / 2 % 2];
        let plain = conversion(format, size, ["BT709", "BT601", "BT2020"][n / 2], range);
        let typed = plain.element(ELEMENTS[n % 3]).unwrap();
        let normal = typed.normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        let variant = if n % 4 == 0 { typed } else { normal.unwrap() };
        let variant = if n % 2 == 0 {
            variant
        } else {
            variant.channels_last()
        };
        (variant, ELEMENTS[n % 3])
    })
}

fn unpacked(conversion: &Conversion, picture: &[u8]) -> Vec<u8> {
    let mut tensor = vec![0xee; conversion.tensor_len()];
    conversion.unpack(&mut tensor, picture).unwrap();
    tensor
}

fn packed(conversion: &Conversion, tensor: &[u8]) -> Vec<u8> {
    let mut picture = vec![0xee; conversion.picture_len()];
    conversion.pack(&mut picture, tensor).unwrap();
    picture
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    Vec::from_iter(bytes.as_chunks().0.iter().map(|it| f32::from_ne_bytes(*it)))
}

fn bytes(floats: impl IntoIterator<Item = f32>) -> Vec<u8> {
    floats.into_iter().flat_map(f32::to_ne_bytes).collect()
}

fn kernels_give_the_hosts_bits(device: Device) {
    let (stream, mut random) = (device.stream().unwrap(), Random(4));
    for format in FORMATS {
        for (width, height) in [(2, 2), (47, 9), (193, 3), (384, 18), (1282, 2)] {
            let size =
                [width, height].map(|side: u32| side.next_multiple_of(format.lines_per_slice()));
            for (conversion, element) in variants(format, size) {
                let picture = random.bytes(conversion.picture_len());
                let (mut tensor, source) = (
                    unpacked(&conversion, &picture),
                    buffer_of(&stream, &picture),
                );
                for offset in [64, 68] {
                    check(&stream, offset, &tensor, conversion, |to| {
                        // SAFETY: `check` waits for the stream.
                        unsafe { stream.unpack(&conversion, to, source.region()) }.unwrap();
                    });
                }
                // Some elements get any value: out of range, infinite or not a number.
                for value in tensor.chunks_mut(element.size()).step_by(17) {
                    value.copy_from_slice(&elements(&mut random, element, 1));
                }
                let source = buffer_of(&stream, &tensor);
                check(
                    &stream,
                    64,
                    &packed(&conversion, &tensor),
                    conversion,
                    |to| {
                        // SAFETY: `check` waits for the stream.
                        unsafe { stream.pack(&conversion, to, source.region()) }.unwrap();
                    },
                );
            }
        }
    }
}

fn resizing_kernels_give_the_hosts_bits(device: Device) {
    let (stream, mut random) = (device.stream().unwrap(), Random(5));
    let sizes = [
        ([1922, 10], [224, 3]),
        ([1600, 4], [800, 2]),
        ([2048, 2], [8, 2]),
        ([900, 2], [899, 3]),
        ([30, 4], [1001, 9]),
        ([2, 512], [1, 2]),
    ];
    for format in FORMATS {
        for (from, [width, height]) in sizes {
            for (conversion, _) in variants(format, from).skip(width as usize % 4).take(3) {
                let conversion = conversion.resize(width, height).unwrap();
                let picture = random.bytes(conversion.picture_len());
                let source = buffer_of(&stream, &picture);
                check(
                    &stream,
                    68,
                    &unpacked(&conversion, &picture),
                    conversion,
                    |to| {
                        // SAFETY: `check` waits for the stream.
                        unsafe { stream.unpack(&conversion, to, source.region()) }.unwrap();
                    },
                );
            }
        }
    }
}

#[test]
fn red_has_the_codes_of_the_definitions_range_and_matrix() {
    for (colorspace, range, [y, cb, cr]) in [
        ("BT709", Range::Narrow, [250, 409, 960]),
        ("bt601", Range::Narrow, [326, 361, 960]),
        ("bt2100-hlg", Range::Narrow, [294, 387, 960]),
        ("BT709", Range::Full, [217, 395, 1023_u32]),
    ] {
        let field = Definition::video(2, 2, Rate::hz(25)).interlace(Interlace::TopFieldFirst);
        let field = Conversion::new(&field.colorspace(colorspace).range(range).build().unwrap());
        let picture = packed(&field.unwrap(), &bytes([1.0, 1.0, 0.0, 0.0, 0.0, 0.0]));
        assert_eq!(
            picture[..4],
            (cb | y << 10 | cr << 20).to_le_bytes(),
            "{colorspace} {range}"
        );
    }
}

#[test]
fn legal_pictures_survive_a_round_trip_exactly() {
    let mut random = Random(6);
    for format in FORMATS {
        for range in [Range::Narrow, Range::Full] {
            let plain = conversion(format, [194, 8], "BT709", range);
            let noise = (0..3 * 194 * 8).map(|_| (random.next() % 1400) as f32 / 1000.0 - 0.2);
            let picture = packed(&plain, &bytes(noise));
            let normal = plain
                .normalize([0.5; 3], [0.25; 3])
                .unwrap()
                .channels_last();
            for conversion in [plain, normal] {
                let again = packed(&conversion, &unpacked(&conversion, &picture));
                assert_same(&again, &picture, conversion);
            }
        }
    }
}

#[test]
fn what_cannot_be_converted_is_refused() {
    let plain = conversion(PixelFormat::V210, [1920, 2], "BT709", Range::Narrow);
    let (mut picture, mut tensor) = (vec![0; plain.picture_len()], vec![0; plain.tensor_len()]);
    let audio = Definition::audio(2, Rate::hz(48_000)).build().unwrap();
    let outcomes = [
        Conversion::new(&audio).map(drop),
        plain.element(Element::U8).map(drop),
        plain.resize(7, 2).map(drop),
        plain.resize(8, 0).map(drop),
        plain.resize(65_536, 1).map(drop),
        plain.normalize([f32::NAN; 3], [1.0; 3]).map(drop),
        plain.normalize([0.0; 3], [1.0, 0.0, 1.0]).map(drop),
        plain.unpack(&mut tensor[4..], &picture),
        plain.unpack(&mut tensor, &picture[1..]),
        plain.indirect().unpack(&mut tensor, &picture),
        plain.resize(3840, 1).unwrap().pack(&mut picture, &tensor),
    ];
    for (case, outcome) in outcomes.iter().enumerate() {
        assert!(
            matches!(outcome, Err(DeviceError::Invalid(_))),
            "case {case}: {outcome:?}"
        );
    }
}

/// Runs one raw picture through FFmpeg.
fn ffmpeg(input: &[u8], arguments: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in"), input).unwrap();
    let line = format!("-nostdin -v error {arguments} -f rawvideo out");
    run(Command::new("ffmpeg")
        .args(line.split_whitespace())
        .current_dir(&folder))
    .success();
    std::fs::read(folder.path().join("out")).unwrap()
}

#[test]
fn values_agree_with_ffmpeg() {
    const SIZE: [u32; 2] = [96, 32];
    let mut random = Random(7);
    // Flat 2 x 2 squares, on which it does not matter where chroma is sited.
    let squares =
        Vec::from_iter((0..3 * 48 * 16).map(|_| (100 + random.next() % 800) as f32 / 1000.0));
    let rgb = Vec::from_iter((0..3 * 96 * 32).map(|n| squares[n / 192 * 48 + n % 96 / 2]));
    let worst = |ours: &[u8], theirs: &[u8]| {
        // FFmpeg's planes are green, blue and red.
        let mut theirs = floats(theirs);
        let plane = theirs.len() / 3;
        theirs.rotate_right(plane);
        assert_eq!(4 * theirs.len(), ours.len());
        let errors = floats(ours)
            .into_iter()
            .zip(theirs)
            .map(|(a, b)| (a - b).abs());
        errors.fold(0.0, f32::max)
    };
    for (format, demuxer, colorspace, matrix, range) in [
        (PixelFormat::V210, "v210", "BT709", "709", Range::Narrow),
        (PixelFormat::V210, "v210", "BT2020", "2020_ncl", Range::Full),
        (
            PixelFormat::Nv12,
            "rawvideo -pix_fmt nv12",
            "BT601",
            "170m",
            Range::Narrow,
        ),
        (
            PixelFormat::Nv12,
            "rawvideo -pix_fmt nv12",
            "BT709",
            "709",
            Range::Full,
        ),
        (
            PixelFormat::P010,
            "rawvideo -pix_fmt p010le",
            "BT2020",
            "2020_ncl",
            Range::Narrow,
        ),
        (
            PixelFormat::Rgba,
            "rawvideo -pix_fmt rgba",
            "BT709",
            "gbr",
            Range::Full,
        ),
    ] {
        let conversion = conversion(format, SIZE, colorspace, range);
        let picture = packed(&conversion, &bytes(rgb.iter().copied()));
        let (planar, step) = match format {
            PixelFormat::V210 => ("yuv422p10", 1.0 / 876.0),
            PixelFormat::P010 => ("yuv420p10", 1.0 / 876.0),
            PixelFormat::Nv12 => ("yuv420p", 1.0 / 219.0),
            _ => ("gbrp", 1.0 / 255.0),
        };
        let levels = if range == Range::Full {
            "full"
        } else {
            "limited"
        };
        let decode = format!(
            "-f {demuxer} -video_size 96x32 -i in -vf format={planar},\
             zscale=min={matrix}:rin={levels}:cin=center:f=point:m=gbr:r=full,format=gbrpf32le"
        );
        let theirs = ffmpeg(&picture, &decode);
        let unpacking = worst(&unpacked(&conversion, &picture), &theirs);
        let packing = worst(&bytes(rgb.iter().copied()), &theirs) / step;
        let smaller = ffmpeg(&picture, &format!("{decode},zscale=w=22:h=10:f=bilinear"));
        // FFmpeg mirrors a picture at its edges, where we only leave out what lies beyond them.
        let inside = |tensor: &[u8]| {
            let is_inside = |(n, _): &(usize, f32)| {
                (1..21).contains(&(n % 22)) && (1..9).contains(&(n / 22 % 10))
            };
            bytes(
                floats(tensor)
                    .into_iter()
                    .enumerate()
                    .filter(is_inside)
                    .map(|it| it.1),
            )
        };
        let ours = unpacked(&conversion.resize(22, 10).unwrap(), &picture);
        let resizing = worst(&inside(&ours), &inside(&smaller));
        println!(
            "{format} {range}: unpack {unpacking:e}, resize {resizing:e}, pack {packing} codes"
        );
        // Rounding luma and chroma to the nearest code moves blue by up to 1.45 codes.
        assert!(
            unpacking < 1e-5 && resizing < 1e-5 && packing < 1.5,
            "{format} {range}"
        );
    }
}
