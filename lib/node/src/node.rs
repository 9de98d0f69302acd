//! A running node's threads: one that keeps it in step with the others, and one for its domain's
//! sockets.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use grainline::Domain;
use grainline_session::{Service, Session};

use crate::client_sessions::ClientSessions;
use crate::context::spawn;
use crate::domain_sockets::DomainSockets;
use crate::messages::{CLIENT_TIMEOUT, COMMANDS, HEARTBEAT};
use crate::peers::{Discovery, Publisher, Subscriber};
use crate::requests::Rights;
use crate::state::NodeState;
use crate::{Client, Result};

/// How often the node looks at its own flows, routes and replicas, and tells the others.
const STEP: Duration = Duration::from_millis(100);
/// How often the addresses that discovery has are looked through, in steps.
const DISCOVERY_STEPS: u32 = 5;

/// A running node. It stops when dropped, and leaves its replicas and destinations for the next one.
pub struct Node {
    state: Arc<NodeState>,
    threads: Vec<JoinHandle<()>>,
    clients: Arc<[ClientSessions; 2]>,
    commands: Option<Service>,
    /// Last, so that no other node starts before this one has let go of everything.
    sockets: Arc<DomainSockets>,
}

impl Node {
    pub(crate) fn run(
        state: Arc<NodeState>,
        sockets: DomainSockets,
        discovery: Discovery,
        trusts_sessions: bool,
    ) -> Result<Self> {
        let (sockets, clients) = (Arc::new(sockets), Arc::<[ClientSessions; 2]>::default());
        let rights = match trusts_sessions {
            true => Rights::EveryNode,
            false => {
                Rights::ReadOnly("a node without a token takes changes only through its domain")
            }
        };
        let (weak, on_port) = (Arc::downgrade(&state), clients.clone());
        let commands = state
            .server
            .listener()
            .service(COMMANDS, move |connection| {
                if let Some(state) = weak.upgrade() {
                    let session = connection.into_session(Some(CLIENT_TIMEOUT));
                    on_port[0].admit(state, session, Some(rights));
                }
            });
        let mut node = Self {
            state: state.clone(),
            threads: Vec::new(),
            clients: clients.clone(),
            commands: Some(commands),
            sockets: sockets.clone(),
        };
        let shared = state.clone();
        (node.threads).push(spawn("node", move || keep_in_step(&shared, discovery))?);
        node.threads.push(spawn("node-domain", move || {
            let command = |stream| {
                if let Ok(session) = Session::local(stream, Some(CLIENT_TIMEOUT)) {
                    clients[1].admit(state.clone(), session, None);
                }
            };
            sockets.serve(&state.stop, |id| state.replicas.lock().ask(id), command);
        })?);
        Ok(node)
    }

    /// A client that may change every node's routes. It does not keep this node running.
    pub fn client(&self) -> Client {
        Client::direct(Arc::downgrade(&self.state) as _)
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain {
        &self.state.context.domain
    }

    /// Where it saves its routes. Further state of the same node belongs beside it.
    pub fn routes_file(&self) -> Option<PathBuf> {
        self.state.routes.lock().file.path.clone()
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.state.server.address()
    }

    /// The root of its API, such as `http://127.0.0.1:7440`.
    pub fn url(&self) -> &str {
        self.state.server.url()
    }

    /// Whether one of its threads has failed, so that it should be started again.
    pub fn is_finished(&self) -> bool {
        self.state.server.is_finished() || self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.state.stop.raise();
        self.sockets.wake();
        self.commands = None;
        (self.threads.drain(..)).for_each(|thread| drop(thread.join()));
        self.state.routes.lock().stop();
        self.state.replicas.lock().stop();
        // Each keeps the port open.
        let began = Instant::now();
        while self.clients.iter().any(|way| way.count() > 0) && began.elapsed() < HEARTBEAT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Node({})", self.url())
    }
}

fn keep_in_step(state: &NodeState, mut discovery: Discovery) {
    let (context, (heard, updates)) = (&state.context, flume::unbounded());
    let mut publisher = Publisher::new(state.server.listener(), context);
    let mut subscriber = Subscriber::new(context.clone(), state.server.address().port(), heard);
    let steps = (0..DISCOVERY_STEPS).cycle();
    for step in steps.take_while(|_| !state.stop.is_raised()) {
        let next = Instant::now() + STEP;
        if step == 1 {
            for endpoint in discovery.named() {
                subscriber.mention(endpoint, true, None);
            }
            for address in discovery.announced() {
                subscriber.mention(address.into(), false, None);
            }
            let (peers, offer) = (subscriber.addresses(), &mut state.published.lock().offer);
            if peers != *offer.peers {
                offer.peers = peers.into();
            }
        } else if step == 0 {
            context.hosts.forget_gone();
            state.close_idle_clients();
        }
        let mut routes = state.routes.lock();
        routes.step();
        state.publish(&routes);
        drop(routes);
        let offer = state.published.lock().offer.clone();
        publisher.step(&offer, |id, at| {
            subscriber.mention(at.into(), false, Some(id))
        });
        subscriber.step();
        // All that has come by then, however long the step took.
        while let Ok(update) = updates.recv_deadline(next) {
            subscriber.receive(update);
            if Instant::now() > next + STEP {
                break;
            }
        }
    }
}
