//! `mxlsink`: writes a stream to a flow.

mod audio;
mod definition;
mod imp;
mod indexing;
mod negotiation;
mod output;
mod range;
mod report;
mod settings;
mod slot_lending;
mod slot_mapping;
mod video;

use gst::glib;

pub use definition::{describe, interlace_of};

glib::wrapper! {
    pub struct MxlSink(ObjectSubclass<imp::MxlSink>) @extends gst_base::BaseSink, gst::Element, gst::Object;
}
