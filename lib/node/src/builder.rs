//! A node's settings, and putting its parts together.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use grainline::{Domain, FlowId, Interrupt};
use grainline_mirror::{ApiOptions, DEFAULT_PORT, Server};
use grainline_session::HostPort;
use parking_lot::Mutex;
use serde_json::Value;

use crate::context::Context;
use crate::domain_sockets::DomainSockets;
use crate::fetch::Replicas;
use crate::http::Api;
use crate::peers::Discovery;
use crate::route::Routes;
use crate::state::NodeState;
use crate::{Error, Node, ReplicaOptions, Result, default_routes_file};

const MAX_GRACE: Duration = Duration::from_secs(365 * 86_400);

/// The settings of a [`Node`].
#[must_use]
pub struct NodeBuilder {
    context: Context,
    api: ApiOptions,
    peers: Vec<HostPort>,
    mdns: bool,
    routes_file: Option<PathBuf>,
}

impl std::fmt::Debug for NodeBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "NodeBuilder({:?})", self.context.name)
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
            context: Context::new(domain),
        }
    }
}

impl NodeBuilder {
    /// What listings call it. The default is the host's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.context.name = name.into();
        self
    }

    /// Where it listens, and the token that it shares with the others. The default is loopback.
    pub fn api(self, api: ApiOptions) -> Self {
        Self { api, ..self }
    }

    /// Adds a node to watch, or a name that gives the addresses of many.
    pub fn peer(mut self, peer: HostPort) -> Self {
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

    /// Which flows of other hosts it fetches, and how.
    pub fn replicas(mut self, options: ReplicaOptions) -> Self {
        self.context.options = options;
        self
    }

    /// Answers each [`Client::call`](crate::Client::call) for `name`, from any host, on a thread of
    /// the caller's own. Callers need no right to change anything, so it must change nothing.
    /// It is told which flows are withheld from the caller, and must give no media of those.
    pub fn service(
        mut self,
        name: impl Into<String>,
        answer: impl Fn(&Domain, &[FlowId], Value) -> Result<Value, String> + Send + Sync + 'static,
    ) -> Self {
        self.context.services.push((name.into(), Box::new(answer)));
        self
    }

    /// Starts it, with the routes that were saved. It fails if the domain has a node already.
    pub fn start(mut self) -> Result<Node> {
        if !(1..=64).contains(&self.context.name.chars().count()) {
            let why = "a node's name has 1 to 64 characters";
            return Err(Error::Invalid(why.into()));
        }
        let pull = &mut self.context.options.pull;
        (pull.token, pull.grace) = (self.api.main_token().cloned(), pull.grace.min(MAX_GRACE));
        pull.check()?;
        let context = Arc::new(self.context);
        if let Some(fault) = context.allowed().fault() {
            return Err(Error::Invalid(fault.into()));
        }
        let sockets = DomainSockets::claim(&context.domain)?;
        (context.hosts).edit(&context.id, |own| own.name.clone_from(&context.name));
        let replicas = Arc::new(Mutex::new(Replicas::new(context.clone())?));
        let routes = Routes::open(self.routes_file, context.clone(), replicas.clone())?;

        let (api, trusts_sessions) = (Arc::<Api>::default(), self.api.trusts_sessions());
        let server = Server::builder(context.domain.clone())
            .api(self.api.extension(api.clone()))
            .media(context.options.pull.media.clone())
            .withhold(routes.withheld.clone())
            .start()?;
        let announced =
            Some(server.address()).filter(|at| self.mdns && !at.ip().to_canonical().is_loopback());
        let discovery = Discovery::start(&context.id, self.peers, announced)?;
        let state = Arc::new(NodeState {
            context,
            server,
            stop: Interrupt::new(),
            routes: Mutex::new(routes),
            replicas,
            published: Mutex::default(),
            clients: Mutex::default(),
        });
        state.publish(&state.routes.lock());
        api.0.get_or_init(|| Arc::downgrade(&state));
        Node::run(state, sockets, discovery, trusts_sessions)
    }
}
