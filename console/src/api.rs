//! What the page can ask, and the state that answers it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use grainline::{Domain, FlowId};
use grainline_node::Client;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, from_slice, json};

use crate::facility::{Facility, FlowKey};
use crate::preview::{self, Previews};
use crate::routing::Routing;

/// How long a node has for anything but a take. By then, what it says would be old.
const TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Api {
    pub client: Client,
    pub domain: Option<Domain>,
    pub facility: Mutex<Facility>,
    routing: Routing,
    /// Of the domain, while it has no node.
    previews: Previews,
}

#[derive(Deserialize)]
struct PreviewCall {
    host: String,
    flows: Vec<preview::Request>,
}

#[derive(Deserialize)]
struct TakeCall {
    destination: FlowId,
    source: FlowId,
    backup: Option<FlowId>,
}

impl Api {
    pub fn new(client: Client, domain: Option<Domain>) -> Self {
        Self {
            routing: Routing::new(client.clone()),
            client: client.timeout(TIMEOUT),
            facility: Mutex::default(),
            domain,
            previews: Previews::default(),
        }
    }

    /// The JSON that answers `POST /api/NAME`. It may take seconds.
    pub fn answer(&self, name: &str, body: &[u8]) -> Result<String> {
        let answer = match name {
            "facility" => self.describe_unless(from_slice(body)?),
            "flow" => self.facility.lock().details(&from_slice(body)?)?,
            "difference" => {
                let [source, destination]: [FlowKey; 2] = from_slice(body)?;
                json!(self.facility.lock().difference(&source, &destination))
            }
            "previews" => self.previews(from_slice(body)?)?,
            "take" => {
                let take: TakeCall = from_slice(body)?;
                json!((self.routing).take(take.destination, take.source, take.backup)?)
            }
            "undo" => json!(self.routing.undo(from_slice(body)?)?),
            _ => bail!("the console has no call {name:?}"),
        };
        Ok(answer.to_string())
    }

    /// Null if the page has this version already.
    fn describe_unless(&self, version: u64) -> Value {
        let facility = self.facility.lock();
        if facility.version == version {
            return Value::Null;
        }
        let mut description = facility.describe();
        description["last_take"] = json!(self.routing.last());
        description["changes_every_node"] = self.domain.is_none().into();
        description
    }

    fn previews(&self, PreviewCall { host, flows }: PreviewCall) -> Result<Value> {
        let has_node = self.facility.lock().has_node;
        if has_node {
            return Ok(self.client.call(&host, preview::SERVICE, json!(flows))?);
        }
        let domain = self.domain.as_ref().context("the node has not answered")?;
        Ok(json!(self.previews.answer(domain, &[], &flows)?))
    }
}
