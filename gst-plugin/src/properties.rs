//! The properties that both elements have, and the store of their values.

use std::collections::HashMap;

use grainline::{Domain, FlowId};
use gst::glib::{self, ParamSpec};
use gst::prelude::*;
use parking_lot::Mutex;

use crate::messages::{bad_settings, failure};

/// An element's property values. Elements read them when they start.
#[derive(Default)]
pub(crate) struct Values(Mutex<HashMap<String, glib::SendValue>>);

impl Values {
    /// A null string restores the default.
    pub(crate) fn set(&self, element: &gst::Element, spec: &ParamSpec, value: &glib::Value) {
        if value.get::<Option<&str>>() == Ok(None) {
            self.0.lock().remove(spec.name());
            return;
        }
        // SAFETY: every property is a string or a plain value, which any thread may hold.
        let sendable = unsafe { value.clone().into_send_value() };
        self.0.lock().insert(spec.name().into(), sendable);
        match (spec.name(), value.get()) {
            ("provide-clock", Ok(true)) => {
                element.set_element_flags(gst::ElementFlags::PROVIDE_CLOCK)
            }
            ("provide-clock", _) => element.unset_element_flags(gst::ElementFlags::PROVIDE_CLOCK),
            _ => {}
        }
    }

    pub(crate) fn get(&self, spec: &ParamSpec) -> glib::Value {
        self.0
            .lock()
            .get(spec.name())
            .map_or_else(|| spec.default_value().clone(), |value| value.to_value())
    }
}

pub(crate) fn string_property(name: &str, blurb: &str, default: Option<&str>) -> ParamSpec {
    let builder = glib::ParamSpecString::builder(name).default_value(default);
    builder.blurb(blurb).mutable_ready().build()
}

pub(crate) fn switch_property(name: &str, blurb: &str, default: bool) -> ParamSpec {
    let builder = glib::ParamSpecBoolean::builder(name).default_value(default);
    builder.blurb(blurb).mutable_ready().build()
}

pub(crate) fn common_properties() -> Vec<ParamSpec> {
    vec![
        string_property(
            "domain",
            "The domain directory; MXL_DOMAIN if empty",
            Some(""),
        ),
        switch_property("provide-clock", "Offer the pipeline a TAI clock", false),
        switch_property(
            "collect-garbage",
            "On start, delete every flow in the domain that has no writer",
            false,
        ),
        glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
            .blurb("Counts since the element started")
            .read_only()
            .build(),
    ]
}

/// A string property, unless it is null or empty.
pub(crate) fn text(element: &gst::Element, property: &str) -> Option<String> {
    element
        .property::<Option<String>>(property)
        .filter(|text| !text.is_empty())
}

pub(crate) fn flow_id(property: &str, text: &str) -> Result<FlowId, gst::ErrorMessage> {
    text.parse()
        .map_err(|error| bad_settings(format_args!("bad {property}: {error}")))
}

pub(crate) fn open_domain(element: &gst::Element) -> Result<Domain, gst::ErrorMessage> {
    let path = text(element, "domain")
        .map(Into::into)
        .or_else(|| std::env::var_os("MXL_DOMAIN"));
    let path = path.ok_or_else(|| {
        bad_settings("no domain: set the domain property, or MXL_DOMAIN, to its directory")
    })?;
    let domain = Domain::open(path).map_err(failure)?;
    if element.property("collect-garbage") {
        domain.collect_garbage().map_err(failure)?;
    }
    Ok(domain)
}
