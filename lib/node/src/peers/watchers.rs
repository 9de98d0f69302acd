//! Tells each node that watches this one what it has, and then each change.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use grainline::FlowId;
use grainline_mirror::Catalog;
use grainline_session::{Connection, Listener, Result, Service, Session};

use crate::Route;
use crate::messages::{CLIENT_TIMEOUT, HEARTBEAT, Update, WATCH, Watcher};

const MAX_WATCHERS: usize = 1024;

/// What this node has. Each part is another `Arc` after a change.
#[derive(Debug, Clone, Default)]
pub(crate) struct Offer {
    pub catalog: Arc<Catalog>,
    pub routes: Arc<Vec<Route>>,
    pub withheld: Arc<BTreeSet<FlowId>>,
    pub peers: Arc<Vec<(String, SocketAddr)>>,
}

pub(crate) struct Watchers {
    _service: Service,
    arrivals: flume::Receiver<Watching>,
    all: Vec<Watching>,
}

struct Watching {
    session: Session<Watcher, Update>,
    address: SocketAddr,
    /// The flows that it has been told of, and the last offer that it was told in full.
    flows: Catalog,
    told: Offer,
    is_listed: bool,
}

impl Watchers {
    pub fn new(listener: &Listener, id: String, name: String) -> Self {
        let (arrived, arrivals) = flume::bounded(MAX_WATCHERS);
        let greet = move |connection: Connection| {
            let address = connection.peer;
            let session = connection.into_session(Some(CLIENT_TIMEOUT));
            session.set_heartbeat(HEARTBEAT);
            let (id, name) = (id.clone(), name.clone());
            let _ = session.send(Update::Hello { id, name });
            let _ = arrived.try_send(Watching {
                session,
                address,
                flows: Catalog::default(),
                told: Offer::default(),
                is_listed: false,
            });
        };
        Self {
            _service: listener.service(WATCH, greet),
            arrivals,
            all: Vec::new(),
        }
    }

    /// Sends what has changed, and gives `found` the id and address of each new watcher.
    pub fn step(&mut self, offer: &Offer, mut found: impl FnMut(&str, SocketAddr)) {
        self.all.extend(self.arrivals.try_iter());
        self.all.truncate(MAX_WATCHERS);
        self.all.retain_mut(|watcher| {
            let said = watcher.session.recv_timeout(Duration::ZERO);
            if let Ok(Some(Watcher { id, port })) = &said {
                watcher.address.set_port(*port);
                found(id, watcher.address);
            }
            // It fails while the queue is full, and the next step goes on with the latest state.
            let _ = watcher.tell(offer);
            said.is_ok()
        });
    }
}

impl Watching {
    fn tell(&mut self, offer: &Offer) -> Result<()> {
        let (session, told) = (&self.session, &mut self.told);
        if !Arc::ptr_eq(&told.catalog, &offer.catalog) {
            let gone = (self.flows.keys()).filter(|id| !offer.catalog.contains_key(id));
            for id in Vec::from_iter(gone.copied()) {
                session.send(Update::FlowGone { id })?;
                self.flows.remove(id);
            }
            for (id, flow) in offer.catalog.iter() {
                if self.flows.get(id).is_none_or(|old| !Arc::ptr_eq(old, flow)) {
                    session.send(Update::Flow { flow: flow.clone() })?;
                    let _ = self.flows.insert(flow.clone());
                }
            }
            told.catalog = offer.catalog.clone();
        }
        if !Arc::ptr_eq(&told.routes, &offer.routes)
            || !Arc::ptr_eq(&told.withheld, &offer.withheld)
        {
            let (routes, withheld) = (offer.routes.clone(), offer.withheld.clone());
            session.send(Update::Routes { routes, withheld })?;
            (told.routes, told.withheld) = (offer.routes.clone(), offer.withheld.clone());
        }
        if !Arc::ptr_eq(&told.peers, &offer.peers) {
            let peers = offer.peers.clone();
            session.send(Update::Peers { peers })?;
            told.peers = offer.peers.clone();
        }
        if !self.is_listed {
            session.send(Update::Listed)?;
            self.is_listed = true;
        }
        Ok(())
    }
}
