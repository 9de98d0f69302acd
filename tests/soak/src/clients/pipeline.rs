//! Pipelines around `mxlsink` and `mxlsrc`.
//!
//! The actor's own pad stands at the other end, so that the element's statistics are read in step
//! with each buffer.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use gst::prelude::*;

use super::coverage::Coverage;
use super::{pacing, stop};
use crate::media::{BATCH, Flow, HEIGHT, WIDTH};
use crate::message::Message;
use crate::report::Defect;

/// A pipeline of one element, whose running time is TAI.
struct Pipeline {
    pipeline: gst::Pipeline,
    element: gst::Element,
}

impl Pipeline {
    fn new(factory: &str, domain: &Path, flow: Flow) -> Result<Self> {
        gst::init()?;
        gst::Plugin::load_file(grainline_test_support::shared_object("libgstmxl.so"))?;
        let element = gst::ElementFactory::make(factory)
            .property("domain", domain.to_str().context("the domain's path")?)
            .property("flow-id", flow.id().to_string())
            .property("provide-clock", true)
            .build()?;
        let pipeline = gst::Pipeline::new();
        pipeline.add(&element)?;
        pipeline.set_start_time(gst::ClockTime::NONE);
        pipeline.set_base_time(gst::ClockTime::ZERO);
        Ok(Self { pipeline, element })
    }

    /// Empties the bus, which would otherwise grow.
    fn check_bus(&self) -> Result<()> {
        let bus = self.pipeline.bus().context("a pipeline has a bus")?;
        for message in bus.iter() {
            if let gst::MessageView::Error(error) = message.view() {
                bail!("{} ({:?})", error.error(), error.debug());
            }
        }
        Ok(())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

fn statistic(element: &gst::Element, name: &str) -> u64 {
    let stats: gst::Structure = element.property("stats");
    stats.get(name).expect("a documented statistic")
}

pub fn write(domain: &Path) -> Result<()> {
    while !stop::requested() {
        match write_until_error(domain, Flow::GstVideo) {
            Err(error) if error.to_string().contains("enlarge the file system") => {
                Message::Refused.send()
            }
            other => return other,
        }
        std::thread::sleep(stop::GLANCE);
    }
    Ok(())
}

fn write_until_error(domain: &Path, flow: Flow) -> Result<()> {
    let sink = Pipeline::new("mxlsink", domain, flow)?;
    sink.element.set_property("sync", false);
    sink.element.set_property("async", false);
    let pad = gst::Pad::new(gst::PadDirection::Src);
    pad.link(&sink.element.static_pad("sink").context("the sink's pad")?)?;
    pad.set_active(true)?;
    sink.pipeline.set_state(gst::State::Playing)?;
    let caps = gst::Caps::builder("video/x-raw")
        .field("format", "v210")
        .field("width", WIDTH as i32)
        .field("height", i32::from(HEIGHT))
        .field("interlace-mode", "progressive")
        .field(
            "framerate",
            gst::Fraction::new(flow.rate().numerator() as i32, 1),
        )
        .build();
    pad.push_event(gst::event::StreamStart::new(flow.name()));
    pad.push_event(gst::event::Caps::new(&caps));
    pad.push_event(gst::event::Segment::new(&gst::FormattedSegment::<
        gst::ClockTime,
    >::new()));
    for indices in pacing::commits(flow) {
        let mut buffer = gst::Buffer::from_mut_slice(flow.grain(indices.start));
        let time = gst::ClockTime::from_nseconds(flow.rate().time_of(indices.start));
        buffer.make_mut().set_pts(time);
        let before = statistic(&sink.element, "written");
        let pushed = pad.push(buffer);
        sink.check_bus()?;
        pushed?;
        if statistic(&sink.element, "written") > before {
            Message::Wrote(flow, indices).send();
        }
    }
    Ok(())
}

pub fn read(domain: &Path, flow: Flow) -> Result<()> {
    let source = Pipeline::new("mxlsrc", domain, flow)?;
    source
        .element
        .set_property_from_str("samples-per-buffer", &BATCH.to_string());
    let (element, account) = (source.element.clone(), Mutex::new((Coverage::new(flow), 0)));
    let pad = gst::Pad::builder(gst::PadDirection::Sink)
        .event_function(|_, _, _| true)
        .chain_function(move |_, _, buffer| {
            let (coverage, missed) = &mut *account.lock().expect("a panic aborts");
            let missed_now = statistic(&element, "lost") + statistic(&element, "invalid");
            coverage.lose_next(missed_now - std::mem::replace(missed, missed_now));
            take(flow, &buffer, coverage).map(|()| gst::FlowSuccess::Ok)
        })
        .build();
    pad.set_active(true)?;
    source
        .element
        .static_pad("src")
        .context("the source's pad")?
        .link(&pad)?;
    source.pipeline.set_state(gst::State::Playing)?;
    while !stop::requested() {
        source.check_bus()?;
        std::thread::sleep(stop::GLANCE);
    }
    Ok(())
}

fn take(flow: Flow, buffer: &gst::Buffer, coverage: &mut Coverage) -> Result<(), gst::FlowError> {
    let bytes = buffer.map_readable().map_err(|_| gst::FlowError::Error)?;
    let index = buffer.offset();
    if buffer.flags().contains(gst::BufferFlags::GAP) {
        // It stands in for samples that the source counts as lost.
        if bytes.iter().any(|&byte| byte != 0) {
            Message::Found(
                Defect::WrongByte,
                format!("the gap at {index} is not silent"),
            )
            .send();
        }
    } else if flow == Flow::Audio {
        let words = bytes.as_chunks().0.iter();
        let samples: Vec<_> = words.map(|&word| f32::from_le_bytes(word)).collect();
        coverage.samples(index, &samples);
    } else {
        coverage.grain(index, flow.check_grain(index, &bytes));
    }
    Ok(())
}
