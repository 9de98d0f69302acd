//! The part of a node's listing that NMOS shows: its own flows and routes.

use std::collections::BTreeMap;

use grainline::{Definition, FlowId};
use grainline_node::{Feed, Network, Route};

use crate::resources::is_registered;

#[derive(Debug, Default)]
pub(crate) struct OwnFlows {
    pub flows: BTreeMap<FlowId, OwnFlow>,
    pub routes: BTreeMap<FlowId, OwnRoute>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct OwnFlow {
    definition: String,
    pub is_withheld: bool,
}

#[derive(Debug)]
pub(crate) struct OwnRoute {
    source: Option<FlowId>,
    /// By time on the domain's clock.
    pub scheduled: BTreeMap<u64, Option<FlowId>>,
}

impl OwnFlows {
    pub fn of(network: Network) -> Self {
        let own = network.hosts.iter().find(|host| host.is_local);
        let is_own = |host: &str| own.is_some_and(|own| own.name == host);
        let mut listing = Self::default();
        for flow in network.flows {
            if is_own(&flow.host) && !flow.is_replica {
                let own = OwnFlow {
                    definition: flow.definition,
                    is_withheld: flow.is_withheld,
                };
                listing.flows.insert(flow.id, own);
            }
        }
        listing.update(network.routes.iter().filter(|route| is_own(&route.host)));
        listing
    }

    pub fn update<'a>(&mut self, routes: impl IntoIterator<Item = &'a Route>) {
        let source = |feed: &Feed| feed.source.as_ref().map(|source| source.flow);
        for route in routes {
            let takes = route.scheduled.iter();
            let own = OwnRoute {
                source: source(&route.feed),
                scheduled: takes.map(|take| (take.at, source(&take.feed))).collect(),
            };
            self.routes.insert(route.destination, own);
        }
    }

    /// The source of a route now. The node lists a take as scheduled for a moment after its time.
    pub fn source(&self, destination: FlowId) -> Option<FlowId> {
        let route = self.routes.get(&destination)?;
        let taken = route.scheduled.range(..=grainline::time::now()).last();
        taken.map_or(route.source, |(_, &source)| source)
    }
}

impl OwnFlow {
    /// None if NMOS cannot describe the flow.
    pub fn definition(&self) -> Option<Definition> {
        (Definition::parse(&self.definition).ok()).filter(is_registered)
    }
}
