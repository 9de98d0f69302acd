//! Frames from an `appsrc`, through a flow, to an `appsink`.
//!
//! ```sh
//! mkdir -p /dev/shm/mxl
//! cargo run -p grainline-gst --example gst_app -- /dev/shm/mxl
//! ```

use anyhow::{Context, Result, ensure};
use gst::prelude::*;

const FLOW: &str = "0b1f6c1e-5d0a-4b43-9a57-3c1f0f6e2a10";
const FRAME_TIME: gst::ClockTime = gst::ClockTime::from_mseconds(40);

fn main() -> Result<()> {
    let domain = std::env::args().nth(1).context("usage: gst_app DOMAIN")?;
    gst::init()?;
    // A program that finds libgstmxl.so through GST_PLUGIN_PATH leaves this out.
    gstmxl::register_built_in()?;

    let (writer, reader) = (writer(&domain)?, reader(&domain)?);
    let outcome = check_frames(&reader);
    for pipeline in [reader, writer] {
        pipeline.set_state(gst::State::Null)?;
    }
    outcome
}

/// Writes frames whose bytes all hold the frame's number, for as long as it plays.
fn writer(domain: &str) -> Result<gst::Pipeline> {
    let info = gst_video::VideoInfo::builder(gst_video::VideoFormat::V210, 960, 540)
        .fps((25, 1))
        .build()?;
    let appsrc = gst_app::AppSrc::builder()
        .caps(&info.to_caps()?)
        .format(gst::Format::Time)
        .build();
    let mut number = 0;
    let need_data = move |appsrc: &gst_app::AppSrc, _| {
        let mut frame = gst::Buffer::from_mut_slice(vec![number as u8; info.size()]);
        frame.make_mut().set_pts(FRAME_TIME * number);
        number += 1;
        // This fails only while the pipeline stops.
        let _ = appsrc.push_buffer(frame);
    };
    appsrc.set_callbacks(
        gst_app::AppSrcCallbacks::builder()
            .need_data(need_data)
            .build(),
    );
    play(appsrc.upcast_ref(), &mxl("mxlsink", domain)?)
}

fn reader(domain: &str) -> Result<gst::Pipeline> {
    let appsink = gst_app::AppSink::builder()
        .name("frames")
        .sync(false)
        .build();
    play(&mxl("mxlsrc", domain)?, appsink.upcast_ref())
}

fn check_frames(reader: &gst::Pipeline) -> Result<()> {
    let appsink: gst_app::AppSink = reader
        .by_name("frames")
        .and_downcast()
        .context("no appsink")?;
    for _ in 0..10 {
        let sample = appsink
            .try_pull_sample(gst::ClockTime::from_seconds(30))
            .context("no frame came")?;
        let frame = sample.buffer().context("an empty sample")?;
        let bytes = frame.map_readable()?;
        ensure!(
            bytes[1..] == bytes[..bytes.len() - 1],
            "a frame is mixed with another"
        );
        println!(
            "frame {} at {}, grain {}",
            bytes[0],
            frame.pts().display(),
            frame.offset()
        );
    }
    Ok(())
}

fn mxl(factory: &str, domain: &str) -> Result<gst::Element> {
    Ok(gst::ElementFactory::make(factory)
        .property("domain", domain)
        .property("flow-id", FLOW)
        .build()?)
}

fn play(source: &gst::Element, sink: &gst::Element) -> Result<gst::Pipeline> {
    let pipeline = gst::Pipeline::new();
    pipeline.add_many([source, sink])?;
    source.link(sink)?;
    if pipeline.set_state(gst::State::Playing).is_err() {
        let message = pipeline
            .bus()
            .and_then(|bus| bus.pop_filtered(&[gst::MessageType::Error]));
        pipeline.set_state(gst::State::Null)?;
        match message.as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Error(error)) => return Err(error.error().into()),
            _ => anyhow::bail!("the pipeline did not start"),
        }
    }
    Ok(pipeline)
}
