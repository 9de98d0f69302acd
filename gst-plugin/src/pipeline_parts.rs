//! Making and linking elements, for this crate's programs. No user's text is ever parsed as a pipeline.

use anyhow::{Context, Result};
use gst::prelude::*;

/// Makes an element from a constant such as `x264enc tune=zerolatency`.
pub fn element(description: &'static str) -> Result<gst::Element> {
    let mut words = description.split_whitespace();
    let factory = words.next().unwrap_or_default();
    let package = match factory {
        "x264enc" => "plugins-ugly",
        "h264parse" | "jpegparse" | "mpegtsmux" | "mxfmux" | "y4mdec" => "plugins-bad",
        "aacparse" | "capssetter" | "deinterlace" | "matroskamux" | "mp4mux" | "qtmux"
        | "videoflip" | "wavenc" => "plugins-good",
        _ if factory.starts_with("av") => "libav",
        _ => "plugins-base",
    };
    let element = gst::ElementFactory::make(factory).build().ok();
    let element =
        element.with_context(|| format!("no {factory} element; install gstreamer1.0-{package}"))?;
    for (property, value) in words.filter_map(|word| word.split_once('=')) {
        element.set_property_from_str(property, value);
    }
    Ok(element)
}

/// An element that passes only `caps`.
pub fn filter(caps: impl Into<gst::Caps>) -> Result<gst::Element> {
    let filter = element("capsfilter")?;
    filter.set_property("caps", caps.into());
    Ok(filter)
}

/// Adds `elements` to `pipeline` and links them in order.
pub fn chain(pipeline: &gst::Pipeline, elements: &[gst::Element]) -> Result<()> {
    pipeline.add_many(elements)?;
    Ok(gst::Element::link_many(elements)?)
}

/// A pad that `element` always has.
pub fn pad(element: &gst::Element, name: &str) -> gst::Pad {
    element
        .static_pad(name)
        .expect("these elements always have the pad")
}
