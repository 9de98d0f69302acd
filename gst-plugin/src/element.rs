//! What both elements need around their media: properties, the domain, errors and warnings.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use grainline::{Domain, Error, FlowId};
use gst::glib::{self, ParamSpec};
use gst::prelude::*;
use parking_lot::Mutex;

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
        self.0.lock().insert(spec.name().into(), unsafe {
            value.clone().into_send_value()
        });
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

pub(crate) fn string_property(
    name: &str,
    nick: &str,
    blurb: &str,
    default: Option<&str>,
) -> ParamSpec {
    glib::ParamSpecString::builder(name)
        .nick(nick)
        .blurb(blurb)
        .default_value(default)
        .mutable_ready()
        .build()
}

pub(crate) fn switch_property(name: &str, nick: &str, blurb: &str, default: bool) -> ParamSpec {
    glib::ParamSpecBoolean::builder(name)
        .nick(nick)
        .blurb(blurb)
        .default_value(default)
        .mutable_ready()
        .build()
}

/// The properties that both elements have.
pub(crate) fn common_properties() -> Vec<ParamSpec> {
    vec![
        string_property(
            "domain",
            "Domain",
            "The domain directory; MXL_DOMAIN if empty",
            Some(""),
        ),
        switch_property(
            "provide-clock",
            "Provide clock",
            "Offer the pipeline a TAI clock",
            false,
        ),
        switch_property(
            "collect-garbage",
            "Collect garbage",
            "On start, delete every flow in the domain that has no writer",
            false,
        ),
        glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
            .nick("Statistics")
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

pub(crate) fn bad_settings(reason: impl Display) -> gst::ErrorMessage {
    gst::error_msg!(gst::ResourceError::Settings, ("{reason}"))
}

pub(crate) fn bad_format(reason: impl Display) -> gst::ErrorMessage {
    gst::error_msg!(gst::StreamError::Format, ("{reason}"))
}

/// The library's text, which names the flow and the remedy, under GStreamer's nearest code.
pub(crate) fn failure(error: impl Into<Error>) -> gst::ErrorMessage {
    let error = error.into();
    let code = match error {
        Error::Domain { .. } | Error::NotFound { .. } => gst::ResourceError::NotFound,
        Error::Exclusive { .. } | Error::Conflict { .. } => gst::ResourceError::Busy,
        Error::NoSpace { .. } => gst::ResourceError::NoSpaceLeft,
        Error::ReadOnlyDomain { .. } => gst::ResourceError::OpenWrite,
        Error::Definition { .. } | Error::Options { .. } | Error::InvalidArgument { .. } => {
            gst::ResourceError::Settings
        }
        _ => gst::ResourceError::Failed,
    };
    gst::error_msg!(code, ("{error}"))
}

/// One kind of warning, posted at most every few seconds however often its cause recurs.
#[derive(Default)]
pub(crate) struct Warning(Mutex<Option<Instant>>);

impl Warning {
    const INTERVAL: Duration = Duration::from_secs(5);

    pub(crate) fn post(&self, element: &gst::Element, text: impl Display) {
        let mut last = self.0.lock();
        if last.is_none_or(|last| last.elapsed() >= Self::INTERVAL) {
            *last = Some(Instant::now());
            drop(last);
            gst::element_warning!(element, gst::StreamError::Failed, ("{text}"));
        }
    }
}
