//! `mxlsrc`: reads a flow as a live stream.

mod allocation;
mod buffers;
mod imp;
mod lateness;
mod reading;
mod settings;
mod state;
mod stream;
mod task;

use gst::glib;

glib::wrapper! {
    pub struct MxlSrc(ObjectSubclass<imp::MxlSrc>)
        @extends gst_base::PushSrc, gst_base::BaseSrc, gst::Element, gst::Object, @implements gst::URIHandler;
}
