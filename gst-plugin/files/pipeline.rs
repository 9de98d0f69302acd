//! Pipelines that are built element by element, so that no user's text is ever parsed as one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use grainline::Domain;
use gst::prelude::*;

use crate::progress;

/// Stops when it is dropped.
pub struct Pipeline(gst::Pipeline);

impl std::ops::Deref for Pipeline {
    type Target = gst::Pipeline;

    fn deref(&self) -> &gst::Pipeline {
        &self.0
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        for sink in self.app_sinks() {
            sink.set_locked_state(false);
        }
        let _ = self.0.set_state(gst::State::Null);
    }
}

impl Pipeline {
    pub fn new() -> Self {
        Self(gst::Pipeline::new())
    }

    /// Adds `elements` and links them in order.
    pub fn chain(&self, elements: &[gst::Element]) -> Result<()> {
        self.add_many(elements)?;
        Ok(gst::Element::link_many(elements)?)
    }

    fn app_sinks(&self) -> impl Iterator<Item = gst::Element> {
        self.children()
            .into_iter()
            .filter(|element| element.is::<gst_app::AppSink>())
    }

    /// An element that refuses says why on the bus.
    pub fn start(&self, state: gst::State) -> Result<()> {
        // An appsink that is full cannot change state, so each plays from before any media comes.
        for sink in self.app_sinks() {
            sink.set_locked_state(true);
            sink.set_state(state)?;
        }
        let started = self.set_state(state);
        started
            .map(drop)
            .or_else(|error| self.poll(Duration::ZERO).and(Err(error.into())))
    }

    /// Prints warnings for up to `timeout`, fails at an error, and says whether all streams have ended.
    pub fn poll(&self, timeout: Duration) -> Result<bool> {
        let bus = self.bus().expect("a pipeline has a bus");
        let first = bus.timed_pop(gst::ClockTime::try_from(timeout)?);
        for message in first.into_iter().chain(bus.iter()) {
            match message.view() {
                gst::MessageView::Error(error) => {
                    gst::info!(gst::CAT_DEFAULT, "{:?}", error.debug());
                    return Err(anyhow!("{}", error.error().message().trim_end_matches('.')));
                }
                gst::MessageView::Warning(warning) => {
                    progress::note(format_args!("warning: {}", warning.error()))
                }
                gst::MessageView::Eos(_) => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }
}

/// Makes an element from a constant such as `x264enc tune=zerolatency`.
pub fn element(description: &'static str) -> Result<gst::Element> {
    let mut words = description.split_whitespace();
    let factory = words.next().unwrap_or_default();
    let package = match factory {
        "x264enc" => "plugins-ugly",
        "h264parse" | "jpegparse" | "mpegtsmux" | "mxfmux" => "plugins-bad",
        "aacparse" | "capssetter" | "deinterlace" | "matroskamux" | "mp4mux" | "qtmux"
        | "videoflip" | "wavenc" => "plugins-good",
        _ if factory.starts_with("av") => "libav",
        _ => "plugins-base",
    };
    let element = gst::ElementFactory::make(factory).build().ok();
    let element = element
        .with_context(|| format!("GStreamer has no {factory}; install gstreamer1.0-{package}"))?;
    for (property, value) in words.filter_map(|word| word.split_once('=')) {
        element.set_property_from_str(property, value);
    }
    Ok(element)
}

pub fn filter(caps: impl Into<gst::Caps>) -> Result<gst::Element> {
    let filter = element("capsfilter")?;
    filter.set_property("caps", caps.into());
    Ok(filter)
}

/// `mxlsrc` or `mxlsink`, on the TAI clock.
pub fn mxl_element(description: &'static str, domain: &Domain) -> Result<gst::Element> {
    let element = element(description)?;
    element.set_property(
        "domain",
        domain
            .path()
            .to_str()
            .context("the domain's path is not UTF-8")?,
    );
    element.set_property("provide-clock", true);
    Ok(element)
}

/// A source that queues whatever it is given.
pub fn app_source() -> Result<gst_app::AppSrc> {
    let source = element("appsrc format=time max-bytes=0")?;
    Ok(source.downcast().expect("an appsrc is one"))
}

/// Queues `buffer` as the indices `range` of a stream of `rate`, `delay` later.
pub fn push(
    source: &gst_app::AppSrc,
    (mut buffer, caps): (gst::Buffer, &gst::Caps),
    rate: grainline::Rate,
    range: std::ops::Range<u64>,
    delay: gst::ClockTime,
) {
    let [start, end] =
        [range.start, range.end].map(|index| gst::ClockTime::from_nseconds(rate.time_of(index)));
    let stamped = buffer.make_mut();
    stamped.set_pts(start + delay);
    stamped.set_dts(None);
    stamped.set_duration(end - start);
    stamped.unset_flags(gst::BufferFlags::DISCONT);
    // It fails only after an error, which the bus has.
    let _ = source.push_sample(&gst::Sample::builder().buffer(&buffer).caps(caps).build());
}
