//! `mxlsrc`: reads a flow as a live stream.

mod allocation;
mod buffers;
mod imp;
mod lateness;
mod reading;
mod settings;
mod shared;
mod stats;
mod stream;
mod task;

use gst::glib;
use gst::prelude::*;

glib::wrapper! {
    pub struct MxlSrc(ObjectSubclass<imp::MxlSrc>)
        @extends gst_base::PushSrc, gst_base::BaseSrc, gst::Element, gst::Object, @implements gst::URIHandler;
}

pub(crate) fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    gst::Element::register(
        Some(plugin),
        "mxlsrc",
        gst::Rank::NONE,
        MxlSrc::static_type(),
    )
}
