//! The IS-04 resources that describe a node and its flows.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use grainline::{Definition, FlowId, Media, Rate};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::connection::Settings;
use crate::time::Time;

pub(crate) const NODE_VERSION: &str = "v1.3";
pub(crate) const CONNECTION_VERSION: &str = "v1.2";
pub(crate) const TRANSPORT: &str = "urn:x-nmos:transport:mxl";
const GROUP_HINT: &str = "urn:x-nmos:tag:grouphint/v1.0";

/// In the order in which a registry must learn of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Node,
    Device,
    Source,
    Flow,
    Sender,
    Receiver,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Node,
        Self::Device,
        Self::Source,
        Self::Flow,
        Self::Sender,
        Self::Receiver,
    ];

    pub fn name(self) -> &'static str {
        ["node", "device", "source", "flow", "sender", "receiver"][self as usize]
    }

    pub fn of_collection(plural: &str) -> Option<Self> {
        let name = plural.strip_suffix('s')?;
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// A resource's kind and id.
pub(crate) type Key = (Kind, String);

/// A resource keeps its allocation for as long as it keeps its version.
pub(crate) type Resources = BTreeMap<Key, Arc<Value>>;

pub(crate) fn of_kind(all: &Resources, kind: Kind) -> impl Iterator<Item = (&str, &Value)> {
    let from = all.range((kind, String::new())..);
    (from.take_while(move |(key, _)| key.0 == kind)).map(|(key, value)| (&*key.1, &**value))
}

/// Whether NMOS has registered the flow's media type.
pub(crate) fn is_registered(definition: &Definition) -> bool {
    let registered = [
        "video/v210",
        "video/v210a",
        "audio/float32",
        "video/smpte291",
    ];
    registered.contains(&definition.media().media_type())
}

/// What all ids derive from.
#[derive(Debug)]
pub(crate) struct Identity {
    pub node: Uuid,
    pub host_name: String,
    pub domain_id: String,
    pub domain_label: String,
}

impl Identity {
    /// A flow's own id will not do: two hosts may write the same one.
    pub fn key(&self, kind: Kind, flow: FlowId) -> Key {
        let name = format!("{}/{flow}", kind.name());
        (kind, Uuid::new_v5(&self.node, name.as_bytes()).to_string())
    }

    pub fn device_id(&self) -> String {
        Uuid::new_v5(&self.node, b"device").to_string()
    }

    /// `endpoints` is not empty.
    pub fn node(&self, endpoints: &[SocketAddr]) -> Value {
        let endpoint =
            |at: &SocketAddr| json!({ "host": at.ip(), "port": at.port(), "protocol": "http" });
        json!({
            "label": self.host_name,
            "description": format!("Grainline on {}", self.host_name),
            "tags": {},
            "href": format!("http://{}/", endpoints[0]),
            "api": {
                "versions": [NODE_VERSION],
                "endpoints": Value::from_iter(endpoints.iter().map(endpoint)),
            },
            "caps": {},
            "services": [],
            "clocks": [{ "name": "clk0", "ref_type": "internal" }],
            "interfaces": [],
        })
    }

    pub fn device(&self, endpoints: &[SocketAddr], all: &Resources) -> Value {
        let ids = |kind| Value::from_iter(of_kind(all, kind).map(|(id, _)| id));
        let control = |at| {
            json!({
                "type": format!("urn:x-nmos:control:sr-ctrl/{CONNECTION_VERSION}"),
                "href": format!("http://{at}/x-nmos/connection/{CONNECTION_VERSION}/"),
            })
        };
        json!({
            "label": self.domain_label,
            "description": format!("MXL domain {}", self.domain_id),
            "tags": {},
            "type": "urn:x-nmos:device:generic",
            "node_id": self.node.to_string(),
            "senders": ids(Kind::Sender),
            "receivers": ids(Kind::Receiver),
            "controls": Value::from_iter(endpoints.iter().map(control)),
        })
    }

    pub fn source(&self, definition: &Definition) -> Value {
        let mut source = self.common(definition);
        source["format"] = format(definition);
        source["caps"] = json!({});
        source["parents"] = json!([]);
        source["clock_name"] = "clk0".into();
        if let Media::Audio { channels, .. } = *definition.media() {
            let channel = |number| json!({ "label": format!("Channel {number}") });
            source["channels"] = (1..=channels).map(channel).collect();
        } else {
            source["grain_rate"] = rate(definition);
        }
        source
    }

    pub fn flow(&self, definition: &Definition) -> Value {
        let mut flow = self.common(definition);
        flow["format"] = format(definition);
        flow["source_id"] = self.key(Kind::Source, definition.id()).1.into();
        flow["parents"] = json!([]);
        for (name, value) in attributes(definition) {
            flow[name] = value;
        }
        match *definition.media() {
            Media::Video { width, height, .. } => {
                let has_alpha = definition.media().media_type() == "video/v210a";
                let half = width.div_ceil(2);
                let all = [("Y", width), ("Cb", half), ("Cr", half), ("A", width)];
                let component = |(name, width)| json!({ "name": name, "width": width, "height": height, "bit_depth": 10 });
                let components = all.into_iter().take(3 + usize::from(has_alpha));
                flow["components"] = components.map(component).collect();
            }
            Media::Audio { bit_depth, .. } => flow["bit_depth"] = bit_depth.into(),
            _ => {}
        }
        flow
    }

    pub fn sender(&self, definition: &Definition, hint: &str, active: &Settings) -> Value {
        let mut sender = self.connectable(definition, hint);
        sender["flow_id"] = self.key(Kind::Flow, definition.id()).1.into();
        sender["manifest_href"] = Value::Null;
        sender["subscription"] = json!({ "active": active.master_enable, "receiver_id": null });
        sender
    }

    /// `defined` is when the definition last changed.
    pub fn receiver(
        &self,
        definition: &Definition,
        defined: Time,
        hint: &str,
        active: &Settings,
    ) -> Value {
        let mut needs = attributes(definition);
        match *definition.media() {
            Media::Video { .. } => needs.extend([
                ("color_sampling", "YCbCr-4:2:2".into()),
                ("component_depth", 10.into()),
            ]),
            Media::Audio {
                channels,
                bit_depth,
                ..
            } => needs.extend([
                ("channel_count", channels.into()),
                ("sample_depth", bit_depth.into()),
            ]),
            _ => {}
        }
        let constraint = |(name, value): (&str, Value)| {
            let name = format!("urn:x-nmos:cap:format:{name}");
            (name, json!({ "enum": [value] }))
        };
        let mut receiver = self.connectable(definition, hint);
        receiver["format"] = format(definition);
        receiver["caps"] = json!({
            "media_types": [definition.media().media_type()],
            "constraint_sets": [Value::from_iter(needs.into_iter().map(constraint))],
            "version": defined,
        });
        let sender_id = active.peer_id.as_ref().filter(|_| active.master_enable);
        receiver["subscription"] =
            json!({ "active": active.master_enable, "sender_id": sender_id });
        receiver
    }

    fn common(&self, definition: &Definition) -> Value {
        json!({
            "label": definition.label(),
            "description": definition.description(),
            "tags": {},
            "device_id": self.device_id(),
        })
    }

    fn connectable(&self, definition: &Definition, hint: &str) -> Value {
        let mut resource = self.common(definition);
        resource["tags"] = json!({ GROUP_HINT: [hint] });
        resource["transport"] = TRANSPORT.into();
        resource["interface_bindings"] = json!([]);
        resource
    }
}

/// A `group:role` that nothing else has. A destination is a Sender too, so its Receiver is in a
/// group of its own.
pub(crate) fn group_hint(
    kind: Kind,
    definition: &Definition,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let (id, format) = (definition.id(), definition.media().format().to_string());
    let mut given = (definition.group_hints().iter().take(1)).flat_map(|hint| hint.split(':'));
    let mut part = || given.next().filter(|part| !part.is_empty());
    let group = part().map_or(id.to_string(), str::to_owned);
    let role = part().unwrap_or(&format);
    let suffix = if kind == Kind::Receiver { " in" } else { "" };
    let hint = format!("{group}{suffix}:{role}");
    match is_taken(&hint) {
        true => format!("{hint} {id}"),
        false => hint,
    }
}

/// What a Flow states and a Receiver requires, under the same names.
fn attributes(definition: &Definition) -> Vec<(&'static str, Value)> {
    let media = definition.media();
    let rate_name = match media {
        Media::Audio { .. } => "sample_rate",
        _ => "grain_rate",
    };
    let mut attributes = vec![
        ("media_type", media.media_type().into()),
        (rate_name, rate(definition)),
    ];
    if let Some(colors) = definition.colorimetry()
        && let Media::Video {
            width,
            height,
            interlace,
            ..
        } = *media
    {
        let transfer = colors.transfer().to_string();
        let colorspace = match (colors.matrix().colorspace(), &*transfer) {
            ("BT2020", "PQ" | "HLG") => "BT2100",
            (name, _) => name,
        };
        attributes.extend([
            ("frame_width", width.into()),
            ("frame_height", height.into()),
            ("interlace_mode", interlace.to_string().into()),
            ("colorspace", colorspace.into()),
            ("transfer_characteristic", transfer.into()),
        ]);
    }
    attributes
}

fn format(definition: &Definition) -> Value {
    format!("urn:x-nmos:format:{}", definition.media().format()).into()
}

/// NMOS counts frames, where an interlaced ring counts fields.
fn rate(definition: &Definition) -> Value {
    let rate: Rate = match *definition.media() {
        Media::Video { frame_rate, .. } => frame_rate,
        _ => definition.rate(),
    };
    json!({ "numerator": rate.numerator(), "denominator": rate.denominator() })
}
