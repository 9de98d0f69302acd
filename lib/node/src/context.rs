//! What every part of a node reads: its settings, what it knows of the hosts, and its events.

use std::thread::JoinHandle;

use grainline::{Domain, FlowId};
use grainline_mirror::{PullOptions, Selection};
use grainline_session::Dialer;
use serde_json::Value;

use crate::events::Events;
use crate::host_table::{Endpoint, HostTable};
use crate::{Error, Result};

/// Which flows of other hosts a node fetches, and how.
#[derive(Debug, Clone)]
pub struct ReplicaOptions {
    /// Its `grace` also counts from a replica's last reader, `media` holds in both directions, and
    /// `payload` and `remove_on_stop` hold for destinations too. The token is that of the node's API.
    pub pull: PullOptions,
    /// The most replicas that readers get. The default is 256.
    pub max_replicas: usize,
    /// The most bytes that those take. They never take more than they leave free.
    pub max_space: Option<u64>,
    /// Fetches only flows in these groups or `group:role`s, if there are any.
    pub fetch_groups: Vec<String>,
    /// Keeps replicas of the flows with these [names](crate::names), read or not.
    pub pulled: Vec<String>,
    /// Keeps replicas of all flows, read or not.
    pub pulls_all: bool,
}

impl Default for ReplicaOptions {
    fn default() -> Self {
        Self {
            pull: PullOptions::default(),
            max_replicas: 256,
            max_space: None,
            fetch_groups: Vec::new(),
            pulled: Vec::new(),
            pulls_all: false,
        }
    }
}

pub(crate) type Service = dyn Fn(&Domain, &[FlowId], Value) -> Result<Value, String> + Send + Sync;

pub(crate) struct Context {
    /// The identity of its domain.
    pub id: String,
    pub name: String,
    pub domain: Domain,
    pub options: ReplicaOptions,
    pub services: Vec<(String, Box<Service>)>,
    pub hosts: HostTable,
    pub events: Events,
}

impl Context {
    pub fn new(domain: Domain) -> Self {
        Self {
            id: grainline_mirror::identity(&domain),
            name: rustix::system::uname().nodename().to_string_lossy().into(),
            domain,
            options: ReplicaOptions::default(),
            services: Vec::new(),
            hosts: HostTable::default(),
            events: Events::new(),
        }
    }

    pub fn dialer(&self, endpoint: &Endpoint) -> Dialer {
        Dialer::new(endpoint.name.clone())
            .pinned(endpoint.address)
            .token(self.options.pull.token.clone())
            .trust(self.options.pull.trust.clone())
    }

    /// What may be fetched.
    pub fn allowed(&self) -> Selection {
        match &self.options.fetch_groups[..] {
            [] => Selection::all(),
            groups => groups.iter().fold(Selection::none(), Selection::group),
        }
    }
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    grainline::os::spawn_without_signals(name, work)
        .map_err(|cause| Error::Unavailable(format!("cannot start a thread: {cause}")))
}
