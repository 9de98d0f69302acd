//! Each mistake gets an error that names it.

use grainline::{Definition, Rate};
use gst::prelude::*;

use crate::rig::*;

#[test]
fn bad_source_settings() {
    let flow = Flow::new();
    let (domain, id) = (format!("domain={}", flow.directory.arg()), flow.id);
    for (properties, text) in [
        (domain.clone(), "no flow id"),
        (format!("{domain} video-flow-id=\"\""), "no flow id"),
        (
            format!("{domain} audio-flow-id=camera-1"),
            "bad audio-flow-id",
        ),
        (
            format!("{domain} video-flow-id={id} data-flow-id={id}"),
            "video-flow-id and data-flow-id are both set",
        ),
        (
            format!("{domain}/missing flow-id={id}"),
            "missing\" as a domain",
        ),
    ] {
        Pipeline::new(&format!("mxlsrc {properties} ! fakesink")).fails_with(text);
    }
}

#[test]
fn bad_sink_settings() {
    let flow = Flow::new();
    let (domain, both) = (
        format!("domain={}", flow.directory.arg()),
        flow.properties(),
    );
    for (properties, text) in [
        (domain.clone(), "no flow id"),
        (format!("{domain} flow-id=camera-1"), "bad flow-id"),
        (format!("{both} flow-options=nonsense"), "bad flow options"),
        (format!("{both} flow-def=nonsense"), "bad flow definition"),
        (format!("{both} group-hint=no-role"), "group"),
        (format!("{both} payload=absent"), "absent"),
    ] {
        Pipeline::new(&format!("videotestsrc ! {VIDEO} ! mxlsink {properties}")).fails_with(text);
    }
    assert_eq!(flow.directory.entries(), [""; 0]);
}

#[test]
fn the_wrong_kind_of_flow() {
    let flow = Flow::new();
    let _writer = flow.sink("", &audio_caps(2));
    let as_video = flow.properties().replace("flow-id", "video-flow-id");
    Pipeline::new(&format!("mxlsrc {as_video} ! fakesink")).fails_with("holds audio, not video");
    Pipeline::new(&format!(
        "mxlsrc {} ! videoconvert ! fakesink",
        flow.properties()
    ))
    .fails_with("downstream does not take");

    let opaque = Flow::new();
    let _writer = opaque.writer(Definition::opaque(100, Rate::hz(25)));
    Pipeline::new(&format!("mxlsrc {} ! fakesink", opaque.properties()))
        .fails_with("no caps for opaque");
}

#[test]
fn a_second_writer() {
    let flow = Flow::new();
    let second = format!("videotestsrc ! {VIDEO} ! mxlsink {}", flow.properties());
    let first = flow.sink("", VIDEO);
    Pipeline::new(&second).fails_with("already has a writer");
    assert_eq!(
        flow.grain(first.push_frame(0, &[7; VIDEO_SIZE])),
        [7; VIDEO_SIZE]
    );
    drop(first);

    let _first = flow.writer(Definition::video(96, 16, Rate::hz(25)).colorspace("BT601"));
    Pipeline::new(&second).fails_with("already has a writer");
    flow.sink("exclusive=false", VIDEO)
        .sink
        .wait_for_warning("joining it");
}

#[test]
fn streams_that_no_flow_can_hold() {
    let flow = Flow::new();
    for (caps, text) in [
        (VIDEO.replace("25/1", "0/1"), "fixed frame rate"),
        (VIDEO.replace("96", "9600"), "frame_width"),
    ] {
        Pipeline::new(&format!(
            "videotestsrc ! {caps} ! mxlsink {}",
            flow.properties()
        ))
        .fails_with(text);
    }
}

#[test]
fn a_format_change_under_readers() {
    let flow = Flow::new();
    let feeder = flow.sink("", VIDEO);
    feeder.set_caps(&VIDEO.replace("96", "144"));
    assert_eq!(
        feeder.pad.push(buffer(&[0; 384 * 16], START)),
        Err(gst::FlowError::Error)
    );
    feeder.sink.fails_with("cannot change to 144x16");
}

#[test]
fn a_buffer_without_a_timestamp() {
    let flow = Flow::new();
    let feeder = flow.sink("", VIDEO);
    assert_eq!(
        feeder.pad.push(gst::Buffer::from_slice([0; VIDEO_SIZE])),
        Err(gst::FlowError::Error)
    );
    feeder.sink.fails_with("no timestamp");
}

#[test]
fn a_short_frame_is_never_published() {
    let flow = Flow::new();
    let feeder = flow.sink("", VIDEO);
    let first = feeder.push_frame(0, &[1; VIDEO_SIZE]);
    assert_eq!(feeder.push_frame(1, &[2; VIDEO_SIZE - 1]), first);
    assert_eq!(feeder.push_frame(2, &[3; VIDEO_SIZE]), first + 2);
    assert!(
        flow.domain()
            .grain_reader(flow.id)
            .unwrap()
            .try_get(first + 1)
            .unwrap()
            .is_invalid()
    );
    assert_eq!(feeder.sink.stat("discarded"), 1);
    feeder.sink.wait_for_warning("the picture needs 4096");
}
