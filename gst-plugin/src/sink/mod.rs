//! `mxlsink`: writes a stream to a flow.

mod audio;
mod definition;
mod imp;
mod indexing;
mod output;
mod pages;
mod range;
mod settings;
mod slots;
mod stats;
mod video;

use gst::glib;
use gst::prelude::*;

pub use definition::interlace_of;

glib::wrapper! {
    pub struct MxlSink(ObjectSubclass<imp::MxlSink>) @extends gst_base::BaseSink, gst::Element, gst::Object;
}

pub(crate) fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    gst::Element::register(
        Some(plugin),
        "mxlsink",
        gst::Rank::NONE,
        MxlSink::static_type(),
    )
}
