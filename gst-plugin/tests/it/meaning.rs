//! Levels, shapes and keys mean the same on both sides of a flow.

use grainline::{Definition, PixelFormat, Range, Rate};
use grainline_test_support::eventually;
use gst::prelude::*;
use gst_video::VideoInfo;

use crate::rig::*;

/// The three samples of word `n`.
fn word(grain: &[u8], n: usize) -> [u32; 3] {
    let word = u32::from_le_bytes(grain[4 * n..][..4].try_into().unwrap());
    [0, 10, 20].map(|shift| word >> shift & 1023)
}

#[test]
fn full_range_is_stored_narrow_unless_the_caps_insist() {
    let jpeg = "videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xff101010 \
                ! video/x-raw,format=RGB ! videoconvert ! video/x-raw,format=I420,colorimetry=(string)1:4:0:0 \
                ! jpegenc quality=100 ! jpegdec ! videoconvert";
    for (caps, range) in [
        ("video/x-raw", "NARROW"),
        ("video/x-raw,format=NV12", "NARROW"),
        ("video/x-raw,format=P010_10LE", "NARROW"),
        ("video/x-raw,colorimetry=(string)1:4:0:0", "FULL"),
    ] {
        let flow = Flow::new();
        let pipeline = Pipeline::play(&format!(
            "{jpeg} ! {caps} ! queue ! mxlsink {}",
            flow.properties()
        ));
        pipeline.wait_for_end();
        let grain = flow.grain(flow.head());
        let last = grain.len() - 2;
        let p010 = |at: usize| u32::from(u16::from_le_bytes([grain[at], grain[at + 1]]) >> 6);
        match flow.definition()["media_type"].as_str().unwrap() {
            "video/x-nv12" => assert_eq!([grain[0], grain[last]], [30, 128]),
            "video/x-p010" => assert!(p010(0) == 119 && p010(last).abs_diff(512) <= 2),
            _ if range == "FULL" => assert_eq!(word(&grain, 0), [512, 64, 512]),
            _ => assert_eq!(
                [word(&grain, 0), word(&grain, 1)],
                [[512, 119, 512], [119, 512, 119]]
            ),
        }
        assert_eq!(flow.definition()["component_range"], range);
        assert_eq!(pipeline.warnings(), [""; 0]);
    }
}

/// A sink whose `flow-def` is in `colour`. Before its `converters` comes grey 16, as `input`'s format and colorimetry.
fn convert_to_definition(
    flow: &Flow,
    (format, colorimetry): (&str, &str),
    converters: &str,
    colour: &str,
) -> Pipeline {
    let pipeline = Pipeline::new(&format!(
        "videotestsrc num-buffers=3 pattern=black \
         ! video/x-raw,format={format},width=96,height=16,framerate=25/1,colorimetry=bt709 \
         ! capssetter caps=\"video/x-raw,colorimetry=(string){colorimetry}\" ! {converters} ! mxlsink name=mxl {}",
        flow.properties()
    ));
    let definition = Definition::video(96, 16, Rate::hz(25)).colorspace(colour);
    pipeline
        .element("mxl")
        .set_property("flow-def", definition.build().unwrap().json());
    pipeline
}

#[test]
fn a_given_definition_gets_its_range_converted_and_not_relabelled() {
    let jpeg = ("I420", "1:4:0:0");
    for (input, converters, colour, luma) in [
        (
            jpeg,
            "jpegenc quality=100 ! jpegdec ! videoconvert",
            "BT601",
            119,
        ),
        (
            jpeg,
            "jpegenc quality=100 ! decodebin ! videoconvert ! video/x-raw,format=v210 ! queue",
            "BT601",
            119,
        ),
        (jpeg, "videoconvert dither=none ! videoscale", "BT709", 119),
        (("I420", "1:3:5:1"), "videoconvert", "BT709", 119),
        (("v210", "1:3:5:1"), "videoconvert", "BT709", 119),
        (("v210", "1:3:5:1"), "identity", "BT709", 119),
        (("v210", "bt709"), "videoconvert", "1:3:5:1", 0),
    ] {
        let flow = Flow::new();
        let pipeline = convert_to_definition(&flow, input, converters, colour);
        pipeline.set_state(gst::State::Playing);
        pipeline.wait_for_end();
        let found = word(&flow.grain(flow.head()), 0)[1];
        // Another matrix is converted upstream, with its own rounding.
        let rounding = if (input, colour) == (jpeg, "BT709") {
            3
        } else {
            0
        };
        assert!(
            found.abs_diff(luma) <= rounding,
            "{input:?} ! {converters}: {found}"
        );
    }
}

#[test]
fn a_given_definition_refuses_hdr_that_is_only_relabelled() {
    let input = ("I420_10LE", "bt2100-hlg");
    convert_to_definition(&Flow::new(), input, "videoconvert", "BT709")
        .fails_with("only relabels HLG as SDR");
}

#[test]
fn the_source_follows_a_definition_and_its_edits() {
    let flow = Flow::new();
    let source = flow.source("");
    let definition = || Definition::video(96, 16, Rate::hz(25)).id(flow.id);
    let (writer, index) = flow.writer(definition().range(Range::Full));
    commit(&writer, index);
    source.pull();
    assert_eq!(source.caps().get("colorimetry"), Ok("1:3:5:1"));

    let edited = definition().pixel_aspect(4, 3).build().unwrap();
    std::fs::write(
        flow.domain().flow_path(flow.id).join("flow_def.json"),
        edited.json(),
    )
    .unwrap();
    eventually("new caps", || {
        source.caps().get("colorimetry") == Ok("bt709")
    });
    assert_eq!(
        source.caps().get("pixel-aspect-ratio"),
        Ok(gst::Fraction::new(4, 3))
    );
}

#[test]
fn a_definition_that_is_being_saved_is_waited_for() {
    let flow = Flow::new();
    let (writer, index) = flow.video_writer(96);
    let path = flow.domain().flow_path(flow.id).join("flow_def.json");
    let text = std::fs::read(&path).unwrap();
    std::fs::write(&path, "").unwrap();
    let source = flow.source("");
    std::thread::sleep(std::time::Duration::from_millis(100));
    std::fs::write(&path, text).unwrap();
    commit(&writer, index + 100);
    assert_eq!(source.pull().offset(), index + 100);
}

#[test]
fn a_wide_picture_stays_wide_and_a_new_shape_replaces_the_flow() {
    let flow = Flow::new();
    let (source, feeder) = (
        flow.source(""),
        flow.sink("", &format!("{VIDEO},pixel-aspect-ratio=64/45")),
    );
    for (number, aspect) in [(0, (64, 45)), (1, (16, 15))] {
        feeder.set_caps(&format!(
            "{VIDEO},pixel-aspect-ratio={}/{}",
            aspect.0, aspect.1
        ));
        feeder.push_frame(number, &[0; VIDEO_SIZE]);
        source.pull();
        assert_eq!(
            source.caps().get("pixel-aspect-ratio"),
            Ok(gst::Fraction::from(aspect))
        );
    }
    feeder.sink.wait_for_warning("has been replaced");
}

#[test]
fn alpha_becomes_a_key_and_comes_back() {
    for scan in ["progressive", "interleaved,field-order=bottom-field-first"] {
        let flow = Flow::new();
        let caps = format!(
            "video/x-raw,format=A422_10LE,width=50,height=4,framerate=25/1,interlace-mode={scan}"
        );
        let info = VideoInfo::from_caps(&caps.parse::<gst::Caps>().unwrap()).unwrap();
        let mut frame = vec![0; info.size()];
        for (plane, y, x) in
            (0..4).flat_map(|plane| (0..4).flat_map(move |y| (0..50).map(move |x| (plane, y, x))))
        {
            let code: u16 = match plane {
                3 => [0, 1023, 512][(x + y) % 3],
                _ => (100 + 300 * plane + 50 * y + x) as u16,
            };
            if x < info.comp_width(plane as u8) as usize {
                let at = info.offset()[plane] + y * info.stride()[plane] as usize + 2 * x;
                frame[at..at + 2].copy_from_slice(&code.to_le_bytes());
            }
        }
        let (source, feeder) = (
            flow.source_through("", "videoconvert"),
            flow.sink("", &caps),
        );
        let grain = flow.grain(feeder.push_frame(0, &frame));
        // Either way, the last grain starts with the frame's first line.
        let key = grain.len() / (256 + 68) * 256 / 4;
        assert_eq!(
            [word(&grain, 0), word(&grain, 1)],
            [[400, 100, 700], [101, 401, 102]]
        );
        assert_eq!(word(&grain, key), [64, 940, 502]);
        assert_eq!(
            flow.definition()["media_type"],
            PixelFormat::V210a.media_type()
        );
        let received = bytes(&source.pull());
        assert_eq!(source.caps().get("format"), Ok("A422_10LE"));
        for (plane, y) in (0..4).flat_map(|plane| (0..4).map(move |y| (plane, y))) {
            let at = info.offset()[plane] + y * info.stride()[plane] as usize;
            let row = at..at + 2 * info.comp_width(plane as u8) as usize;
            assert_eq!(received[row.clone()], frame[row]);
        }
    }
}

#[test]
fn a_shared_slot_has_one_owner() {
    let flow = Flow::new();
    let feeder = flow.sink("exclusive=false", VIDEO);
    let first = feeder.push_frame(0, &[1; VIDEO_SIZE]);
    let (definition, options) = (
        flow.domain().definition(flow.id).unwrap(),
        grainline::WriterOptions::new().share(true),
    );
    let other = flow.domain().grain_writer(&definition, &options).unwrap();
    let mut loan = other.open(first + 1).unwrap();
    loan.fill(2).unwrap();
    feeder.push_frame(1, &[1; VIDEO_SIZE]);
    loan.commit().unwrap();
    assert_eq!(flow.grain(first + 1), [2; VIDEO_SIZE]);
    assert_eq!(feeder.sink.stat("discarded"), 1);
    assert_eq!(feeder.push_frame(2, &[1; VIDEO_SIZE]), first + 2);
}

#[test]
fn a_range_counts_where_the_rest_of_a_colorimetry_is_unknown() {
    let flow = Flow::new();
    let _feeder = flow.sink("", &format!("{VIDEO},colorimetry=(string)1:0:0:0"));
    assert_eq!(flow.definition()["component_range"], "FULL");
}
