//! A running node's threads: one that keeps it in step with the others, one for its domain's
//! sockets, and one for each client.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use grainline::os::spawn_without_signals;
use grainline::{Domain, FlowId};
use grainline_session::{Service, Session};

use crate::commands::{Parts, Rights};
use crate::local::Folder;
use crate::messages::{CLIENT_TIMEOUT, COMMANDS, HEARTBEAT, Reply, Request, Watcher, proof_name};
use crate::peers::{Discovery, Watched, Watchers};
use crate::{Client, Error, Result};

/// How often the node looks at its own flows, routes and replicas, and tells the others.
const STEP: Duration = Duration::from_millis(100);
/// How often the addresses that discovery has are looked through, in steps.
const DISCOVERY_STEPS: u32 = 5;
/// On the port, and as many in the domain, so that neither can keep the other out.
const MAX_CLIENTS: usize = 1024;
/// Of each part of an answer, which JSON's escaping can make six times as long.
const PART_BYTES: usize = 512 << 10;

const NO_TOKEN: &str = "a node without a token takes changes only through its domain";
const NOT_A_WRITER: &str = "changing routes takes the right to write in the domain";

/// A running node. It stops when dropped, and leaves its replicas and destinations for the next one.
pub struct Node {
    parts: Arc<Parts>,
    threads: Vec<JoinHandle<()>>,
    clients: [Arc<AtomicUsize>; 2],
    commands: Option<Service>,
    /// Last, so that no other node starts before this one has let go of everything.
    folder: Arc<Folder>,
}

impl Node {
    pub(crate) fn run(
        parts: Arc<Parts>,
        folder: Folder,
        discovery: Discovery,
        trusts_sessions: bool,
    ) -> Result<Self> {
        let (folder, clients) = (Arc::new(folder), <[Arc<AtomicUsize>; 2]>::default());
        let rights = match trusts_sessions {
            true => Rights::EveryNode,
            false => Rights::Look(NO_TOKEN),
        };
        let (weak, count) = (Arc::downgrade(&parts), clients[0].clone());
        let commands = parts
            .server
            .listener()
            .service(COMMANDS, move |connection| {
                if let Some(parts) = weak.upgrade() {
                    let session = connection.into_session(Some(CLIENT_TIMEOUT));
                    admit(parts, &count, session, Some(rights));
                }
            });
        let mut node = Self {
            parts: parts.clone(),
            threads: Vec::new(),
            clients: clients.clone(),
            commands: Some(commands),
            folder: folder.clone(),
        };
        let shared = parts.clone();
        node.spawn("node", move || keep_in_step(&shared, discovery))?;
        node.spawn("node-domain", move || {
            let command = |stream| {
                if let Ok(session) = Session::local(stream, Some(CLIENT_TIMEOUT)) {
                    admit(parts.clone(), &clients[1], session, None);
                }
            };
            folder.serve(&parts.stop, |id| parts.replicas.lock().ask(id), command);
        })?;
        Ok(node)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let thread = spawn_without_signals(name, work)
            .map_err(|cause| Error::Unavailable(format!("cannot start a thread: {cause}")))?;
        self.threads.push(thread);
        Ok(())
    }

    /// A client that may change every node's routes. It does not keep this node running.
    pub fn client(&self) -> Client {
        Client::direct(Arc::downgrade(&self.parts) as _)
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain {
        &self.parts.settings.domain
    }

    /// Where it saves its routes. Further state of the same node belongs beside it.
    pub fn routes_file(&self) -> Option<PathBuf> {
        self.parts.routes.lock().file.path.clone()
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.parts.server.address()
    }

    /// The root of its API, such as `http://127.0.0.1:7440`.
    pub fn url(&self) -> &str {
        self.parts.server.url()
    }

    /// Whether one of its threads has failed, so that it should be started again.
    pub fn is_finished(&self) -> bool {
        self.parts.server.is_finished() || self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.parts.stop.raise();
        self.folder.wake();
        self.commands = None;
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
        self.parts.routes.lock().stop();
        self.parts.replicas.lock().stop();
        // Each keeps the port open.
        let began = Instant::now();
        while self.clients.iter().any(|count| count.load(Relaxed) > 0)
            && began.elapsed() < HEARTBEAT
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Node({})", self.url())
    }
}

fn keep_in_step(parts: &Parts, mut discovery: Discovery) {
    let (id, port) = (parts.id.clone(), parts.server.address().port());
    let mut watchers = Watchers::new(
        parts.server.listener(),
        id.clone(),
        parts.settings.name.clone(),
    );
    let (heard, updates) = flume::unbounded();
    let mut watched = Watched::new(
        Watcher { id, port },
        parts.settings.clone(),
        parts.directory.clone(),
        parts.events.clone(),
        heard,
    );
    for step in (0..DISCOVERY_STEPS)
        .cycle()
        .take_while(|_| !parts.stop.is_raised())
    {
        let next = Instant::now() + STEP;
        if step == 1 {
            for endpoint in discovery.named() {
                watched.mention(endpoint, true, None);
            }
            for address in discovery.announced() {
                watched.mention(address.into(), false, None);
            }
            let (peers, offer) = (watched.addresses(), &mut parts.published.lock().offer);
            if peers != *offer.peers {
                offer.peers = peers.into();
            }
        } else if step == 0 {
            parts.directory.forget_gone();
            parts.close_idle_clients();
        }
        let mut routes = parts.routes.lock();
        routes.step();
        parts.publish(&routes);
        drop(routes);
        let offer = parts.published.lock().offer.clone();
        watchers.step(&offer, |id, at| watched.mention(at.into(), false, Some(id)));
        watched.step();
        // All that has come by then, however long the step took.
        while let Ok(update) = updates.recv_deadline(next) {
            watched.hear(update);
            if Instant::now() > next + STEP {
                break;
            }
        }
    }
}

/// Gives a client a thread. `rights` is none for one that came through the domain.
fn admit(
    parts: Arc<Parts>,
    clients: &Arc<AtomicUsize>,
    session: Session<Request, Reply>,
    rights: Option<Rights>,
) {
    let count = clients.clone();
    if clients.fetch_add(1, Relaxed) >= MAX_CLIENTS {
        let why = format!("it has {MAX_CLIENTS} clients already");
        let _ = session.send(Reply::End(Err(Error::Unavailable(why))));
    } else {
        let work = move || {
            let _ = serve(&parts, &session, rights);
            drop((parts, session));
            count.fetch_sub(1, Relaxed);
        };
        if spawn_without_signals("node-client", work).is_ok() {
            return;
        }
    }
    clients.fetch_sub(1, Relaxed);
}

fn serve(parts: &Parts, session: &Session<Request, Reply>, rights: Option<Rights>) -> Result<()> {
    let secret = FlowId::random();
    let proof = parts.settings.domain.path().join(proof_name(secret));
    session.set_heartbeat(HEARTBEAT);
    session.send(Reply::Welcome { secret })?;
    while !parts.stop.is_raised() {
        let Some(request) = session.recv_timeout(HEARTBEAT / 4)? else {
            continue;
        };
        let rights = rights.unwrap_or_else(|| match proof.symlink_metadata() {
            Ok(_) => Rights::ThisNode,
            Err(_) => Rights::Look(NOT_A_WRITER),
        });
        let answer = parts.answer(request, rights);
        if rights == Rights::ThisNode {
            // In case the client has been killed meanwhile.
            let _ = std::fs::remove_file(&proof);
        }
        let mut rest = answer.as_deref().unwrap_or_default();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            session.send(Reply::Part(part.into()))?;
            rest = after;
        }
        session.send(Reply::End(answer.map(drop)))?;
    }
    Ok(())
}
