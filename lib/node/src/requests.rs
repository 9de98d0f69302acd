//! How a node answers a request, whichever way that came.

use std::time::{Duration, Instant};

use grainline::time;
use serde::Serialize;
use serde_json::Value;

use crate::client::{Direct, MAX_WAIT};
use crate::host_table::Endpoint;
use crate::messages::{Change, Request};
use crate::state::NodeState;
use crate::{Error, FlowCounters, HostReport, Result, Route, Take};

/// How long another node has for its report.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// What a caller may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rights {
    /// Nothing, for this reason.
    ReadOnly(&'static str),
    ThisNode,
    EveryNode,
}

impl Direct for NodeState {
    fn answer(&self, request: Request) -> Result<String> {
        Self::answer(self, request, Rights::EveryNode)
    }
}

impl NodeState {
    /// The JSON that answers a request. It may take seconds.
    pub fn answer(&self, request: Request, rights: Rights) -> Result<String> {
        match request {
            Request::Network { unless, wait } => {
                let (began, wait) = (Instant::now(), wait.min(MAX_WAIT));
                while let Some(version) = unless.filter(|&old| old == self.context.hosts.version())
                {
                    let left = wait.saturating_sub(began.elapsed());
                    if left.is_zero() || self.stop.is_raised() {
                        return json(&Value::Null);
                    }
                    (self.context.hosts)
                        .wait_for_change(version, left.min(Duration::from_millis(100)));
                }
                json(&self.context.hosts.network())
            }
            Request::Report => json(&self.report()),
            Request::Reports => json(&self.reports()),
            Request::Call {
                host,
                service,
                input,
            } => json(&self.call(host, service, input)?),
            Request::Change(change) => json(&self.change(change, rights)?),
        }
    }

    pub fn change(&self, change: Change, rights: Rights) -> Result<Vec<Route>> {
        if let Rights::ReadOnly(why) = rights {
            return Err(Error::Forbidden(why.into()));
        }
        if let Some((host, endpoint)) = self.other_owner(&change) {
            if rights != Rights::EveryNode {
                return Err(Error::Forbidden(format!(
                    "that route is on {host}; give --node {} and --token-file",
                    endpoint.address
                )));
            }
            let routes: Vec<Route> = self.client(&endpoint).request(Request::Change(change))?;
            return Ok(on_host(routes, &host));
        }
        let began = Instant::now();
        let (before, changed) = loop {
            let mut routes = self.routes.lock();
            if self.stop.is_raised() {
                return Err(Error::Unavailable("the node is stopping".into()));
            }
            self.publish(&routes);
            let before = routes.describe();
            match routes.change(&change, &self.context.hosts.network()) {
                // A script may name a flow that it has only just started.
                Err(Error::NotFound(_))
                    if matches!(change, Change::Take(_)) && began.elapsed() < REPORT_TIMEOUT => {}
                outcome => {
                    self.publish(&routes);
                    break (before, outcome?);
                }
            }
            drop(routes);
            let _ = self.stop.sleep(Duration::from_millis(20));
        };
        if !matches!(
            change,
            Change::Take(Take { no_wait: true, .. })
                | Change::Restore { .. }
                | Change::Cancel { .. }
        ) {
            changed.wait_until_on_air();
        }
        let routes = self.routes.lock();
        self.publish(&routes);
        let mut concerned = match change {
            Change::Remove { .. } => before,
            _ => routes.describe(),
        };
        concerned.retain(|route| changed.destinations.contains(&route.destination));
        Ok(on_host(
            concerned,
            &self.context.hosts.name_of(&self.context.id),
        ))
    }

    /// The other node whose route a change names by its id.
    fn other_owner(&self, change: &Change) -> Option<(String, Endpoint)> {
        let name = match change {
            Change::Take(take) => &take.destination,
            Change::Restore { destination, .. }
            | Change::Cancel { destination, .. }
            | Change::Remove { destination } => destination,
            _ => return None,
        };
        let id = name
            .parse()
            .ok()
            .filter(|id| !self.routes.lock().has(*id))?;
        let network = self.context.hosts.network();
        let is_owner = |host: &str| {
            (network.routes.iter()).any(|route| route.destination == id && route.host == host)
        };
        (self.context.hosts.others().into_iter()).find(|(host, _)| is_owner(host))
    }

    fn call(&self, host: Option<String>, service: String, input: Value) -> Result<Value> {
        // A call that another host's node has passed on names no host.
        let is_from_another_host = host.is_none();
        let Some(host) = host.filter(|host| *host != self.context.hosts.name_of(&self.context.id))
        else {
            let mut services = self.context.services.iter();
            let (_, answer) = (services.find(|(name, _)| *name == service))
                .ok_or_else(|| Error::NotFound(format!("the node has no service {service:?}")))?;
            let withheld = match is_from_another_host {
                true => Vec::from_iter(self.routes.lock().withheld.iter().copied()),
                false => Vec::new(),
            };
            return answer(&self.context.domain, &withheld, input).map_err(Error::Conflict);
        };
        let mut others = self.context.hosts.others().into_iter();
        let (_, endpoint) = (others.find(|(name, _)| *name == host))
            .ok_or_else(|| Error::NotFound(format!("no host {host:?} answers")))?;
        self.client(&endpoint).request(Request::Call {
            host: None,
            service,
            input,
        })
    }

    fn report(&self) -> HostReport {
        let catalog = self.published.lock().offer.catalog.clone();
        let counters = catalog.values().filter_map(|flow| {
            let (runtime, rate) = flow.runtime()?;
            let age = |head| (i128::from(time::now()) - i128::from(rate.time_of(head))) / 1000;
            let timed_head = runtime.head.filter(|_| !flow.intermittent);
            Some(FlowCounters {
                id: flow.summary.id,
                head: runtime.head,
                latency_ms: timed_head.map(|head| age(head) as f64 / 1e3),
                lost: runtime.lost,
            })
        });
        let incoming = self.replicas.lock().links();
        HostReport {
            host: self.context.hosts.name_of(&self.context.id),
            time: time::now(),
            counters: counters.collect(),
            incoming,
            outgoing: self.server.status().links,
            events: self.context.events.recent(),
        }
    }

    pub fn reports(&self) -> Vec<HostReport> {
        std::thread::scope(|scope| {
            let ask = |(host, endpoint): (String, Endpoint)| {
                let client = self.client(&endpoint).timeout(REPORT_TIMEOUT);
                let ask = move || {
                    Some(HostReport {
                        host,
                        ..client.request(Request::Report).ok()?
                    })
                };
                std::thread::Builder::new().spawn_scoped(scope, ask).ok()
            };
            let asked = Vec::from_iter(self.context.hosts.others().into_iter().filter_map(ask));
            let mut reports = vec![self.report()];
            reports.extend(asked.into_iter().filter_map(|one| one.join().ok()?));
            reports.sort_by(|a, b| a.host.cmp(&b.host));
            reports
        })
    }
}

fn on_host(mut routes: Vec<Route>, host: &str) -> Vec<Route> {
    routes.iter_mut().for_each(|route| route.host = host.into());
    routes
}

fn json(answer: &impl Serialize) -> Result<String> {
    serde_json::to_string(answer).map_err(|cause| Error::Unavailable(cause.to_string()))
}
