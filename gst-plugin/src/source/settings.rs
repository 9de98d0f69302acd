//! The source's properties, and the flow that they name.

use grainline::{Domain, FlowId, Format};
use gst::glib::{self, ParamSpec};
use gst::prelude::*;

use crate::format;
use crate::messages::bad_settings;
use crate::properties::{self, string_property, switch_property, text};

/// Each property that can name the flow, and the kind that it insists on.
pub(super) const ID_PROPERTIES: [(&str, Option<Format>); 4] = [
    ("flow-id", None),
    ("video-flow-id", Some(Format::Video)),
    ("audio-flow-id", Some(Format::Audio)),
    ("data-flow-id", Some(Format::Data)),
];

pub(super) fn properties() -> Vec<ParamSpec> {
    let mut all = properties::common_properties();
    all.extend([
        string_property("flow-id", "The UUID of the flow to read, of any kind", None),
        string_property("video-flow-id", "The UUID of the video flow to read", None),
        string_property("audio-flow-id", "The UUID of the audio flow to read", None),
        string_property("data-flow-id", "The UUID of the ancillary data flow to read", None),
        switch_property("zero-copy", "Lend the ring's slots downstream, which must release each before it is reused", false),
        glib::ParamSpecUInt64::builder("latency")
            .blurb("The least lateness of the writer to allow for, in nanoseconds; the source allows more if it measures more")
            .maximum(i64::MAX as u64)
            .mutable_ready()
            .build(),
        glib::ParamSpecUInt::builder("samples-per-buffer")
            .blurb("The samples in an audio buffer, up to half the history; 0 is 48, or the flow's commit size if that is less")
            .mutable_ready()
            .build(),
    ]);
    all
}

/// The id properties that are set, with their kinds and values.
pub(super) fn named_flows(source: &gst::Element) -> Vec<(&'static str, Option<Format>, String)> {
    ID_PROPERTIES
        .iter()
        .filter_map(|&(name, kind)| Some((name, kind, text(source, name)?)))
        .collect()
}

/// What the source might produce, before it has seen its flow.
pub(super) fn possible_caps(source: &gst::Element) -> gst::Caps {
    let caps = format::template_caps();
    let name = match named_flows(source).as_slice() {
        [(_, Some(Format::Video), _)] => format::VIDEO,
        [(_, Some(Format::Audio), _)] => format::AUDIO,
        [(_, Some(Format::Data), _)] => format::ANCILLARY,
        _ => return caps,
    };
    let each = caps.iter_with_features();
    let of_kind = each.filter(|(structure, _)| structure.has_name(name));
    of_kind
        .map(|(structure, features)| (structure.to_owned(), features.to_owned()))
        .collect()
}

/// The properties as they were at start, checked.
pub(super) struct Settings {
    pub(super) domain: Domain,
    pub(super) id: FlowId,
    pub(super) kind: Option<Format>,
    pub(super) zero_copy: bool,
    pub(super) samples_per_buffer: u32,
}

impl Settings {
    pub(super) fn of(source: &gst::Element) -> Result<Self, gst::ErrorMessage> {
        match named_flows(source).as_slice() {
            [] => Err(bad_settings(
                "no flow id: set flow-id, or one of video-flow-id, audio-flow-id and data-flow-id",
            )),
            [(property, kind, id)] => Ok(Self {
                id: properties::flow_id(property, id)?,
                domain: properties::open_domain(source)?,
                kind: *kind,
                zero_copy: source.property("zero-copy"),
                samples_per_buffer: source.property("samples-per-buffer"),
            }),
            [(first, ..), (second, ..), ..] => Err(bad_settings(format_args!(
                "{first} and {second} are both set, but a source reads one flow"
            ))),
        }
    }
}
