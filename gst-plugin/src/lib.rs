//! Internal: the Rust side of `libgstmxl.so`, whose interface is its GStreamer elements.
//!
//! `mxlsrc` reads a flow and `mxlsink` writes one; a device provider lists a domain's flows.
//! `docs/gstreamer.md` is the manual.

mod clock_map;
mod device_provider;
mod format;
mod frame;
mod gpu;
mod gst_cuda;
mod logging;
mod memory;
mod messages;
mod non_temporal;
mod picture_layout;
pub mod pipeline_parts;
mod pool;
mod properties;
mod sink;
mod source;
mod timeline;
mod v210a;

use gst::glib;
use gst::prelude::*;

pub use format::{caps_of, colorimetry_name, colorimetry_of};
pub use sink::{describe, interlace_of};

/// Makes the elements available to a program that has this crate built in.
pub fn register_built_in() -> Result<(), glib::BoolError> {
    // Where GStreamer scans plugins in the program's own process, it may have loaded one already,
    // and a type cannot be registered twice.
    let loaded = |name| glib::Type::from_name(name).is_some();
    match (loaded("GstRsMxlSrc"), loaded("GrainlineDeviceProvider")) {
        (false, _) => plugin::plugin_register_static(),
        (true, true) => Ok(()),
        (true, false) => Err(glib::bool_error!(
            "another MXL plugin is loaded; take it out of GST_PLUGIN_PATH"
        )),
    }
}

fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    if plugin.filename().is_some() {
        logging::start();
    }
    let (plugin, none) = (Some(plugin), gst::Rank::NONE);
    gst::Element::register(plugin, "mxlsrc", none, source::MxlSrc::static_type())?;
    gst::Element::register(plugin, "mxlsink", none, sink::MxlSink::static_type())?;
    // A monitor ignores providers of lower rank.
    let provider = device_provider::Provider::static_type();
    gst::DeviceProvider::register(plugin, "mxldeviceprovider", gst::Rank::MARGINAL, provider)
}

#[allow(missing_docs, reason = "the macro writes the entry points")]
mod plugin {
    use super::register;

    gst::plugin_define!(
        mxl,
        env!("CARGO_PKG_DESCRIPTION"),
        register,
        env!("CARGO_PKG_VERSION"),
        "Apache-2.0",
        "grainline",
        "Grainline",
        "Grainline"
    );
}
