//! The flows, routes, hosts and links as they were last seen, and the JSON that the page gets of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grainline::text::clip;
use grainline::{Definition, FlowId};
use grainline_media::shorthand;
use grainline_mirror::LinkStatus;
use grainline_node::{Host, HostReport, Network, Route, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::history::{History, Reading};

/// How long a flow that has left its domain stays in view.
const ENDED_FOR: Duration = Duration::from_secs(30);
const MAX_EVENTS: usize = 200;
const MAX_LABEL_CHARS: usize = 200;

/// Several hosts may have a flow with one id.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub(crate) struct FlowKey {
    pub host: String,
    pub id: FlowId,
}

/// A flow as its host lists it.
pub(crate) struct Listing {
    pub key: FlowKey,
    pub state: State,
    pub is_replica: bool,
    pub is_withheld: bool,
    pub definition: String,
}

struct Flow {
    listing: Listing,
    /// None if it is not valid.
    definition: Option<Definition>,
    history: History,
    ended_at: Option<Instant>,
}

#[derive(Clone, Serialize)]
struct Event {
    host: String,
    text: String,
    is_warning: bool,
    /// By this host's clock, since those of the others may be wrong.
    #[serde(skip)]
    at: Instant,
    /// Tells it from others of its host with its text.
    stamp: String,
}

#[derive(Default)]
pub(crate) struct Facility {
    /// Grows with every look, so a page can tell that the console has stopped looking.
    pub version: u64,
    pub has_node: bool,
    /// Why all of this is out of date.
    fault: Option<String>,
    flows: BTreeMap<FlowKey, Flow>,
    hosts: Vec<Host>,
    routes: Vec<Route>,
    links: Vec<Value>,
    /// What each host last reported, which stays when it falls silent.
    node_events: BTreeMap<String, Vec<Event>>,
    /// Changes of state, which nodes do not report.
    flow_events: VecDeque<Event>,
}

impl Facility {
    pub fn fail(&mut self, why: String) {
        self.set_readings(&HashMap::new());
        self.fault = Some(why);
    }

    pub fn set_network(&mut self, network: Network) {
        if !std::mem::replace(&mut self.has_node, true) {
            // The node lists the domain's flows under its own name.
            self.flows.clear();
        }
        let listings = network.flows.into_iter().map(|flow| Listing {
            key: FlowKey {
                host: flow.host,
                id: flow.id,
            },
            state: flow.state,
            is_replica: flow.is_replica,
            is_withheld: flow.is_withheld,
            definition: flow.definition,
        });
        self.set_flows(listings.collect());
        (self.hosts, self.routes) = (network.hosts, network.routes);
        (self.node_events).retain(|name, _| self.hosts.iter().any(|host| host.name == *name));
    }

    pub fn set_flows(&mut self, listings: Vec<Listing>) {
        let mut earlier = std::mem::take(&mut self.flows);
        for listing in listings {
            let old = earlier.remove(&listing.key);
            let was = old.as_ref().map(|old| (old.listing.state, old.ended_at));
            let known = old.as_ref().and_then(|old| old.definition.as_ref());
            let known = known.filter(|known| known.json() == listing.definition);
            let flow = Flow {
                definition: (known.cloned())
                    .or_else(|| Definition::parse(&listing.definition).ok()),
                history: old.map(|old| old.history).unwrap_or_default(),
                listing,
                ended_at: None,
            };
            // One event for a host says more than one for each of its flows.
            if was.is_some_and(|was| was != (flow.listing.state, None) && was.0 != State::Gone) {
                match flow.listing.state {
                    State::Live => self.note(&flow, "is live again", false),
                    State::Stalled => self.note(&flow, "has stalled", true),
                    State::Writerless => self.note(&flow, "has lost its writer", true),
                    State::Damaged => self.note(&flow, "is damaged", true),
                    State::Gone => {}
                }
            }
            self.flows.insert(flow.listing.key.clone(), flow);
        }
        for (key, mut flow) in earlier {
            if flow.ended_at.is_none() {
                flow.ended_at = Some(Instant::now());
                self.note(&flow, "has ended", true);
            }
            self.flows.insert(key, flow);
        }
        (self.fault, self.version) = (None, self.version + 1);
    }

    fn note(&mut self, flow: &Flow, what: &str, is_warning: bool) {
        self.flow_events.truncate(MAX_EVENTS - 1);
        self.flow_events.push_front(Event {
            host: flow.listing.key.host.clone(),
            text: format!("\"{}\" {what}", flow.label()),
            is_warning,
            at: Instant::now(),
            stamp: format!("{} {}", self.version, flow.listing.key.id),
        });
    }

    pub fn set_reports(&mut self, reports: Vec<HostReport>) {
        let (mut readings, now) = (HashMap::new(), Instant::now());
        self.links.clear();
        for report in reports {
            let (host, time) = (&report.host, report.time);
            for counters in &report.counters {
                let (host, id) = (host.clone(), counters.id);
                let reading = Reading {
                    time,
                    head: counters.head,
                    latency_ms: counters.latency_ms,
                    lost: counters.lost,
                };
                readings.insert(FlowKey { host, id }, reading);
            }
            for link in &report.incoming {
                let from = link.peer.trim_start_matches("node ");
                self.links.push(describe_link(from, host, link));
            }
            // Those to nodes are listed at their other ends.
            for link in (report.outgoing.iter()).filter(|link| !link.peer.starts_with("node ")) {
                self.links.push(describe_link(host, &link.peer, link));
            }
            let events = report.events.into_iter().filter_map(|event| {
                Some(Event {
                    host: host.clone(),
                    text: event.text,
                    is_warning: event.is_warning,
                    at: now.checked_sub(Duration::from_nanos(time.saturating_sub(event.time)))?,
                    stamp: event.time.to_string(),
                })
            });
            self.node_events.insert(host.clone(), events.collect());
        }
        self.set_readings(&readings);
    }

    pub fn set_readings(&mut self, readings: &HashMap<FlowKey, Reading>) {
        let now = Instant::now();
        self.flows.retain(|key, flow| {
            flow.history.add(readings.get(key).copied(), now);
            flow.ended_at.is_none_or(|at| now - at < ENDED_FOR)
        });
        self.version += 1;
    }

    /// Whether another host keeps this flow from ours.
    fn is_withheld(&self, host: &str, id: FlowId) -> bool {
        let is_ours = (self.hosts.iter()).any(|one| one.is_local && one.name == host);
        let host = host.into();
        !is_ours && (self.flows.get(&FlowKey { host, id })).is_some_and(|it| it.listing.is_withheld)
    }

    /// Why the source does not fit the destination, if it does not.
    pub fn difference(&self, source: &FlowKey, destination: &FlowKey) -> Option<String> {
        let definition = |key| self.flows.get(key)?.definition.as_ref();
        definition(source)?.difference(definition(destination)?)
    }

    pub fn details(&self, key: &FlowKey) -> Result<Value> {
        let flow = self.flows.get(key).context("that flow has ended")?;
        let history = flow.history.describe(Instant::now());
        Ok(json!({ "definition": flow.listing.definition, "history": history }))
    }

    pub fn describe(&self) -> Value {
        let (now, formats) = (Instant::now(), self.destination_formats());
        let flows = self.flows.values().map(|flow| {
            let (listing, definition) = (&flow.listing, flow.definition.as_ref());
            let fits = |ours: &Definition| {
                (formats.iter()).position(|format| ours.difference(format).is_none())
            };
            json!({
                "id": listing.key.id,
                "host": listing.key.host,
                "label": flow.label(),
                "state": flow.ended_at.map_or(json!(listing.state), |_| json!("ended")),
                "is_replica": listing.is_replica,
                "is_withheld": self.is_withheld(&listing.key.host, listing.key.id),
                "is_losing": flow.history.is_losing(now),
                "counters": flow.history.latest,
                "kind": definition.map(|it| it.media().format().to_string()),
                "media": definition.map(shorthand::describe),
                "rate": definition.map(|it| it.rate().per_second()),
                "group": (definition.and_then(|it| it.group_hints().first()))
                    .map(|hint| clip(hint, MAX_LABEL_CHARS)),
                // A source fits the destinations that have its number.
                "format": definition.and_then(fits),
            })
        });
        let mut events = Vec::from_iter(self.node_events.values().flatten());
        events.extend(&self.flow_events);
        events.sort_by_key(|event| now - event.at);
        let events = events.into_iter().take(MAX_EVENTS).map(|event| {
            let mut json = json!(event);
            json["age"] = (now - event.at).as_secs_f64().into();
            json
        });
        let mut description = json!({
            "version": self.version,
            "has_node": self.has_node,
            "fault": self.fault,
            "hosts": self.hosts,
            "routes": self.routes,
            "links": self.links,
        });
        description["flows"] = flows.collect();
        description["events"] = events.collect();
        description
    }

    /// One definition for each format that a destination has.
    fn destination_formats(&self) -> Vec<&Definition> {
        let routed = BTreeSet::from_iter(self.routes.iter().map(|route| route.destination));
        let flows = (self.flows.iter()).filter(|(key, _)| routed.contains(&key.id));
        let mut formats = Vec::<&Definition>::new();
        for ours in flows.filter_map(|(_, flow)| flow.definition.as_ref()) {
            if formats.iter().all(|known| ours.difference(known).is_some()) {
                formats.push(ours);
            }
        }
        formats
    }
}

impl Flow {
    fn label(&self) -> String {
        match &self.definition {
            Some(definition) => clip(definition.label(), MAX_LABEL_CHARS).into(),
            None => self.listing.key.id.to_string(),
        }
    }
}

fn describe_link(from: &str, to: &str, link: &LinkStatus) -> Value {
    json!({
        "from": from,
        "to": to,
        "state": link.state,
        "reason": link.reason,
        "carrier": link.provider,
        "flows": link.flows.len(),
        "needed_bps": link.needed_bps,
        "available_bps": link.available_bps,
        "round_trip_ns": link.round_trip_ns,
        "clock_offset_ns": link.clock_offset_ns,
    })
}
