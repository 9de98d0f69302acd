//! A node's settings, and putting its parts together.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use grainline::{Domain, Interrupt, Payload};
use grainline_mirror::{
    ApiOptions, DEFAULT_PORT, MediaOptions, PullerBuilder, Selection, Server, TlsTrust, identity,
};
use grainline_session::Address;
use parking_lot::Mutex;
use serde_json::Value;

use crate::commands::Parts;
use crate::directory::Directory;
use crate::events::Events;
use crate::fetch::Replicas;
use crate::http::Api;
use crate::local::Folder;
use crate::peers::Discovery;
use crate::route::Routes;
use crate::settings::Settings;
use crate::{Error, Node, Result, default_routes_file};

const MAX_GRACE: Duration = Duration::from_secs(365 * 86_400);

/// The settings of a [`Node`].
#[must_use]
pub struct NodeBuilder {
    settings: Settings,
    api: ApiOptions,
    peers: Vec<Address>,
    mdns: bool,
    routes_file: Option<PathBuf>,
}

impl std::fmt::Debug for NodeBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "NodeBuilder({:?})", self.settings.name)
    }
}

impl Node {
    /// Settings for the node of `domain`.
    pub fn builder(domain: Domain) -> NodeBuilder {
        NodeBuilder {
            api: ApiOptions::new(format!("127.0.0.1:{DEFAULT_PORT}")),
            peers: Vec::new(),
            mdns: true,
            routes_file: default_routes_file(&domain),
            settings: Settings {
                name: rustix::system::uname().nodename().to_string_lossy().into(),
                domain,
                token: None,
                trust: None,
                media: MediaOptions::default(),
                puller: Box::new(|puller| puller),
                payload: Payload::host(),
                grace: Duration::from_secs(30),
                remove_on_stop: false,
                max_replicas: 256,
                max_space: None,
                allowed: Selection::all(),
                pulled: Vec::new(),
                pulls_all: false,
                services: Vec::new(),
            },
        }
    }
}

impl NodeBuilder {
    /// What listings call it. The default is the host's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Where it listens, and the token that it shares with the others. The default is loopback.
    pub fn api(self, api: ApiOptions) -> Self {
        Self { api, ..self }
    }

    /// Adds a node to watch, or a name that gives the addresses of many.
    pub fn peer(mut self, peer: Address) -> Self {
        self.peers.push(peer);
        self
    }

    /// Whether it finds others, and announces itself, by mDNS. By default it does, except on loopback.
    pub fn mdns(self, mdns: bool) -> Self {
        Self { mdns, ..self }
    }

    /// Where routes are saved, in place of [`default_routes_file`].
    pub fn routes_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.routes_file = Some(path.into());
        self
    }

    /// Also requires other nodes to have a certificate from one of these authorities.
    pub fn tls(mut self, trust: TlsTrust) -> Self {
        self.settings.trust = Some(trust);
        self
    }

    /// How media travels, in both directions.
    pub fn media(mut self, media: MediaOptions) -> Self {
        self.settings.media = media;
        self
    }

    /// Further settings of the links on which it fetches, such as their lanes and timeout.
    pub fn pullers(
        mut self,
        set: impl Fn(PullerBuilder) -> PullerBuilder + Send + Sync + 'static,
    ) -> Self {
        self.settings.puller = Box::new(set);
        self
    }

    /// Where the grains of replicas and destinations live.
    pub fn payload(mut self, payload: Payload) -> Self {
        self.settings.payload = payload;
        self
    }

    /// How long a replica outlives its last reader, or its source. The default is 30 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace.min(MAX_GRACE);
        self
    }

    /// Removes replicas and destinations on stopping, instead of leaving them for the next run.
    pub fn remove_on_stop(mut self, remove: bool) -> Self {
        self.settings.remove_on_stop = remove;
        self
    }

    /// The most replicas that readers get. The default is 256.
    pub fn max_replicas(mut self, count: usize) -> Self {
        self.settings.max_replicas = count;
        self
    }

    /// The most bytes that those take. They never take more than they leave free.
    pub fn max_space(mut self, bytes: u64) -> Self {
        self.settings.max_space = Some(bytes);
        self
    }

    /// Fetches only flows in this group or `group:role`, and in those of further calls.
    pub fn fetch_group(mut self, group: impl Into<String>) -> Self {
        let allowed = Some(self.settings.allowed).filter(|so_far| *so_far != Selection::all());
        self.settings.allowed = allowed.unwrap_or_default().group(group);
        self
    }

    /// Keeps replicas of the flows with this [name](crate::names), read or not.
    pub fn pull(mut self, name: impl Into<String>) -> Self {
        self.settings.pulled.push(name.into());
        self
    }

    /// Keeps replicas of all flows, read or not.
    pub fn pull_all(mut self, all: bool) -> Self {
        self.settings.pulls_all = all;
        self
    }

    /// Answers each [`Client::call`](crate::Client::call) for `name`, from any host, on a thread of
    /// the caller's own. Callers need no right to change anything, so it must change nothing.
    pub fn service(
        mut self,
        name: impl Into<String>,
        answer: impl Fn(&Domain, Value) -> Result<Value, String> + Send + Sync + 'static,
    ) -> Self {
        self.settings.services.push((name.into(), Box::new(answer)));
        self
    }

    /// Starts it, with the routes that were saved. It fails if the domain has a node already.
    pub fn start(mut self) -> Result<Node> {
        if self.settings.name.is_empty() || self.settings.name.chars().count() > 64 {
            return Err(Error::Invalid(
                "a node's name has 1 to 64 characters".into(),
            ));
        }
        self.settings.token = self.api.main_token().cloned();
        let settings = Arc::new(self.settings);
        let (folder, id) = (Folder::claim(&settings.domain)?, identity(&settings.domain));
        let (directory, events) = (Arc::<Directory>::default(), Arc::new(Events::new()));
        directory.edit(&id, |listing| listing.name.clone_from(&settings.name));
        let replicas = Replicas::new(settings.clone(), directory.clone(), events.clone())?;
        let replicas = Arc::new(Mutex::new(replicas));
        let routes = Routes::open(
            self.routes_file,
            settings.clone(),
            directory.clone(),
            events.clone(),
            replicas.clone(),
        )?;

        let (api, trusts_sessions) = (Arc::<Api>::default(), self.api.trusts_sessions());
        let server = Server::builder(settings.domain.clone())
            .api(self.api.extension(api.clone()))
            .media(settings.media.clone())
            .withhold(routes.withheld.clone())
            .start()?;
        let address = server.address();
        let announced =
            Some(address).filter(|at| self.mdns && !at.ip().to_canonical().is_loopback());
        let discovery = Discovery::start(&id, self.peers, announced)?;
        let parts = Arc::new(Parts {
            id,
            settings,
            server,
            stop: Interrupt::new(),
            routes: Mutex::new(routes),
            replicas,
            published: Mutex::default(),
            directory,
            events,
            clients: Mutex::default(),
        });
        parts.publish(&parts.routes.lock());
        api.0.get_or_init(|| Arc::downgrade(&parts));
        Node::run(parts, folder, discovery, trusts_sessions)
    }
}
