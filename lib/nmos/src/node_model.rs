//! Keeps the resources and connections in step with the node, and hands it each activation.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use grainline::{Definition, FlowId};
use grainline_node::{Client, Take};
use grainline_session::ThrottledLog;
use serde_json::Value;
use tokio::sync::watch;

use crate::connection::{Activation, Connection, Mode, Settings, Stage};
use crate::error::Refusal;
use crate::own_flows::OwnFlows;
use crate::resources::{Identity, Key, Kind, Resources, group_hint};
use crate::saved_ids::SavedIds;
use crate::time::Time;

/// A Sender or a Receiver.
struct SenderOrReceiver {
    connection: Connection,
    definition: Definition,
    defined: Time,
    group_hint: String,
    /// The time of the take that the node holds for the pending activation, if it holds one.
    take_at: Option<u64>,
}

pub(crate) struct NodeModel {
    node: Client,
    identity: Identity,
    store: SavedIds,
    endpoints: Vec<SocketAddr>,
    listing: OwnFlows,
    listed_version: Option<u64>,
    ports: BTreeMap<Key, SenderOrReceiver>,
    /// Each activation gives a new version, also one that changes nothing.
    activated: BTreeSet<Key>,
    is_published: bool,
    last_version: Time,
    resources: Arc<Resources>,
    published: watch::Sender<Arc<Resources>>,
    log: ThrottledLog,
}

impl NodeModel {
    pub fn new(
        node: Client,
        identity: Identity,
        store: SavedIds,
        endpoints: Vec<SocketAddr>,
    ) -> Self {
        let mut model = Self {
            node,
            identity,
            store,
            endpoints,
            listing: OwnFlows::default(),
            listed_version: None,
            ports: BTreeMap::new(),
            activated: BTreeSet::new(),
            is_published: false,
            last_version: Time::default(),
            resources: Arc::default(),
            published: watch::Sender::default(),
            log: ThrottledLog::with_burst(10),
        };
        model.publish();
        model
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Resources>> {
        self.published.subscribe()
    }

    pub fn connection(&self, key: &Key) -> Result<&Connection, Refusal> {
        let port = self.ports.get(key).ok_or_else(Refusal::not_found)?;
        Ok(&port.connection)
    }

    pub fn set_endpoints(&mut self, endpoints: Vec<SocketAddr>) {
        self.is_published &= self.endpoints == endpoints;
        self.endpoints = endpoints;
    }

    /// Takes in what has changed at the node, and does the activations that are due.
    pub fn refresh(&mut self) -> Result<(), Refusal> {
        let now = Time::now();
        let is_due =
            |port: &SenderOrReceiver| port.connection.pending().is_some_and(|due| due <= now);
        let due = self.ports.iter().filter(|(_, port)| is_due(port));
        for key in Vec::from_iter(due.map(|(key, _)| key.clone())) {
            let port = self.port(&key);
            let staged = port.connection.staged.clone();
            port.connection.staged.activation = Activation::default();
            let is_taken = port.take_at.take().is_some();
            if !is_taken && let Err(Refusal(_, why)) = self.apply(&key, &staged.settings) {
                let why = grainline::text::Printable(why);
                (self.log).warn(format!("a scheduled NMOS activation failed: {why}"));
            } else {
                self.set_active(&key, staged);
            }
        }
        self.list()?;
        self.follow_node();
        if !self.is_published {
            self.publish();
        }
        Ok(())
    }

    /// Answers each PATCH. Relative times count from one instant.
    pub fn patch(&mut self, requests: &[(Key, Value)]) -> Vec<Result<(u16, Value), Refusal>> {
        let now = Time::now();
        let answers = requests
            .iter()
            .map(|(key, body)| self.stage(key, body, now));
        let answers = answers.collect();
        // The next request reports a node that has stopped.
        let _ = self.refresh();
        answers
    }

    fn stage(&mut self, key: &Key, body: &Value, now: Time) -> Result<(u16, Value), Refusal> {
        let connection = self.connection(key)?;
        let (flow, mut staged) = (connection.flow, connection.patched(body, now)?);
        if let Some(at) = self.port(key).take_at {
            self.node.cancel_at(flow, at)?;
            self.port(key).take_at = None;
        }
        let (status, answer) = match (staged.activation.mode, staged.activation.activation_time) {
            (Some(Mode::Immediate), _) => {
                self.apply(key, &staged.settings)?;
                staged.activation.activation_time = Some(Time::now());
                self.set_active(key, staged.clone());
                let answer = staged.json(key.0);
                staged.activation = Activation::default();
                (200, answer)
            }
            (_, Some(due)) => {
                // The node fetches the source ahead of time, and switches on the very frame.
                let (source, at) = (staged.settings.flow(), due.on_domain_clock());
                if key.0 == Kind::Receiver && self.take(flow, source, Some(at))? {
                    self.port(key).take_at = Some(at);
                }
                (202, staged.json(key.0))
            }
            (_, None) => (200, staged.json(key.0)),
        };
        self.port(key).connection.staged = staged;
        Ok((status, answer))
    }

    fn apply(&mut self, key: &Key, settings: &Settings) -> Result<(), Refusal> {
        let flow = self.port(key).connection.flow;
        match key.0 {
            Kind::Sender => Ok(self.node.withhold(flow, !settings.master_enable)?),
            _ => self.take(flow, settings.flow(), None).map(drop),
        }
    }

    /// Says whether there was anything to take. A route that has the source already is left alone,
    /// so that it keeps its backup.
    fn take(&mut self, to: FlowId, from: Option<FlowId>, at: Option<u64>) -> Result<bool, Refusal> {
        if self.listing.source(to) == from {
            return Ok(false);
        }
        let mut take = from.map_or(Take::nothing(to), |source| Take::new(to, source));
        (take.at, take.allow_absent, take.no_wait) = (at, true, true);
        let routes = self.node.take(take)?;
        self.listing.update(&routes);
        Ok(true)
    }

    fn set_active(&mut self, key: &Key, staged: Stage) {
        let connection = &mut self.port(key).connection;
        connection.active = Stage {
            settings: connection.resolve(staged.settings),
            ..staged
        };
        let (flow, settings) = (connection.flow, connection.active.settings.clone());
        if key.0 == Kind::Receiver {
            self.store.saved.receivers.insert(flow, settings);
        }
        self.activated.insert(key.clone());
        self.is_published = false;
    }

    fn port(&mut self, key: &Key) -> &mut SenderOrReceiver {
        self.ports.get_mut(key).expect("a port that was found")
    }

    /// Makes and removes ports as the node's flows and routes come and go.
    fn list(&mut self) -> Result<(), Refusal> {
        let network = match self.listed_version {
            Some(version) => self.node.wait_for_change(version, Duration::ZERO)?,
            None => Some(self.node.network()?),
        };
        let Some(network) = network else {
            return Ok(());
        };
        self.listed_version = Some(network.version);
        let before = std::mem::replace(&mut self.listing, OwnFlows::of(network));
        if before.flows == self.listing.flows && before.routes.keys().eq(self.listing.routes.keys())
        {
            return Ok(());
        }
        let mut wanted = BTreeMap::new();
        for (&id, flow) in &self.listing.flows {
            if let Some(definition) = flow.definition() {
                if self.listing.routes.contains_key(&id) {
                    wanted.insert(self.identity.key(Kind::Receiver, id), definition.clone());
                }
                wanted.insert(self.identity.key(Kind::Sender, id), definition);
            }
        }
        self.ports.retain(|key, _| wanted.contains_key(key));
        (self.store.saved.receivers).retain(|id, _| self.listing.routes.contains_key(id));
        for (key, definition) in wanted {
            match self.ports.get_mut(&key) {
                Some(port) if port.definition.json() == definition.json() => {}
                Some(port) => (port.definition, port.defined) = (definition, Time::now()),
                None => drop(
                    self.ports
                        .insert(key.clone(), self.new_port(key.0, definition)),
                ),
            }
        }
        self.is_published = false;
        Ok(())
    }

    fn new_port(&self, kind: Kind, definition: Definition) -> SenderOrReceiver {
        let is_taken = |hint: &str| self.ports.values().any(|port| port.group_hint == hint);
        let (flow, domain_id) = (definition.id(), self.identity.domain_id.clone());
        let saved = self.store.saved.receivers.get(&flow);
        let settings = saved.filter(|_| kind == Kind::Receiver).cloned();
        let stage = Stage {
            settings: settings.unwrap_or_else(|| Settings {
                master_enable: kind == Kind::Sender,
                peer_id: None,
                mxl_domain_id: Some(domain_id.clone()),
                mxl_flow_id: (kind == Kind::Sender).then(|| flow.to_string()),
            }),
            activation: Activation::default(),
        };
        SenderOrReceiver {
            connection: Connection {
                kind,
                flow,
                domain_id,
                staged: stage.clone(),
                active: stage,
            },
            group_hint: group_hint(kind, &definition, is_taken),
            definition,
            defined: Time::now(),
            take_at: None,
        }
    }

    /// Shows what others have changed at the node as an activation.
    fn follow_node(&mut self) {
        let mut changed = Vec::new();
        for (key, port) in &mut self.ports {
            let (flow, active) = (port.connection.flow, &port.connection.active.settings);
            let settings = if key.0 == Kind::Sender {
                let master_enable = !self.listing.flows[&flow].is_withheld;
                (master_enable != active.master_enable).then(|| Settings {
                    master_enable,
                    ..active.clone()
                })
            } else {
                let source = self.listing.source(flow);
                let own = source.filter(|source| self.listing.flows.contains_key(source));
                (source != active.flow()).then(|| Settings {
                    master_enable: source.is_some(),
                    peer_id: own.map(|source| self.identity.key(Kind::Sender, source).1),
                    mxl_domain_id: Some(self.identity.domain_id.clone()),
                    mxl_flow_id: source.map(|source| source.to_string()),
                })
            };
            match port.take_at {
                // It has come due since the start of this refresh, and the next one sees to it.
                Some(at) if at <= grainline::time::now() => continue,
                Some(at) if !self.listing.routes[&flow].scheduled.contains_key(&at) => {
                    port.take_at = None;
                    port.connection.staged.activation = Activation::default();
                }
                _ => {}
            }
            if let Some(settings) = settings {
                if port.connection.pending().is_none() {
                    port.connection.staged.settings = settings.clone();
                }
                changed.push((key.clone(), settings));
            }
        }
        for (key, settings) in changed {
            let activation = Activation {
                mode: Some(Mode::Immediate),
                requested_time: None,
                activation_time: Some(Time::now()),
            };
            self.set_active(
                &key,
                Stage {
                    settings,
                    activation,
                },
            );
        }
    }

    /// Describes everything anew, and gives what differs a new version.
    fn publish(&mut self) {
        let version = Time::now().max(Time(self.last_version.0 + 1));
        let (identity, mut all) = (&self.identity, Resources::new());
        let add = |all: &mut Resources, key: Key, mut resource: Value| {
            let old = (self.resources.get(&key)).filter(|_| !self.activated.contains(&key));
            resource["id"] = key.1.clone().into();
            resource["version"] = old.map_or(Value::Null, |old| old["version"].clone());
            let same = old.filter(|old| ***old == resource).cloned();
            resource["version"] = version.to_string().into();
            all.insert(key, same.unwrap_or_else(|| resource.into()));
        };
        for (key, port) in &self.ports {
            let (definition, hint) = (&port.definition, &port.group_hint);
            let (id, active) = (definition.id(), &port.connection.active.settings);
            let resource = if key.0 == Kind::Sender {
                add(
                    &mut all,
                    identity.key(Kind::Source, id),
                    identity.source(definition),
                );
                add(
                    &mut all,
                    identity.key(Kind::Flow, id),
                    identity.flow(definition),
                );
                identity.sender(definition, hint, active)
            } else {
                identity.receiver(definition, port.defined, hint, active)
            };
            add(&mut all, key.clone(), resource);
        }
        let (node, device) = (
            identity.node(&self.endpoints),
            identity.device(&self.endpoints, &all),
        );
        add(&mut all, (Kind::Node, identity.node.to_string()), node);
        add(&mut all, (Kind::Device, identity.device_id()), device);
        (self.resources, self.last_version, self.is_published) = (all.into(), version, true);
        self.activated.clear();
        self.published.send_replace(self.resources.clone());
        if let Err(cause) = self.store.save() {
            self.log.warn(cause);
        }
    }
}
