//! What each host has said that it has, this one included.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::FlowId;
use grainline_mirror::{Catalog, SourceFlow};
use grainline_session::HostPort;
use parking_lot::{Condvar, Mutex};

use crate::{Host, ListedFlow, Network, Route, State};

/// How long a host that has gone stays listed.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// One address of another node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// What its certificate must name, if that is checked.
    pub name: HostPort,
    pub address: SocketAddr,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let name = address.into();
        Self { name, address }
    }
}

/// One host's flows and routes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Listing {
    pub name: String,
    /// None for this host.
    pub endpoint: Option<Endpoint>,
    pub gone_at: Option<Instant>,
    pub catalog: Catalog,
    pub routes: Arc<Vec<Route>>,
    pub withheld: Arc<BTreeSet<FlowId>>,
}

impl Listing {
    fn state_of(&self, flow: &SourceFlow) -> State {
        (self.gone_at).map_or(flow.summary.state, |_| State::Gone)
    }
}

/// The best place to get a flow from.
pub(crate) struct Location {
    pub host_id: String,
    pub host: String,
    /// None for this host.
    pub endpoint: Option<Endpoint>,
    pub flow: Arc<SourceFlow>,
    pub state: State,
    pub is_withheld: bool,
}

#[derive(Debug, Default)]
pub(crate) struct HostTable {
    inner: Mutex<Inner>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Inner {
    /// By the identity of their domains.
    hosts: BTreeMap<String, Listing>,
    version: u64,
    network: Option<Arc<Network>>,
}

impl HostTable {
    /// Changes one host's listing, or adds it.
    pub fn edit<T>(&self, id: &str, edit: impl FnOnce(&mut Listing) -> T) -> T {
        let mut inner = self.inner.lock();
        let outcome = edit(inner.hosts.entry(id.into()).or_default());
        self.note_change(&mut inner);
        outcome
    }

    fn note_change(&self, inner: &mut Inner) {
        // From the clock, so that a restart repeats none. Microseconds fit a number of JavaScript's.
        inner.version = (inner.version + 1).max(grainline::time::now() / 1000);
        inner.network = None;
        self.changed.notify_all();
    }

    /// Forgets hosts that went long ago, or that are back with a new domain, as after a reboot.
    pub fn forget_gone(&self) {
        let mut inner = self.inner.lock();
        let is_back = |gone: &Listing| {
            (inner.hosts.values()).any(|host| host.gone_at.is_none() && host.name == gone.name)
        };
        let old = inner.hosts.iter().find(|(_, host)| {
            (host.gone_at).is_some_and(|at| at.elapsed() > REMEMBERED_FOR || is_back(host))
        });
        if let Some(id) = old.map(|(id, _)| id.clone()) {
            inner.hosts.remove(&id);
            self.note_change(&mut inner);
        }
    }

    pub fn knows(&self, id: &str) -> bool {
        self.inner.lock().hosts.contains_key(id)
    }

    pub fn version(&self) -> u64 {
        self.inner.lock().version
    }

    pub fn wait_for_change(&self, version: u64, timeout: Duration) {
        let mut inner = self.inner.lock();
        (self.changed).wait_while_for(&mut inner, |inner| inner.version == version, timeout);
    }

    pub fn locate(&self, id: FlowId) -> Option<Location> {
        let inner = self.inner.lock();
        let is_withheld = |host: &Listing| host.endpoint.is_some() && host.withheld.contains(&id);
        let places = (inner.hosts.iter())
            .filter_map(|(host_id, host)| Some((host_id, host, host.catalog.get(&id)?)));
        let (host_id, host, flow) = places.min_by_key(|(_, host, flow)| {
            let (state, is_remote) = (host.state_of(flow), host.endpoint.is_some());
            let lacks_writer = state.max(State::Stalled);
            (is_withheld(host), lacks_writer, is_remote, flow.via.len())
        })?;
        Some(Location {
            host_id: host_id.clone(),
            host: inner.name_of(host_id),
            endpoint: host.endpoint.clone(),
            flow: flow.clone(),
            state: host.state_of(flow),
            is_withheld: is_withheld(host),
        })
    }

    /// The name and endpoint of each other host that answers.
    pub fn others(&self) -> Vec<(String, Endpoint)> {
        let inner = self.inner.lock();
        let present = (inner.hosts.iter()).filter(|(_, host)| host.gone_at.is_none());
        let others =
            present.filter_map(|(id, host)| Some((inner.name_of(id), host.endpoint.clone()?)));
        others.collect()
    }

    pub fn name_of(&self, id: &str) -> String {
        self.inner.lock().name_of(id)
    }

    pub fn network(&self) -> Arc<Network> {
        let mut inner = self.inner.lock();
        let network = (inner.network.take()).unwrap_or_else(|| Arc::new(inner.describe()));
        inner.network.insert(network).clone()
    }
}

impl Inner {
    /// Hosts that share a name get part of their ids after it.
    fn name_of(&self, id: &str) -> String {
        let name = self.hosts.get(id).map_or("", |host| &host.name);
        match self.hosts.values().filter(|host| host.name == name).count() {
            ..=1 => name.into(),
            _ => format!("{name}-{}", grainline::text::clip(id, 6)),
        }
    }

    fn describe(&self) -> Network {
        let named = self.hosts.iter().map(|(id, host)| (self.name_of(id), host));
        let mut network = Network {
            version: self.version,
            ..Network::default()
        };
        for (name, host) in named.collect::<BTreeMap<_, _>>() {
            let mut flows: Vec<_> = host.catalog.values().collect();
            flows.sort_by_key(|flow| (&flow.summary.label, &flow.summary.group_hints));
            network
                .flows
                .extend(flows.into_iter().map(|flow| ListedFlow {
                    id: flow.summary.id,
                    host: name.clone(),
                    state: host.state_of(flow),
                    label: flow.summary.label.clone(),
                    group_hints: flow.summary.group_hints.clone(),
                    is_replica: flow.via.len() > 1,
                    is_withheld: host.withheld.contains(&flow.summary.id),
                    definition: flow.definition.clone(),
                }));
            network.routes.extend(host.routes.iter().map(|route| Route {
                host: name.clone(),
                ..route.clone()
            }));
            network.hosts.push(Host {
                name,
                address: host.endpoint.as_ref().map(|endpoint| endpoint.address),
                is_local: host.endpoint.is_none(),
                is_gone: host.gone_at.is_some(),
            });
        }
        network
    }
}
