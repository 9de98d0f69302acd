//! `mxlsink`: writes a stream to a flow.

mod audio;
mod draft;
mod imp;
mod output;
mod pages;
mod settings;
mod slots;
mod stats;
mod timing;
mod video;

use gst::glib;
use gst::prelude::*;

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
