//! Internal: the Rust side of `libgstmxl.so`, whose interface is its GStreamer elements.
//!
//! `mxlsrc` reads a flow and `mxlsink` writes one; a device provider lists a domain's flows.
//! `docs/gstreamer.md` is the manual.

mod clock_map;
mod cuda;
mod element;
mod format;
mod frame;
mod gpu;
mod key;
mod logging;
mod memory;
mod non_temporal;
mod picture;
mod pool;
mod provider;
mod sink;
mod source;
mod timeline;

use gst::glib;

pub use format::{caps_of, colorimetry_name, colorimetry_of};
pub use sink::interlace_of;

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
    source::register(plugin)?;
    sink::register(plugin)?;
    provider::register(plugin)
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
