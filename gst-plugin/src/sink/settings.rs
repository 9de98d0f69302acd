//! The sink's properties, and the flow that they ask for.

use grainline::{Definition, Domain, FlowId, Interlace, Payload, Range, WriterOptions};
use gst::glib::{self, ParamSpec};
use gst::prelude::*;

use super::definition;
use crate::format;
use crate::messages::{bad_format, bad_settings, failure};
use crate::properties::{self, string_property, switch_property, text};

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
    let string = |name, blurb| string_property(name, blurb, Some(""));
    let mut all = properties::common_properties();
    all.extend([
        string("flow-id", "The UUID of the flow to write"),
        string("label", "The flow's label; made from the caps if empty"),
        string("description", "The flow's description; made from the caps if empty"),
        string("group-hint", "The flow's group hint, as group:role; made from the pipeline's names if empty"),
        string("flow-def", "A whole definition as JSON, in place of one made from the caps"),
        string("flow-options", "Flow options as JSON: batch sizes, history or payload"),
        string("payload", "Where video frames live: host, cuda, cuda-linear or cuda-vmm; as in flow-options if empty"),
        glib::ParamSpecUInt::builder("device-index")
            .blurb("The GPU that holds the frames, when payload names one")
            .mutable_ready()
            .build(),
        glib::ParamSpecInt64::builder("index-offset")
            .blurb("Frames or samples to add to every index")
            .mutable_ready()
            .build(),
        glib::ParamSpecEnum::builder::<TimestampMode>("timestamp-mode")
            .blurb("How a buffer gets its index")
            .mutable_ready()
            .build(),
        switch_property("exclusive", "Fail if the flow has a writer, and keep other writers out", true),
        switch_property("zero-copy", "Offer upstream the ring's slots to draw in", true),
    ]);
    all
}

/// The properties as they were at start, checked.
pub(super) struct Settings {
    pub(super) domain: Domain,
    pub(super) id: FlowId,
    pub(super) options: WriterOptions,
    pub(super) exclusive: bool,
    pub(super) zero_copy: bool,
    pub(super) index_offset: i64,
    /// From `flow-def`.
    pub(super) given: Option<Definition>,
}

impl Settings {
    pub(super) fn of(sink: &gst::Element) -> Result<Self, gst::ErrorMessage> {
        let given = given_definition(sink)?;
        let id = match (text(sink, "flow-id"), &given) {
            (Some(id), _) => properties::flow_id("flow-id", &id)?,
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
            domain: properties::open_domain(sink)?,
            id,
            options,
            exclusive,
            zero_copy: sink.property("zero-copy"),
            index_offset: sink.property("index-offset"),
            given: given.map(|given| given.with_id(id)),
        })
    }

    /// The definition for a stream of `caps`, in `narrow` range if that is asked for.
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
        let (mut builder, label) = definition::describe(caps, interlace).map_err(bad_format)?;
        if narrow {
            builder = builder.range(Range::Narrow);
        }
        let role = match caps.name().as_str() {
            format::VIDEO => "Video",
            format::AUDIO => "Audio",
            _ => "Data",
        };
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

pub(super) fn given_definition(
    sink: &gst::Element,
) -> Result<Option<Definition>, gst::ErrorMessage> {
    let Some(json) = text(sink, "flow-def") else {
        return Ok(None);
    };
    let definition = Definition::parse(json).map_err(failure)?;
    format::caps_of(&definition)
        .map_err(|reason| bad_settings(format_args!("cannot write flow-def: {reason}")))?;
    Ok(Some(definition))
}

fn group_hint(sink: &gst::Element, role: &str) -> String {
    let name = |object: &gst::Object| object.name().replace(':', "-");
    let ancestors = std::iter::successors(sink.parent(), |object| object.parent());
    let pipeline = ancestors
        .filter(|object| object.is::<gst::Pipeline>())
        .last();
    let pipeline = pipeline.map_or(String::new(), |pipeline| format!(" {}", name(&pipeline)));
    let (process, sink) = (std::process::id(), name(sink.upcast_ref()));
    format!("Media Function {process}{pipeline}:{role} {sink}")
}
