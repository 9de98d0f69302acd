//! One Sender's or Receiver's IS-05 state, and what a request may do to it.

use grainline::FlowId;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use uuid::{Uuid, Variant};

use crate::error::Refusal;
use crate::resources::Kind;
use crate::time::Time;

const AUTO: &str = "auto";

/// What `staged` and `active` both hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub master_enable: bool,
    /// A Receiver's `sender_id`, or a Sender's `receiver_id`.
    pub peer_id: Option<String>,
    pub mxl_domain_id: Option<String>,
    pub mxl_flow_id: Option<String>,
}

impl Settings {
    /// The flow that is read or offered.
    pub fn flow(&self) -> Option<FlowId> {
        let id = self.mxl_flow_id.as_ref().filter(|_| self.master_enable);
        id?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    #[serde(rename = "activate_immediate")]
    Immediate,
    #[serde(rename = "activate_scheduled_relative")]
    Relative,
    #[serde(rename = "activate_scheduled_absolute")]
    Absolute,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Activation {
    pub mode: Option<Mode>,
    pub requested_time: Option<Time>,
    pub activation_time: Option<Time>,
}

/// The `staged` or the `active` document.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stage {
    pub settings: Settings,
    pub activation: Activation,
}

impl Stage {
    pub fn json(&self, kind: Kind) -> Value {
        let settings = &self.settings;
        let mut document = json!({
            "master_enable": settings.master_enable,
            "activation": self.activation,
            "transport_params": [{
                "mxl_domain_id": settings.mxl_domain_id,
                "mxl_flow_id": settings.mxl_flow_id,
            }],
        });
        if kind == Kind::Sender {
            document["receiver_id"] = json!(settings.peer_id);
        } else {
            document["sender_id"] = json!(settings.peer_id);
            document["transport_file"] = json!({ "data": null, "type": null });
        }
        document
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Connection {
    pub kind: Kind,
    /// The flow that a Sender offers, or that a Receiver fills.
    pub flow: FlowId,
    pub domain_id: String,
    pub staged: Stage,
    pub active: Stage,
}

impl Connection {
    /// When the activation that locks `staged` is due.
    pub fn pending(&self) -> Option<Time> {
        self.staged.activation.activation_time
    }

    /// A Receiver takes any domain, since the node fetches a flow from wherever it is.
    pub fn constraints(&self) -> Value {
        match self.kind {
            Kind::Sender => json!([{
                "mxl_domain_id": { "enum": [self.domain_id] },
                "mxl_flow_id": { "enum": [self.flow] },
            }]),
            _ => json!([{ "mxl_domain_id": {}, "mxl_flow_id": {} }]),
        }
    }

    /// The settings as `active` shows them.
    pub fn resolve(&self, mut settings: Settings) -> Settings {
        if self.kind == Kind::Sender {
            settings.mxl_flow_id = Some(self.flow.to_string());
        }
        if self.kind == Kind::Sender || settings.mxl_domain_id.as_deref() == Some(AUTO) {
            settings.mxl_domain_id = Some(self.domain_id.clone());
        }
        settings
    }

    /// What `staged` would be after a PATCH that came at `now`.
    pub fn patched(&self, body: &Value, now: Time) -> Result<Stage, Refusal> {
        // Serde would also take an array for a structure.
        let parts = ["", "/activation", "/transport_params/0", "/transport_file"];
        if (parts.iter().filter_map(|part| body.pointer(part))).any(|part| !part.is_object()) {
            return Err(Refusal::invalid("the request and its parts are objects"));
        }
        let patch = Patch::deserialize(body).map_err(Refusal::invalid)?;
        let cancels = (patch.activation.as_ref()).is_some_and(|asked| asked.mode.is_none());
        if self.pending().is_some() && !cancels {
            let why = "an activation is scheduled; set its mode to null to cancel it";
            return Err(Refusal::new(423, why));
        }
        let activation = patch.activation.as_ref().map(|asked| asked.at(now));
        Ok(Stage {
            activation: activation.transpose()?.unwrap_or_default(),
            settings: self.merged(patch).map_err(Refusal::invalid)?,
        })
    }

    fn merged(&self, patch: Patch) -> Result<Settings, String> {
        let is_sender = self.kind == Kind::Sender;
        let mut settings = self.staged.settings.clone();
        let peer_id = match (is_sender, patch.sender_id, patch.receiver_id) {
            (true, None, id) if patch.transport_file.is_none() => id,
            (false, id, None) => id,
            (true, ..) => return Err("a Sender has no sender_id or transport_file".into()),
            (false, ..) => return Err("a Receiver has no receiver_id".into()),
        };
        if (patch.transport_file).is_some_and(|file| file.data.or(file.r#type).is_some()) {
            return Err("MXL has no transport file; give mxl_flow_id".into());
        }
        if let Some(id) = peer_id {
            if !id.as_deref().is_none_or(|id| is_id(id, 5)) {
                return Err("the peer's id is a lower-case UUID or null".into());
            }
            settings.peer_id = id;
        }
        settings.master_enable = patch.master_enable.unwrap_or(settings.master_enable);
        let leg = match patch.transport_params.as_deref() {
            None => return Ok(settings),
            Some([leg]) => leg,
            Some(_) => return Err("transport_params has exactly one leg".into()),
        };
        let check = |name, value: &Option<String>, own: &str, takes_auto| match value.as_deref() {
            None => Ok(None),
            Some(AUTO) if takes_auto => Ok(value.clone()),
            Some(id) if is_sender && id != own => Err(format!("this Sender's {name} is {own}")),
            Some(id) if is_sender || is_id(id, 15) => Ok(value.clone()),
            Some(_) => Err(format!("{name} is a lower-case UUID or null")),
        };
        if let Some(id) = &leg.mxl_domain_id {
            settings.mxl_domain_id = check("mxl_domain_id", id, &self.domain_id, true)?;
        }
        if let Some(id) = &leg.mxl_flow_id {
            settings.mxl_flow_id = check("mxl_flow_id", id, &self.flow.to_string(), is_sender)?;
        }
        Ok(settings)
    }
}

/// Whether NMOS's schemas take `text` for a UUID. IS-04 stops at version 5, and MXL at 15.
pub(crate) fn is_id(text: &str, highest_version: usize) -> bool {
    text.parse::<Uuid>().is_ok_and(|id| {
        id.to_string() == text
            && id.get_variant() == Variant::RFC4122
            && (1..=highest_version).contains(&id.get_version_num())
    })
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Patch {
    #[serde(deserialize_with = "present")]
    master_enable: Option<bool>,
    #[serde(deserialize_with = "present")]
    sender_id: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    receiver_id: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    transport_params: Option<Vec<Leg>>,
    transport_file: Option<TransportFile>,
    activation: Option<AskedActivation>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Leg {
    #[serde(deserialize_with = "present")]
    mxl_domain_id: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    mxl_flow_id: Option<Option<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TransportFile {
    data: Option<String>,
    r#type: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AskedActivation {
    /// This makes the key required, so that only an explicit null cancels.
    #[serde(deserialize_with = "Option::deserialize")]
    mode: Option<Mode>,
    requested_time: Option<Time>,
    /// Controllers send back the document that they read.
    #[serde(rename = "activation_time")]
    _activation_time: Option<Time>,
}

impl AskedActivation {
    fn at(&self, now: Time) -> Result<Activation, Refusal> {
        let (requested_time, due) = match (self.mode, self.requested_time) {
            (None, _) => return Ok(Activation::default()),
            (Some(Mode::Immediate), _) => (None, now),
            (Some(Mode::Relative), Some(span)) => (Some(span), Time(now.0 + span.0)),
            (Some(Mode::Absolute), Some(time)) => (Some(time), time.max(now)),
            (_, None) => return Err(Refusal::invalid("this mode needs a requested_time")),
        };
        Ok(Activation {
            mode: self.mode,
            requested_time,
            activation_time: Some(due),
        })
    }
}

/// Tells a key that is null from one that is absent.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
