//! Opens connections to a listener.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{self, pki_types::ServerName};

use crate::connection::canonical;
use crate::resolver::Resolver;
use crate::runtime::{Runtime, Task};
use crate::{Connection, Error, HostPort, Result, TlsTrust, Token, authenticate, tls};

/// The pace of attempts. The kernel repeats an unanswered SYN only after a second, and then ever
/// more slowly, so a path that comes back is found by a new attempt, not by an old one.
pub const RETRY: Duration = Duration::from_millis(100);
/// How long overlapping attempts go on.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 8;

const UPGRADE: &str = "if it runs another release of Grainline, upgrade both ends to the same one";

/// Where a listener is, and how to prove ourselves to it. Clones share the looked-up addresses.
#[derive(Debug, Clone)]
pub struct Dialer {
    server: HostPort,
    token: Option<Token>,
    trust: Option<TlsTrust>,
    timeout: Duration,
    pinned: Option<SocketAddr>,
    local: Option<IpAddr>,
    resolver: Arc<Mutex<Resolver>>,
}

impl Dialer {
    /// With neither a token nor a trust, connections are encrypted but anyone may be the server.
    pub fn new(server: HostPort) -> Self {
        Self {
            server,
            token: None,
            trust: None,
            timeout: Duration::from_secs(10),
            pinned: None,
            local: None,
            resolver: Arc::default(),
        }
    }

    /// The token that both ends must hold.
    #[must_use]
    pub fn token(mut self, token: impl Into<Option<Token>>) -> Self {
        self.token = token.into();
        self
    }

    /// Also requires a certificate for the server's name from one of these authorities.
    #[must_use]
    pub fn trust(mut self, trust: impl Into<Option<TlsTrust>>) -> Self {
        self.trust = trust.into();
        self
    }

    /// How long the three round trips after connecting may take. The default is 10 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Dials only this of the server's addresses, such as the one that an earlier connection reached.
    #[must_use]
    pub fn pinned(mut self, address: SocketAddr) -> Self {
        self.pinned = Some(address);
        self
    }

    /// Dials from this address of ours.
    #[must_use]
    pub fn bind(mut self, local: IpAddr) -> Self {
        self.local = Some(local);
        self
    }

    /// The listener's address, as it was given.
    pub fn server(&self) -> &HostPort {
        &self.server
    }

    /// Starts to open a connection to a service, whose name is at most 256 bytes.
    pub fn dial(&self, service: &str) -> Result<Dial> {
        let (dialer, service) = (self.clone(), service.to_owned());
        let (done, outcome) = flume::bounded(1);
        let runtime = Runtime::shared()?;
        let shared = runtime.clone();
        let _task = runtime.spawn(async move {
            let _ = done.send(dialer.open(&service, shared).await);
        });
        Ok(Dial { outcome, _task })
    }

    async fn open(&self, service: &str, runtime: Arc<Runtime>) -> Result<Connection> {
        let unavailable = |why: &str| Error::Unavailable(why.into());
        let addresses = match self.pinned {
            Some(address) => vec![address],
            None => self.resolver.lock().await.resolve(&self.server).await?,
        };
        let socket = timeout(CONNECT_TIMEOUT, self.connect(addresses)).await;
        let socket = socket.map_err(|_| unavailable("no answer"))??;
        socket.set_nodelay(true)?;
        let (local, peer) = (socket.local_addr()?, socket.peer_addr()?);
        // Dialling a free port of our own host often enough ends up connecting it to itself.
        if local == peer {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        let stream = timeout(self.timeout, self.shake_hands(socket, service)).await;
        let stream = stream.map_err(|_| unavailable("it accepts connections but does not answer"));
        Ok(Connection {
            stream: Box::new(stream??),
            local: canonical(local),
            peer: canonical(peer),
            runtime,
        })
    }

    /// Tries all `addresses` each [`RETRY`] until one connects or no attempt is left open.
    async fn connect(&self, addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
        let mut attempts = JoinSet::new();
        let mut pace = interval(RETRY);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = pace.tick() => {
                    for &address in addresses.iter().take(MAX_ADDRESSES) {
                        attempts.spawn(connect_from(self.local, address));
                    }
                }
                Some(attempt) = attempts.join_next() => {
                    let attempt = attempt?;
                    if attempt.is_ok() || attempts.is_empty() {
                        return attempt;
                    }
                }
            }
        }
    }

    async fn shake_hands(
        &self,
        socket: TcpStream,
        service: &str,
    ) -> Result<tokio_rustls::TlsStream<TcpStream>> {
        let host = self.server.host.split('%').next().unwrap_or_default();
        let name = match self.trust {
            Some(_) => ServerName::try_from(host.to_owned())
                .map_err(|cause| Error::Config(format!("TLS cannot check {host:?}: {cause}")))?,
            None => socket.peer_addr()?.ip().into(),
        };
        let connector = TlsConnector::from(tls::client_config(self.trust.as_ref()));
        let connected = connector.connect(name, socket).await;
        let mut stream = connected.map_err(|cause| explain(cause, host))?;
        if stream.get_ref().1.alpn_protocol() != Some(tls::PROTOCOL) {
            let why = format!("it speaks another protocol; {UPGRADE}");
            return Err(Error::Rejected(why));
        }
        let binding = authenticate::binding(stream.get_ref().1);
        let (token, certified) = (self.token.as_ref(), self.trust.is_some());
        authenticate::request(&mut stream, &binding, token, certified, service).await?;
        Ok(stream.into())
    }
}

async fn connect_from(local: Option<IpAddr>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if let Some(ip) = local {
        // Starting from the peer's address keeps the interface of a link-local one.
        let mut local = address;
        local.set_ip(ip);
        local.set_port(0);
        socket.bind(local)?;
    }
    socket.connect(address).await
}

fn explain(cause: io::Error, host: &str) -> Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => Error::Rejected(format!(
            "its certificate is not accepted ({}); the server needs --tls-cert, which must name \
             {host}, and --tls-ca must hold the authority that signed it",
            fault.to_string().escape_default()
        )),
        Some(_) => Error::Rejected(format!("it speaks another protocol ({cause}); {UPGRADE}")),
        None => Error::Unavailable(format!(
            "it hung up during the handshake: it is stopping or busy, or {UPGRADE}"
        )),
    }
}

/// A connection being opened. Dropping it gives up.
#[derive(Debug)]
pub struct Dial {
    outcome: flume::Receiver<Result<Connection>>,
    _task: Task,
}

impl Dial {
    /// The outcome, or `None` if there is none within `timeout`, which may be zero. It is given once.
    pub fn wait(&self, timeout: Duration) -> Option<Result<Connection>> {
        self.outcome.recv_timeout(timeout).ok()
    }
}
