//! Asks a node questions, and changes its routes.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use grainline::node::{NodeFolder, Socket};
use grainline::{Definition, Domain, FlowId};
use grainline_session::{Dialer, Session};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::messages::{CLIENT_TIMEOUT, COMMANDS, Change, HEARTBEAT, Reply, Request, proof_name};
use crate::{Error, Feed, HostReport, Network, Result, Route, Take};

const TIMEOUT: Duration = Duration::from_secs(15);
/// The longest that a node holds back an answer for a change.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 1 << 30;
const MAX_IDLE_CONNECTIONS: usize = 8;

/// A node in this process.
pub(crate) trait Direct: Send + Sync {
    /// The JSON of the answer.
    fn answer(&self, request: Request) -> Result<String>;
}

/// A way to one node. It connects when it is first used, and again after the node has restarted.
/// Calls block, and any number of threads may make them at once. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    way: ClientTransport,
    idle: Arc<Mutex<Vec<Connection>>>,
    timeout: Duration,
}

#[derive(Clone)]
enum ClientTransport {
    Direct(Weak<dyn Direct>),
    Domain(PathBuf),
    Network(Box<Dialer>),
}

struct Connection {
    session: Session<Reply, Request>,
    secret: FlowId,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Client({})", self.way.describe())
    }
}

impl Client {
    /// To the node of `domain`. Whoever may write in the domain may change that node's routes.
    pub fn local(domain: &Domain) -> Self {
        Self::new(ClientTransport::Domain(domain.path().into()))
    }

    /// To a node on any host. Whoever has the token may change the routes of every node.
    pub fn remote(dialer: Dialer) -> Self {
        Self::new(ClientTransport::Network(dialer.into()))
    }

    pub(crate) fn direct(node: Weak<dyn Direct>) -> Self {
        Self::new(ClientTransport::Direct(node))
    }

    fn new(way: ClientTransport) -> Self {
        let (idle, timeout) = (Arc::default(), TIMEOUT);
        Self { way, idle, timeout }
    }

    /// How long a call waits for its answer. The default is 15 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Every host, flow and route that the node knows of.
    pub fn network(&self) -> Result<Network> {
        let (unless, wait) = (None, Duration::ZERO);
        self.request(Request::Network { unless, wait })
    }

    /// The network, as soon as its [version](Network::version) is not `version`. `None` if it stays
    /// so for `timeout`, or for a minute.
    pub fn wait_for_change(&self, version: u64, timeout: Duration) -> Result<Option<Network>> {
        let (unless, wait) = (Some(version), timeout.min(MAX_WAIT));
        self.request(Request::Network { unless, wait })
    }

    /// The counters, links and events of each host that answers within a second.
    pub fn reports(&self) -> Result<Vec<HostReport>> {
        self.request(Request::Reports)
    }

    /// Has the node of `host` answer with one of its [services](crate::NodeBuilder::service).
    pub fn call(&self, host: &str, service: &str, input: Value) -> Result<Value> {
        self.request(Request::Call {
            host: Some(host.into()),
            service: service.into(),
            input,
        })
    }

    /// Switches, or schedules a switch, and gives the routes that it concerns. For a switch now it
    /// returns once that is on air, which takes 3 s if the source does not deliver.
    pub fn take(&self, take: Take) -> Result<Vec<Route>> {
        self.request(Request::Change(Change::Take(take)))
    }

    /// Gives a route a feed that it had before, whose sources keep their names even if they have
    /// gone. It does not wait for the switch to be on air.
    pub fn restore(&self, destination: FlowId, feed: Feed) -> Result<Vec<Route>> {
        let destination = destination.to_string();
        self.request(Request::Change(Change::Restore { destination, feed }))
    }

    /// Makes a destination that has no source yet.
    pub fn create(&self, definition: &Definition) -> Result<Vec<Route>> {
        let definition = definition.json().into();
        self.request(Request::Change(Change::Create { definition }))
    }

    /// Drops the scheduled takes of a destination or a group.
    pub fn cancel(&self, destination: impl ToString) -> Result<Vec<Route>> {
        let (destination, at) = (destination.to_string(), None);
        self.request(Request::Change(Change::Cancel { destination, at }))
    }

    /// Drops only the take that is scheduled `at` this time.
    pub fn cancel_at(&self, destination: impl ToString, at: u64) -> Result<Vec<Route>> {
        let (destination, at) = (destination.to_string(), Some(at));
        self.request(Request::Change(Change::Cancel { destination, at }))
    }

    /// Removes a route or a group of them, with their flows, and gives them as they were.
    pub fn remove(&self, destination: impl ToString) -> Result<Vec<Route>> {
        let destination = destination.to_string();
        self.request(Request::Change(Change::Remove { destination }))
    }

    /// Keeps a flow of the node's domain from other hosts, or offers it again. It is saved with the routes.
    pub fn withhold(&self, flow: FlowId, withhold: bool) -> Result<()> {
        let change = Change::Withhold { flow, withhold };
        self.request::<Vec<Route>>(Request::Change(change))
            .map(drop)
    }

    pub(crate) fn request<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let answer = match &self.way {
            ClientTransport::Direct(node) => match node.upgrade() {
                Some(node) => node.answer(request)?,
                None => return Err(Error::Unavailable("the node has stopped".into())),
            },
            _ => self.exchange(request).map_err(|cause| {
                Error::Unavailable(format!("cannot reach {}: {cause}", self.way.describe()))
            })??,
        };
        serde_json::from_str(&answer)
            .map_err(|cause| Error::Unavailable(format!("the node's answer is malformed: {cause}")))
    }

    /// The node's answer or refusal, or else why there is neither.
    fn exchange(&self, request: Request) -> Result<Result<String>> {
        let deadline = Instant::now()
            + match request {
                Request::Network { wait, .. } => self.timeout + wait,
                _ => self.timeout,
            };
        let connection = self.connect(deadline)?;
        let proof = match (&self.way, &request) {
            (ClientTransport::Domain(domain), Request::Change(_)) => {
                let path = domain.join(proof_name(connection.secret));
                // The node refuses the change if this fails.
                File::create_new(&path).is_ok().then_some(path)
            }
            _ => None,
        };
        let sent = connection.session.send(request).map_err(Error::from);
        let answer = sent.and_then(|()| connection.read_answer(deadline));
        let _ = proof.map(std::fs::remove_file);
        let mut idle = self.idle.lock();
        if answer.is_ok() && idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        answer
    }

    fn connect(&self, deadline: Instant) -> Result<Connection> {
        while let Some(connection) = { self.idle.lock().pop() } {
            if connection.session.recv_timeout(Duration::ZERO).is_ok() {
                return Ok(connection);
            }
        }
        let session = match &self.way {
            ClientTransport::Network(dialer) => {
                let left = deadline.saturating_duration_since(Instant::now());
                let connection = dialer.dial(COMMANDS)?.wait(left).ok_or_else(silent)??;
                connection.into_session(Some(CLIENT_TIMEOUT))
            }
            ClientTransport::Domain(domain) => {
                let stream = NodeFolder::of(domain).connect(Socket::Control);
                let remedy = "start `grainline node` there, or give --node HOST:PORT";
                let stream = stream
                    .map_err(|cause| Error::Unavailable(format!("{}; {remedy}", cause.kind())))?;
                Session::local(stream, Some(CLIENT_TIMEOUT))?
            }
            ClientTransport::Direct(_) => return Err(silent()),
        };
        session.set_heartbeat(HEARTBEAT);
        match receive(&session, deadline)? {
            Reply::Welcome { secret } => Ok(Connection { session, secret }),
            Reply::End(Err(refusal)) => Err(refusal),
            _ => Err(Error::Unavailable("it speaks another protocol".into())),
        }
    }
}

impl Connection {
    fn read_answer(&self, deadline: Instant) -> Result<Result<String>> {
        let mut answer = String::new();
        loop {
            match receive(&self.session, deadline)? {
                Reply::Part(part) if answer.len() < MAX_ANSWER_BYTES => answer += &part,
                Reply::End(outcome) => return Ok(outcome.map(|()| answer)),
                _ => return Err(Error::Unavailable("its answer is malformed".into())),
            }
        }
    }
}

impl ClientTransport {
    fn describe(&self) -> String {
        match self {
            Self::Direct(_) => "this node".into(),
            Self::Domain(path) => format!("the node of {path:?}"),
            Self::Network(dialer) => format!("the node at {}", dialer.server()),
        }
    }
}

fn receive(session: &Session<Reply, Request>, deadline: Instant) -> Result<Reply> {
    let left = deadline.saturating_duration_since(Instant::now());
    session.recv_timeout(left)?.ok_or_else(silent)
}

fn silent() -> Error {
    Error::Unavailable("it does not answer".into())
}
