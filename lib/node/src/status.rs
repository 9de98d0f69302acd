//! What a node tells its clients. The JSON of the command and of the control API is these.
//!
//! Labels, names and events come from users and from other hosts, and may hold any character.

use std::net::SocketAddr;

use grainline::{Definition, FlowId};
use grainline_mirror::LinkStatus;
use serde::{Deserialize, Serialize};

use crate::State;

/// Every host, flow and route that one node knows of.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// Differs after each change. See [`Client::wait_for_change`](crate::Client::wait_for_change).
    pub version: u64,
    /// By name.
    pub hosts: Vec<Host>,
    /// By host. Route destinations are among them, and the replicas that nodes fetch are not.
    pub flows: Vec<ListedFlow>,
    /// By host.
    pub routes: Vec<Route>,
}

/// A node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// No other host of this [`Network`] has it.
    pub name: String,
    /// Where the node that answered reaches it; none for that node itself.
    pub address: Option<SocketAddr>,
    /// Whether it is the node that answered.
    pub is_local: bool,
    /// Whether it has stopped answering. Its flows and routes are then as last heard of.
    pub is_gone: bool,
}

/// A flow on one host.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedFlow {
    /// Its id, which several hosts may have.
    pub id: FlowId,
    /// The [name](Host::name) of its host.
    pub host: String,
    /// Its health.
    pub state: State,
    /// Its name for people.
    pub label: String,
    /// Each as `group:role` or `group:role:scope`.
    pub group_hints: Vec<String>,
    /// Whether `grainline pull` has brought it to its host.
    pub is_replica: bool,
    /// Whether its host keeps it from the others.
    pub is_withheld: bool,
    /// The text of its definition.
    pub definition: String,
}

impl ListedFlow {
    /// Its definition.
    pub fn parse(&self) -> grainline::Result<Definition> {
        Definition::parse(&self.definition)
    }
}

/// A destination flow, and what fills it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The flow's id, which never changes.
    pub destination: FlowId,
    /// The flow's label.
    pub label: String,
    /// The flow's group hints.
    pub group_hints: Vec<String>,
    /// The [name](Host::name) of its host.
    pub host: String,
    /// What was last taken.
    #[serde(flatten)]
    pub feed: Feed,
    /// The takes that are still to come, in order.
    pub scheduled: Vec<Scheduled>,
    /// How it is doing.
    #[serde(flatten)]
    pub status: RouteStatus,
}

/// The sources of a route.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Feed {
    /// The main source.
    pub source: Option<RouteSource>,
    /// What covers for it.
    pub backup: Option<RouteSource>,
    /// How long the main source must be sound before it is on air again, if that is not 10 s.
    pub return_after_ms: Option<u64>,
}

impl Feed {
    pub(crate) fn sources(&self) -> impl Iterator<Item = &RouteSource> {
        self.source.iter().chain(&self.backup)
    }

    /// An absent flow can be taken only by its id. If `old` has it, it keeps the name that it had there.
    pub(crate) fn keep_names_of(&mut self, old: &Self) {
        let sources = self.source.iter_mut().chain(&mut self.backup);
        for absent in sources.filter(|source| source.host.is_none()) {
            if let Some(known) = old.sources().find(|known| known.flow == absent.flow) {
                (absent.name, absent.host) = (known.name.clone(), known.host.clone());
            }
        }
    }
}

/// One source of a route.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RouteSource {
    /// The flow.
    pub flow: FlowId,
    /// The `HOST:PORT` through which it is fetched, if that was given.
    pub via: Option<String>,
    /// The label, or `group:role`, by which it was chosen. If the flow ends and another of its host
    /// takes this name, the route follows.
    pub name: Option<String>,
    /// The host that had the flow when it was chosen.
    pub host: Option<String>,
}

/// A take that is still to come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scheduled {
    /// The TAI time, in nanoseconds.
    pub at: u64,
    /// What is taken then.
    #[serde(flatten)]
    pub feed: Feed,
}

/// How a route is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RouteStatus {
    /// Which source fills it.
    pub on_air: OnAir,
    /// Whether the last take has yet to reach the destination.
    pub is_switching: bool,
    /// The first index that came from the last take's sources, or the backup's or main's in turn.
    pub switched_at_index: Option<u64>,
    /// How often the backup has come on air since the node started.
    pub failovers: u64,
    /// What is wrong with the main source.
    pub source_fault: Option<String>,
    /// What is wrong with the backup.
    pub backup_fault: Option<String>,
    /// Why the destination cannot be written.
    pub destination_fault: Option<String>,
}

/// Which source fills a destination.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnAir {
    /// It has no source, or none that has delivered for half a second.
    #[default]
    Nothing,
    /// The main source.
    Main,
    /// The backup.
    Backup,
}

/// What changes too often to be announced. Each host makes one when it is asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostReport {
    /// The [name](Host::name) of the host.
    pub host: String,
    /// Its TAI time, in nanoseconds.
    pub time: u64,
    /// Of each of its flows.
    pub counters: Vec<FlowCounters>,
    /// The links on which it fetches. Their `peer` is `node NAME`, or `node HOST:PORT`.
    pub incoming: Vec<LinkStatus>,
    /// The links on which it serves. The `peer` of those to nodes starts with `node NAME`.
    pub outgoing: Vec<LinkStatus>,
    /// The last 200, oldest first.
    pub events: Vec<HostEvent>,
}

/// A flow's counters.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlowCounters {
    /// The flow.
    pub id: FlowId,
    /// The last grain, or the end of the last samples.
    pub head: Option<u64>,
    /// The age of the head, by its host's clock.
    pub latency_ms: Option<f64>,
    /// Grains or samples that its writers left out.
    pub lost: u64,
}

/// Something that happened on a host.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostEvent {
    /// The TAI time, in nanoseconds.
    pub time: u64,
    /// Whether it is a fault.
    pub is_warning: bool,
    /// In plain words.
    pub text: String,
}
