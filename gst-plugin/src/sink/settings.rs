//! The sink's properties, and the flow that they ask for.

use grainline::{Definition, Domain, FlowId, Interlace, Payload, Range, WriterOptions};
use gst::glib::{self, ParamSpec};
use gst::prelude::*;

use super::definition;
use crate::element::{
    self, bad_format, bad_settings, failure, string_property, switch_property, text,
};
use crate::format;

/// Newer MXL pipelines name this mode, which is the only one that the sink has.
#[derive(Clone, Copy, Default, glib::Enum)]
#[enum_type(name = "GrainlineTimestampMode")]
enum TimestampMode {
    #[default]
    #[enum_value(
        name = "A buffer's running time gives its index",
        nick = "running-time"
    )]
    RunningTime,
}

pub(super) fn properties() -> Vec<ParamSpec> {
    let string = |name, nick, blurb| string_property(name, nick, blurb, Some(""));
    let mut properties = element::common_properties();
    properties.extend([
        string("flow-id", "Flow ID", "The UUID of the flow to write"),
        string("label", "Label", "The flow's label; made from the caps if empty"),
        string("description", "Description", "The flow's description; made from the caps if empty"),
        string("group-hint", "Group hint", "The flow's group hint, as group:role; made from the pipeline's names if empty"),
        string("flow-def", "Flow definition", "A whole definition as JSON, in place of one made from the caps"),
        string("flow-options", "Flow options", "Flow options as JSON: batch sizes, history or payload"),
        string("payload", "Payload", "Where video frames live: host, cuda, cuda-linear or cuda-vmm; as in flow-options if empty"),
        glib::ParamSpecUInt::builder("device-index")
            .nick("Device index")
            .blurb("The GPU that holds the frames, when payload names one")
            .mutable_ready()
            .build(),
        glib::ParamSpecInt64::builder("index-offset")
            .nick("Index offset")
            .blurb("Frames or samples to add to every index")
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder::<TimestampMode>("timestamp-mode")
            .nick("Timestamp mode")
            .blurb("How a buffer gets its index")
            .mutable_ready()
            .build(),
        switch_property("exclusive", "Exclusive", "Fail if the flow has a writer, and keep other writers out", true),
        switch_property("zero-copy", "Zero copy", "Offer upstream the ring's slots to draw in", true),
    ]);
    properties
}

/// The properties as they were at start, checked.
pub(super) struct Settings {
    pub(super) domain: Domain,
    pub(super) id: FlowId,
    pub(super) options: WriterOptions,
    pub(super) exclusive: bool,
    pub(super) zero_copy: bool,
    pub(super) index_offset: i64,
    given: Option<Definition>,
}

impl Settings {
    pub(super) fn of(sink: &gst::Element) -> Result<Self, gst::ErrorMessage> {
        let given = given_definition(sink)?;
        let id = match (text(sink, "flow-id"), &given) {
            (Some(id), _) => element::flow_id("flow-id", &id)?,
            (None, Some(given)) => given.id(),
            (None, None) => {
                return Err(bad_settings(
                    "no flow id: set the flow-id property to a UUID",
                ));
            }
        };
        let exclusive = sink.property("exclusive");
        let mut options = WriterOptions::from_json(text(sink, "flow-options").unwrap_or_default())
            .map_err(failure)?;
        options = match exclusive {
            true => options.exclusive(true),
            false => options.share(true),
        };
        if let Some(name) = text(sink, "payload") {
            let payload: Payload = name.parse().map_err(failure)?;
            options = options.payload(payload.on_device(sink.property("device-index")));
        }
        Ok(Self {
            domain: element::open_domain(sink)?,
            id,
            options,
            exclusive,
            zero_copy: sink.property("zero-copy"),
            index_offset: sink.property("index-offset"),
            given: given.map(|given| given.with_id(id)),
        })
    }

    /// The definition for a stream of `caps`.
    pub(super) fn definition(
        &self,
        sink: &gst::Element,
        caps: &gst::StructureRef,
        interlace: Interlace,
        narrow: bool,
    ) -> Result<Definition, gst::ErrorMessage> {
        if let Some(given) = &self.given {
            return Ok(given.clone());
        }
        let (builder, label, role) =
            definition::describe(caps, interlace, narrow).map_err(bad_format)?;
        let or_generated = |property| text(sink, property).unwrap_or_else(|| label.clone());
        builder
            .id(self.id)
            .label(or_generated("label"))
            .description(or_generated("description"))
            .group_hint(text(sink, "group-hint").unwrap_or_else(|| group_hint(sink, role)))
            .build()
            .map_err(failure)
    }
}

fn given_definition(sink: &gst::Element) -> Result<Option<Definition>, gst::ErrorMessage> {
    let Some(json) = text(sink, "flow-def") else {
        return Ok(None);
    };
    let definition = Definition::parse(json).map_err(failure)?;
    format::caps_of(&definition)
        .map_err(|reason| bad_settings(format_args!("cannot write flow-def: {reason}")))?;
    Ok(Some(definition))
}

/// The caps that the sink takes, in groups of falling preference.
///
/// A converter upstream would rather pass NV12 through than make v210, and stock MXL readers could
/// not read the result. So a group is offered only to peers that can make nothing better.
pub(super) fn accepted_caps(sink: &gst::Element) -> Vec<gst::Caps> {
    let given = given_definition(sink).ok().flatten();
    let exact = match given.as_ref().and_then(|given| format::caps_of(given).ok()) {
        Some(caps) => format::with_key_first(&caps),
        None => vec![format::stock_caps(), format::further_caps()],
    };
    let on_gpu = match text(sink, "payload") {
        Some(name) => name.starts_with("cuda"),
        None => text(sink, "flow-options").is_some_and(|json| asks_for_cuda(&json)),
    };
    let cuda = (on_gpu && crate::cuda::library().is_some())
        .then(|| exact.iter().map(format::in_cuda_memory).collect());
    let other_range = given.and_then(|given| in_other_range(&given));
    cuda.into_iter().chain(exact).chain(other_range).collect()
}

/// The caps of a Y'CbCr flow but for their range, which the sink converts.
fn in_other_range(definition: &Definition) -> Option<gst::Caps> {
    let colorimetry = definition.colorimetry()?;
    let other = colorimetry.with_range(match colorimetry.range() {
        Range::Narrow => Range::Full,
        Range::Full => Range::Narrow,
    });
    let mut caps = format::caps_of(definition).ok()?;
    caps.make_mut()
        .set("colorimetry", format::colorimetry_name(other));
    (caps.structure(0)?.get("format") != Ok("RGBA")).then_some(caps)
}

fn asks_for_cuda(options: &str) -> bool {
    WriterOptions::from_json(options).is_ok_and(|options| {
        let payload = options.chosen_payload().to_string();
        payload == "device" || payload.starts_with("cuda")
    })
}

fn group_hint(sink: &gst::Element, role: &str) -> String {
    let name = |object: &gst::Object| object.name().replace(':', "-");
    let ancestors = std::iter::successors(sink.parent(), |object| object.parent());
    let pipeline = ancestors
        .filter(|object| object.is::<gst::Pipeline>())
        .last();
    let pipeline = pipeline
        .map(|pipeline| format!(" {}", name(&pipeline)))
        .unwrap_or_default();
    format!(
        "Media Function {}{pipeline}:{role} {}",
        std::process::id(),
        name(sink.upcast_ref())
    )
}
