//! What goes into `mxlsink` comes out of `mxlsrc`, bit for bit, and lies in the flow as MXL has it.

use grainline::{Definition, PixelFormat, Rate};
use grainline_test_support::pattern;
use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoFormat, VideoFrameFlags, VideoInfo, VideoMeta};
use serde_json::json;

use crate::rig::*;

#[test]
fn video_in_every_format() {
    for (format, width) in [
        ("v210", 1280),
        ("v210", 2),
        ("v210", 49),
        ("NV12", 64),
        ("P010_10LE", 64),
        ("RGBA", 33),
    ] {
        let flow = Flow::new();
        let caps = format!("video/x-raw,format={format},width={width},height=16,framerate=25/1");
        let size = VideoInfo::from_caps(&caps.parse::<gst::Caps>().unwrap())
            .unwrap()
            .size();
        let (source, feeder) = (flow.source(""), flow.sink("", &caps));
        for number in 0..12 {
            let mut frame = pattern::bytes(size, 0, number);
            let index = feeder.push_frame(number, &frame);
            if format == "v210" {
                // A row's padding is not passed on.
                for row in frame.chunks_mut(size / 16) {
                    row[usize::div_ceil(width, 6) * 16..].fill(0);
                }
            }
            let received = source.pull();
            assert!(
                bytes(&received) == frame && flow.grain(index) == frame,
                "{caps}"
            );
            assert_eq!(
                (received.offset(), received.duration()),
                (index, Some(FRAME_TIME))
            );
            assert_eq!(is_discont(&received), number == 0);
        }
        assert!(
            source
                .pad("src")
                .current_caps()
                .unwrap()
                .is_subset(&caps.parse::<gst::Caps>().unwrap())
        );
    }
}

#[test]
fn padded_rows_are_left_out_of_the_flow() {
    // GStreamer rounds NV12 rows up to 4 bytes; a grain has none of that.
    let flow = Flow::new();
    let source = flow.source("zero-copy=true");
    let feeder = flow.sink(
        "",
        "video/x-raw,format=NV12,width=6,height=4,framerate=25/1",
    );
    let pixels = |frame: &[u8]| {
        frame
            .chunks(8)
            .flat_map(|row| row[..6].to_vec())
            .collect::<Vec<u8>>()
    };
    let frame = pattern::bytes(8 * 6, 0, 0);
    assert_eq!(flow.grain(feeder.push_frame(0, &frame)), pixels(&frame));
    assert_eq!(pixels(&bytes(&source.pull())), pixels(&frame));
}

#[test]
fn the_sink_honours_video_meta() {
    let flow = Flow::new();
    let feeder = flow.sink("", VIDEO);
    let frame = pattern::bytes(100 + 300 * 16, 0, 0);
    let mut padded = buffer(&frame, START);
    VideoMeta::add_full(
        padded.make_mut(),
        VideoFrameFlags::empty(),
        VideoFormat::V210,
        96,
        16,
        &[100],
        &[300],
    )
    .unwrap();
    feeder.push(padded);
    let rows: Vec<u8> = frame[100..]
        .chunks(300)
        .flat_map(|row| row[..256].to_vec())
        .collect();
    assert_eq!(flow.grain(flow.head()), rows);
}

#[test]
fn the_source_honours_the_strides_of_downstreams_pool() {
    let flow = Flow::new();
    let source = flow.source("");
    source.pad("src").add_probe(
        gst::PadProbeType::QUERY_DOWNSTREAM | gst::PadProbeType::PUSH,
        |_, info| {
            let Some(gst::QueryViewMut::Allocation(query)) =
                info.query_mut().map(|query| query.view_mut())
            else {
                return gst::PadProbeReturn::Ok;
            };
            let pool = gst_video::VideoBufferPool::new();
            let mut config = pool.config();
            config.set_params(query.get_owned().0.as_ref(), 1 << 16, 0, 0);
            config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
            config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_ALIGNMENT);
            config.set_video_alignment(&gst_video::VideoAlignment::new(0, 0, 0, 8, &[0; 4]));
            let _ = pool.set_config(config);
            query.add_allocation_pool(Some(&pool), 0, 0, 0);
            query.add_allocation_meta::<VideoMeta>(None);
            gst::PadProbeReturn::Handled
        },
    );
    let (writer, index) =
        flow.writer(Definition::video(8, 16, Rate::hz(25)).pixel_format(PixelFormat::Rgba));
    commit(&writer, index);
    let received = source.pull();
    assert_eq!(received.meta::<VideoMeta>().unwrap().stride(), [64]);
    let rows: Vec<u8> = bytes(&received)
        .chunks(64)
        .flat_map(|row| row[..32].to_vec())
        .collect();
    assert_eq!(rows, flow.grain(index));
}

#[test]
fn interlaced_frames_are_stored_as_fields_in_order() {
    const ROW: usize = 5120;
    for (order, mode, first_line) in [
        ("top-field-first", "interlaced_tff", 0),
        ("bottom-field-first", "interlaced_bff", 1),
    ] {
        let flow = Flow::new();
        let caps = format!(
            "video/x-raw,format=v210,width=1920,height=1080,framerate=25/1,interlace-mode=interleaved,field-order={order}"
        );
        let (source, feeder) = (flow.source(""), flow.sink("", &caps));
        for number in 0..2 {
            let frame = pattern::bytes(ROW * 1080, 0, number);
            let second = feeder.push_frame(number, &frame);
            let field = |line| {
                frame
                    .chunks(ROW)
                    .skip(line)
                    .step_by(2)
                    .collect::<Vec<_>>()
                    .concat()
            };
            assert_eq!(second % 2, 1);
            assert!(
                flow.grain(second - 1) == field(first_line)
                    && flow.grain(second) == field(1 - first_line)
            );

            let received = source.pull();
            assert!(bytes(&received) == frame);
            assert_eq!(received.duration(), Some(FRAME_TIME));
            assert_eq!(
                received.video_flags().contains(VideoBufferFlags::TFF),
                first_line == 0
            );
        }
        let definition = flow.definition();
        assert_eq!(
            definition["grain_rate"],
            json!({ "numerator": 25, "denominator": 1 })
        );
        assert_eq!(
            (&definition["interlace_mode"], &definition["frame_height"]),
            (&json!(mode), &json!(1080))
        );
        let ring = flow.domain().grain_reader(flow.id).unwrap();
        assert_eq!(
            (ring.info().rate, ring.layout().total_slices),
            (Rate::hz(50), 540)
        );
        assert_eq!(source.caps().get("field-order"), Ok(order));
    }
}

#[test]
fn the_first_frame_gives_a_field_order_that_the_caps_lack() {
    for (mode, flags, expected) in [
        ("interleaved", VideoBufferFlags::TFF, "interlaced_tff"),
        ("interleaved", VideoBufferFlags::empty(), "interlaced_bff"),
        (
            "mixed",
            VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF,
            "interlaced_tff",
        ),
        ("mixed", VideoBufferFlags::empty(), "progressive"),
    ] {
        let flow = Flow::new();
        let feeder = flow.sink("", &format!("{VIDEO},interlace-mode={mode}"));
        let mut frame = buffer(&[0; VIDEO_SIZE], START);
        frame.make_mut().set_video_flags(flags);
        feeder.push(frame);
        assert_eq!(flow.definition()["interlace_mode"], expected);
    }
}

#[test]
fn interlacing_that_mxl_lacks_is_stored_as_frames() {
    let flow = Flow::new();
    let feeder = flow.sink(
        "",
        &(VIDEO.replace("25/1", "24/1")
            + ",interlace-mode=interleaved,field-order=top-field-first"),
    );
    assert_eq!(flow.definition()["interlace_mode"], "progressive");
    feeder.sink.wait_for_warning("as progressive");
}

#[test]
fn a_v210a_flow_gives_its_fill() {
    for properties in ["", "zero-copy=true"] {
        let flow = Flow::new();
        let source = flow.source(properties);
        let (writer, index) =
            flow.writer(Definition::video(96, 16, Rate::hz(25)).pixel_format(PixelFormat::V210a));
        commit(&writer, index);
        assert_eq!(bytes(&source.pull()), flow.grain(index)[..VIDEO_SIZE]);
        assert_eq!(source.caps().get("format"), Ok("v210"));
    }
}

#[test]
fn colorimetry_has_its_nmos_name_and_comes_back() {
    for (name, colorspace, transfer) in [
        ("bt601", "BT601", "SDR"),
        ("bt709", "BT709", "SDR"),
        ("bt2020-10", "BT2020", "SDR"),
        ("bt2100-pq", "BT2020", "PQ"),
        ("bt2100-hlg", "BT2020", "HLG"),
        ("1:3:5:1", "BT709", "SDR"),
        // The matrix of BT.601 with the primaries of BT.709, and the reverse.
        ("2:4:5:1", "BT601", "SDR"),
        ("2:3:5:4", "BT709", "SDR"),
    ] {
        let flow = Flow::new();
        let (source, feeder) = (
            flow.source(""),
            flow.sink("", &format!("{VIDEO},colorimetry=(string){name}")),
        );
        feeder.push_frame(0, &[0; VIDEO_SIZE]);
        source.pull();
        assert_eq!(flow.definition()["colorspace"], colorspace);
        assert_eq!(flow.definition()["transfer_characteristic"], transfer);
        assert_eq!(source.caps().get("colorimetry"), Ok(name));
    }
}

#[test]
fn audio_with_any_channel_mask() {
    for (channels, mask, mask_out) in [
        (1, "", None),
        (1, "0x1", None),
        (2, "0x3", Some(3)),
        (6, "0xc0f", Some(0xc0f)),
        (8, "0x0", Some(0xff)),
        (80, "0x0", Some(0)),
    ] {
        let flow = Flow::with_history(1);
        let mask = if mask.is_empty() {
            String::new()
        } else {
            format!(",channel-mask=(bitmask){mask}")
        };
        let (source, feeder) = (
            flow.source(""),
            flow.sink("", &(audio_caps(channels) + &mask)),
        );
        // A reader starts one buffer before the head.
        feeder.push(buffer(&samples(channels, 0..48), START));
        let mut received = bytes(&source.pull());
        for range in [48..1000, 1000..1001, 1001..2400] {
            feeder.push(buffer(
                &samples(channels, range.clone()),
                START + sample_time(range.start),
            ));
        }
        for _ in 1..50 {
            let next = source.pull();
            assert_eq!(
                (is_discont(&next), next.duration()),
                (false, Some(gst::ClockTime::MSECOND))
            );
            received.extend(bytes(&next));
        }
        assert!(
            received == samples(channels, 0..2400),
            "{channels} channels"
        );
        assert_eq!(
            source.caps().get("channel-mask").ok(),
            mask_out.map(gst::Bitmask::new)
        );
    }
}

#[test]
fn downstream_may_choose_the_channel_mask() {
    let flow = Flow::new();
    let source = flow.source_through(
        "samples-per-buffer=480",
        "audio/x-raw,channel-mask=(bitmask)0xc0f",
    );
    let feeder = flow.sink("", &audio_caps(6));
    feeder.push(buffer(&samples(6, 0..480), START));
    assert_eq!(bytes(&source.pull()), samples(6, 0..480));
    assert_eq!(
        source.caps().get("channel-mask"),
        Ok(gst::Bitmask::new(0xc0f))
    );
}

#[test]
fn audio_of_64_bits() {
    let flow = Flow::new();
    let (source, feeder) = (
        flow.source(""),
        flow.sink("", &audio_caps(2).replace("F32LE", "F64LE")),
    );
    let sent: Vec<u8> = (0..96)
        .flat_map(|n| (f64::from(n) / 97.0).to_le_bytes())
        .collect();
    // One byte in, so that the samples are not aligned.
    let mut unaligned = buffer(&[&[0], &sent[..]].concat(), START)
        .copy_region(gst::BufferCopyFlags::MEMORY, 1..)
        .unwrap();
    unaligned.make_mut().set_pts(START);
    feeder.push(unaligned);
    assert_eq!(bytes(&source.pull()), sent);
    assert_eq!(flow.definition()["bit_depth"], 64);
}

#[test]
fn an_audio_buffer_may_be_longer_than_the_ring() {
    let flow = Flow::new();
    let feeder = flow.sink("", &audio_caps(1));
    feeder.push(buffer(&samples(1, 0..30_000), START));
    let mut tail = [0f32; 9000];
    let reader = flow.domain().sample_reader(flow.id).unwrap();
    reader
        .try_get(flow.head(), 9000)
        .unwrap()
        .copy_channel(0, &mut tail)
        .unwrap();
    assert!(
        tail.iter()
            .flat_map(|sample| sample.to_le_bytes())
            .eq(samples(1, 21_000..30_000))
    );
}

#[test]
fn ancillary_data() {
    let flow = Flow::new();
    let (source, feeder) = (
        flow.source(""),
        flow.sink("", "meta/x-st-2038,alignment=frame,framerate=25/1"),
    );
    for (number, packets) in [&ANCILLARY[..], &[], &ANCILLARY[..12]]
        .into_iter()
        .enumerate()
    {
        feeder.push_frame(number as u64, packets);
        assert_eq!(bytes(&source.pull()), packets);
    }
    assert_eq!(flow.grain(flow.head() - 2)[..6], [0, 24, 2, 0, 0, 0]);
    assert_eq!(
        source.caps().get("framerate"),
        Ok(gst::Fraction::new(25, 1))
    );

    feeder.push_frame(3, &ANCILLARY[..15]);
    assert_eq!(bytes(&source.pull()), ANCILLARY[..12]);
    feeder.sink.wait_for_warning("cut off");
}

#[test]
fn generated_definitions_have_the_references_names() {
    let pid = std::process::id();
    for (caps, label, role) in [
        (
            "video/x-raw,format=v210,width=1280,height=720,framerate=60000/1001",
            "MXL Video Flow, 720p59.94",
            "Video",
        ),
        (
            "audio/x-raw,format=F32LE,layout=interleaved,rate=44100,channels=2",
            "MXL Audio Flow, 2 ch, 44.1 kHz",
            "Audio",
        ),
        (
            "meta/x-st-2038,alignment=frame",
            "MXL Data Flow, 29.97 Hz",
            "Data",
        ),
    ] {
        let flow = Flow::new();
        let feeder = flow.sink("", caps);
        let definition = flow.domain().definition(flow.id).unwrap();
        assert_eq!(
            (definition.label(), definition.description()),
            (label, label)
        );
        assert_eq!(
            definition.group_hints(),
            [format!("Media Function {pid} rig:{role} mxl")]
        );
        drop(feeder);
        assert_eq!(flow.directory.entries(), [""; 0]);
    }

    let flow = Flow::new();
    let _feeder = flow.sink("label=One description=Two group-hint=Studio:Camera", VIDEO);
    let definition = flow.domain().definition(flow.id).unwrap();
    assert_eq!(
        (definition.label(), definition.description()),
        ("One", "Two")
    );
    assert_eq!(definition.group_hints(), ["Studio:Camera"]);
}

#[test]
fn a_converter_makes_what_stock_readers_understand_unless_told_otherwise() {
    for (upstream, media_type) in [
        ("videotestsrc num-buffers=1", "video/v210"),
        (
            "videotestsrc num-buffers=1 ! video/x-raw,format=NV12 ! videoconvert",
            "video/v210",
        ),
        (
            "videotestsrc num-buffers=1 ! videoconvert ! video/x-raw,format=NV12",
            "video/x-nv12",
        ),
        (
            "audiotestsrc num-buffers=1 ! audio/x-raw,format=F64LE ! audioconvert",
            "audio/float32",
        ),
    ] {
        let flow = Flow::new();
        let pipeline = Pipeline::play(&format!("{upstream} ! mxlsink {}", flow.properties()));
        pipeline.wait_for_end();
        assert_eq!(flow.definition()["media_type"], media_type, "{upstream}");
    }
}

#[test]
fn a_commit_hint_gives_one_commit_a_band() {
    let flow = Flow::new();
    let caps = "video/x-raw,format=NV12,width=64,height=16,framerate=25/1";
    let feeder = flow.sink(r#"flow-options="{\"maxCommitBatchSizeHint\":3}""#, caps);
    let reader = flow.domain().grain_reader(flow.id).unwrap();
    let frame = pattern::bytes(64 * 24, 0, 0);
    assert_eq!(flow.grain(feeder.push_frame(0, &frame)), frame);
    // Eight slices of two lines each.
    assert_eq!(reader.commit_counter().load(), 3);
}

#[test]
fn a_malformed_ancillary_grain_does_not_stop_the_source() {
    let flow = Flow::new();
    let source = flow.source("");
    let (writer, index) = flow.writer(Definition::ancillary(Rate::hz(25)));
    for (index, byte) in [(index, 0xff), (index + 1, 0)] {
        writer.write(index, &[byte; 4096]).unwrap();
        let received = source.pull();
        assert_eq!((received.offset(), received.size()), (index, 0));
    }
    source.wait_for_warning("Length");
}
