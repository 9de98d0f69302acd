//! What a running node's threads share, and its own entry in the table of hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowId, Interrupt};
use grainline_mirror::{Catalog, Server};
use parking_lot::Mutex;

use crate::Client;
use crate::context::Context;
use crate::fetch::Replicas;
use crate::host_table::Endpoint;
use crate::peers::Offer;
use crate::route::Routes;

/// How long connections to another node stay after their last request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Its locks are taken in the order of its fields, and those of the context last.
pub(crate) struct NodeState {
    pub context: Arc<Context>,
    pub server: Server,
    pub stop: Interrupt,
    pub routes: Mutex<Routes>,
    pub replicas: Arc<Mutex<Replicas>>,
    pub published: Mutex<Published>,
    pub clients: Mutex<BTreeMap<SocketAddr, (Client, Instant)>>,
}

/// What this node lists as its own, and what that catalog was made from.
#[derive(Default)]
pub(crate) struct Published {
    pub offer: Offer,
    served: Arc<Catalog>,
    replicas: BTreeSet<FlowId>,
}

impl NodeState {
    /// Brings this node's own listing up to date.
    pub fn publish(&self, routes: &Routes) {
        let (served, replicas) = (self.server.catalog(), self.replicas.lock().ids());
        let (described, published) = (routes.describe(), &mut *self.published.lock());
        let (offer, mut has_changed) = (&mut published.offer, false);
        if !Arc::ptr_eq(&served, &published.served) || replicas != published.replicas {
            let catalog = served.filtered(|flow| !replicas.contains(&flow.summary.id));
            if (catalog.values().map(Arc::as_ptr)).ne(offer.catalog.values().map(Arc::as_ptr)) {
                (offer.catalog, has_changed) = (catalog.into(), true);
            }
            (published.served, published.replicas) = (served, replicas);
        }
        if described != *offer.routes {
            (offer.routes, has_changed) = (described.into(), true);
        }
        if routes.withheld != *offer.withheld {
            self.server.withhold(routes.withheld.clone());
            (offer.withheld, has_changed) = (routes.withheld.clone().into(), true);
        }
        if has_changed {
            self.context.hosts.edit(&self.context.id, |listing| {
                listing.catalog = Catalog::clone(&offer.catalog);
                (listing.routes, listing.withheld) = (offer.routes.clone(), offer.withheld.clone());
            });
        }
    }

    pub fn client(&self, endpoint: &Endpoint) -> Client {
        let (mut clients, now) = (self.clients.lock(), Instant::now());
        let connect = || (Client::remote(self.context.dialer(endpoint)), now);
        let (client, used_at) = clients.entry(endpoint.address).or_insert_with(connect);
        *used_at = now;
        client.clone()
    }

    pub fn close_idle_clients(&self) {
        (self.clients.lock()).retain(|_, (_, used_at)| used_at.elapsed() < IDLE_TIMEOUT);
    }
}
