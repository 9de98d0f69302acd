//! Tells each node that subscribes what this one has, and then each change.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::FlowId;
use grainline_mirror::{Catalog, CatalogChange, CatalogSender};
use grainline_session::{Connection, Listener, Result, Service, Session};

use crate::Route;
use crate::context::Context;
use crate::messages::{CLIENT_TIMEOUT, HEARTBEAT, Subscribe, Update, WATCH};

const MAX_SUBSCRIBERS: usize = 1024;
/// How often sessions that have ended are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// What this node has. Each part is another `Arc` after a change.
#[derive(Debug, Clone, Default)]
pub(crate) struct Offer {
    pub catalog: Arc<Catalog>,
    pub routes: Arc<Vec<Route>>,
    pub withheld: Arc<BTreeSet<FlowId>>,
    pub peers: Arc<Vec<(String, SocketAddr)>>,
}

pub(crate) struct Publisher {
    _service: Service,
    arrivals: flume::Receiver<Subscription>,
    all: Vec<Subscription>,
    swept_at: Instant,
}

struct Subscription {
    session: Session<Subscribe, Update>,
    address: SocketAddr,
    has_spoken: bool,
    flows: CatalogSender,
    /// All but the catalog, as it was last told.
    told: Offer,
}

impl Publisher {
    pub fn new(listener: &Listener, context: &Context) -> Self {
        let (id, name) = (context.id.clone(), context.name.clone());
        let (arrived, arrivals) = flume::bounded(MAX_SUBSCRIBERS);
        let greet = move |connection: Connection| {
            let address = connection.peer;
            let session = connection.into_session(Some(CLIENT_TIMEOUT));
            session.set_heartbeat(HEARTBEAT);
            let (id, name) = (id.clone(), name.clone());
            let _ = session.send(Update::Hello { id, name });
            let _ = arrived.try_send(Subscription {
                session,
                address,
                has_spoken: false,
                flows: CatalogSender::default(),
                told: Offer::default(),
            });
        };
        Self {
            _service: listener.service(WATCH, greet),
            arrivals,
            all: Vec::new(),
            swept_at: Instant::now(),
        }
    }

    /// Sends what has changed, and gives `found` the id and address of each new subscriber.
    pub fn step(&mut self, offer: &Offer, mut found: impl FnMut(&str, SocketAddr)) {
        self.all.extend(self.arrivals.try_iter());
        self.all.truncate(MAX_SUBSCRIBERS);
        // A subscriber speaks once, and looking into every session at each step is dear.
        let looks_for_ended = self.swept_at.elapsed() >= SWEEP_INTERVAL;
        if looks_for_ended {
            self.swept_at = Instant::now();
        }
        self.all.retain_mut(|one| {
            if looks_for_ended || !one.has_spoken {
                match one.session.recv_timeout(Duration::ZERO) {
                    Ok(Some(Subscribe { id, port })) => {
                        one.address.set_port(port);
                        found(&id, one.address);
                        one.has_spoken = true;
                    }
                    Ok(None) => {}
                    Err(_) => return false,
                }
            }
            // It fails while the queue is full, and the next step goes on with the latest state.
            let _ = one.tell(offer);
            true
        });
    }
}

impl Subscription {
    fn tell(&mut self, offer: &Offer) -> Result<()> {
        let (session, told) = (&self.session, &mut self.told);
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
        self.flows.send(&offer.catalog, |change| {
            session.send(match change {
                CatalogChange::Flow(flow) => Update::Flow { flow },
                CatalogChange::Gone(id) => Update::FlowGone { id },
                CatalogChange::Listed => Update::Listed,
            })
        })
    }
}
