//! A node's settings, and how it reaches other nodes.

use std::net::SocketAddr;
use std::time::Duration;

use grainline::{Domain, Payload};
use grainline_mirror::{MediaOptions, PullerBuilder, Selection, TlsTrust, Token};
use grainline_session::{Address, Dialer};
use serde_json::Value;

pub(crate) type Service = dyn Fn(&Domain, Value) -> Result<Value, String> + Send + Sync;

pub(crate) struct Settings {
    pub name: String,
    pub domain: Domain,
    pub token: Option<Token>,
    pub trust: Option<TlsTrust>,
    pub media: MediaOptions,
    pub puller: Box<dyn Fn(PullerBuilder) -> PullerBuilder + Send + Sync>,
    pub payload: Payload,
    pub grace: Duration,
    pub remove_on_stop: bool,
    pub max_replicas: usize,
    pub max_space: Option<u64>,
    /// What may be fetched.
    pub allowed: Selection,
    /// The names of the flows that are fetched whether or not anybody reads them.
    pub pulled: Vec<String>,
    pub pulls_all: bool,
    pub services: Vec<(String, Box<Service>)>,
}

impl Settings {
    pub fn dialer(&self, endpoint: &Endpoint) -> Dialer {
        Dialer::new(endpoint.name.clone())
            .pinned(endpoint.address)
            .token(self.token.clone())
            .trust(self.trust.clone())
    }
}

/// One address of another node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// What its certificate must name, if that is checked.
    pub name: Address,
    pub address: SocketAddr,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let name = address.into();
        Self { name, address }
    }
}
