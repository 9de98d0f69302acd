//! Accepts connections on one port, and hands each to the service that it asks for.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::admission::{Admission, Permit};
use crate::authenticate::{self, Answer};
use crate::connection::canonical;
use crate::runtime::{Runtime, Task};
use crate::{
    ByteStream, Connection, Error, HostPort, HttpConnection, Result, ThrottledLog, TlsIdentity,
    Token, tls,
};

/// From accepting a connection to handing it over.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer may ask for a service a moment before this end offers it.
const SERVICE_TIMEOUT: Duration = Duration::from_secs(2);
/// Pullers dial a frozen server several times a second; the queue must outlast that.
const BACKLOG: i32 = 4096;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\
    retry-after: 1\r\ncontent-type: application/json\r\n\r\n{\"error\":\"too many connections\"}\n";
const NEEDS_TLS: &[u8] = b"HTTP/1.1 426 Upgrade Required\r\nconnection: close\r\n\
    content-type: application/json\r\n\r\n\
    {\"error\":\"this port speaks only TLS; an older Grainline must be upgraded\"}\n";
/// The same for a caller that opens with JSON, in the form that such a rank shows to its user.
const NEEDS_TLS_JSON: &[u8] =
    b"{\"refused\":{\"reason\":\"this rank must be upgraded\",\"retry\":false}}\n";

type Handler<T> = Arc<dyn Fn(T) + Send + Sync>;
type Services = watch::Sender<HashMap<String, Handler<Connection>>>;

/// Where to listen, and whom to admit.
#[derive(Clone)]
#[must_use]
pub struct ListenOptions {
    address: String,
    token: Option<Token>,
    no_auth: bool,
    tls: Option<TlsIdentity>,
    http: Option<Handler<HttpConnection>>,
}

impl ListenOptions {
    /// Listens on a [`HostPort`]. One other than loopback needs [`token`](Self::token) or
    /// [`no_auth`](Self::no_auth).
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            no_auth: false,
            tls: None,
            http: None,
        }
    }

    /// The token that both ends must hold.
    pub fn token(mut self, token: impl Into<Option<Token>>) -> Self {
        self.token = token.into();
        self
    }

    /// Allows listening beyond loopback without a token. Connections are still encrypted.
    pub fn no_auth(mut self) -> Self {
        self.no_auth = true;
        self
    }

    /// Presents this certificate in place of a self-signed one, and refuses plain HTTP.
    pub fn tls(mut self, identity: impl Into<Option<TlsIdentity>>) -> Self {
        self.tls = identity.into();
        self
    }

    /// Gives `handler` the connections of HTTP and HTTPS clients. It must not block.
    pub fn http(mut self, handler: impl Fn(HttpConnection) + Send + Sync + 'static) -> Self {
        self.http = Some(Arc::new(handler));
        self
    }
}

impl fmt::Debug for ListenOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ListenOptions({:?})", self.address)
    }
}

/// A listening port. It closes with its last clone; connections that it handed over stay.
#[derive(Clone)]
pub struct Listener {
    address: SocketAddr,
    acceptor: Arc<Acceptor>,
    _task: Arc<Task>,
}

impl Listener {
    /// Starts to listen.
    pub fn bind(options: ListenOptions) -> Result<Self> {
        let address: HostPort = options.address.parse()?;
        let failed = |cause| Error::Config(format!("cannot listen on {address}: {cause}"));
        let mut addresses = address.look_up().map_err(failed)?;
        // Whoever listens on a name expects its IPv4 address to answer.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let open = (addresses.iter()).find(|address| !address.ip().to_canonical().is_loopback());
        if let (Some(&open), None, false) = (open, &options.token, options.no_auth) {
            return Err(Error::Unguarded(open));
        }
        let socket = std::net::TcpListener::bind(&addresses[..]).map_err(failed)?;
        rustix::net::listen(&socket, BACKLOG).map_err(|errno| failed(errno.into()))?;
        socket.set_nonblocking(true).map_err(failed)?;
        let runtime = Runtime::shared().map_err(failed)?;
        let identity = options.tls.clone().unwrap_or_else(TlsIdentity::self_signed);
        let acceptor = Arc::new(Acceptor {
            options,
            tls: identity.0.into(),
            services: Services::default(),
            admission: Admission::new(),
            log: ThrottledLog::with_burst(10),
            runtime: Arc::downgrade(&runtime),
        });
        let address = socket.local_addr().map_err(failed)?;
        let socket = (runtime.enter(|| TcpListener::from_std(socket))).map_err(failed)?;
        Ok(Self {
            address,
            _task: runtime.spawn(acceptor.clone().run(socket)).into(),
            acceptor,
        })
    }

    /// The bound address, with the port that was taken.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address for HTTP clients.
    pub fn url(&self) -> String {
        let secure = self.acceptor.options.tls.is_some();
        format!("http{}://{}", if secure { "s" } else { "" }, self.address)
    }

    /// Gives `handler` each connection that asks for `name`, in place of any earlier handler, until
    /// the result is dropped. It must not block. A dial waits 2 s for a service to appear.
    pub fn service(
        &self,
        name: impl Into<String>,
        handler: impl Fn(Connection) + Send + Sync + 'static,
    ) -> Service {
        let service = Service {
            name: name.into(),
            handler: Arc::new(handler),
            listener: self.clone(),
        };
        let (name, handler) = (service.name.clone(), service.handler.clone());
        (self.acceptor.services).send_modify(|services| drop(services.insert(name, handler)));
        service
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener({})", self.address)
    }
}

/// Keeps a service on offer, and its listener open.
#[must_use]
pub struct Service {
    name: String,
    handler: Handler<Connection>,
    listener: Listener,
}

impl Drop for Service {
    fn drop(&mut self) {
        self.listener.acceptor.services.send_modify(|services| {
            services.retain(|_, handler| !Arc::ptr_eq(handler, &self.handler));
        });
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Service({:?})", self.name)
    }
}

struct Acceptor {
    options: ListenOptions,
    tls: TlsAcceptor,
    services: Services,
    admission: Admission,
    log: ThrottledLog,
    runtime: Weak<Runtime>,
}

impl Acceptor {
    async fn run(self: Arc<Self>, listener: TcpListener) {
        let mut handshakes = JoinSet::new();
        loop {
            let (socket, peer) = match listener.accept().await {
                Ok((socket, peer)) => (socket, canonical(peer)),
                Err(cause) => {
                    // Out of descriptors, most likely: trying again at once would spin.
                    (self.log).warn(format_args!("cannot accept a connection: {cause}"));
                    sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            while handshakes.try_join_next().is_some() {}
            let Some(permit) = self.admission.admit(peer.ip()) else {
                self.refuse(peer, "too many connections");
                // Only to a known HTTP client: a dialer would take it for another protocol.
                if let (Ok(mut socket), mut first) = (socket.into_std(), [0])
                    && socket.peek(&mut first).is_ok()
                    && first != [TLS_HANDSHAKE]
                {
                    let _ = socket.write(TOO_MANY);
                }
                continue;
            };
            let acceptor = self.clone();
            handshakes.spawn(timeout(HANDSHAKE_TIMEOUT, async move {
                tokio::select! {
                    () = permit.evicted() => acceptor.refuse(peer, "too many connections"),
                    outcome = acceptor.accept(socket, peer, permit) => {
                        if let Err(Error::Rejected(why)) = outcome {
                            acceptor.refuse(peer, &why);
                        }
                    }
                }
            }));
            // Lets connections that are already closed give their permits back during a burst.
            tokio::task::yield_now().await;
        }
    }

    fn refuse(&self, peer: SocketAddr, why: &str) {
        self.log.warn(format_args!("refused {peer}: {why}"));
    }

    fn takes_plain_http(&self) -> bool {
        self.options.http.is_some() && self.options.tls.is_none()
    }

    async fn accept(&self, mut socket: TcpStream, peer: SocketAddr, permit: Permit) -> Result<()> {
        socket.set_nodelay(true)?;
        let mut first = [0];
        let (1, Some(runtime)) = (socket.peek(&mut first).await?, self.runtime.upgrade()) else {
            return Ok(());
        };
        let encrypted = first == [TLS_HANDSHAKE];
        let stream: Box<dyn ByteStream> = if encrypted {
            self.admission.pace(peer.ip()).await;
            let stream = self
                .tls
                .accept(socket)
                .await
                .map_err(|cause| match cause.kind() {
                    std::io::ErrorKind::InvalidData => {
                        Error::Rejected(format!("no TLS handshake: {cause}"))
                    }
                    _ => cause.into(),
                })?;
            if stream.get_ref().1.alpn_protocol() == Some(tls::PROTOCOL) {
                return self.authenticate(stream, peer, runtime).await;
            }
            Box::new(stream)
        } else if self.takes_plain_http() {
            Box::new(socket)
        } else {
            let answer = if first == *b"{" {
                NEEDS_TLS_JSON
            } else {
                NEEDS_TLS
            };
            socket.write_all(answer).await?;
            let why = "it does not speak TLS; if it is an older Grainline, upgrade it";
            return Err(Error::Rejected(why.into()));
        };
        if let Some(handler) = &self.options.http {
            handler(HttpConnection {
                stream,
                encrypted,
                peer,
                held: (permit, runtime),
            });
        }
        Ok(())
    }

    async fn authenticate(
        &self,
        mut stream: TlsStream<TcpStream>,
        peer: SocketAddr,
        runtime: Arc<Runtime>,
    ) -> Result<()> {
        let local = canonical(stream.get_ref().0.local_addr()?);
        let binding = authenticate::binding(stream.get_ref().1);
        let token = self.options.token.as_ref();
        let (name, accepted) = authenticate::challenge(&mut stream, &binding, token).await?;
        let Ok(Some(handler)) = timeout(SERVICE_TIMEOUT, self.handler(&name)).await else {
            return authenticate::write(&mut stream, &Answer::NoSuchService).await;
        };
        authenticate::write(&mut stream, &accepted).await?;
        handler(Connection {
            stream: Box::new(stream.into()),
            local,
            peer,
            runtime,
        });
        Ok(())
    }

    async fn handler(&self, name: &str) -> Option<Handler<Connection>> {
        let mut services = self.services.subscribe();
        let offered = services.wait_for(|all| all.contains_key(name)).await;
        offered.ok()?.get(name).cloned()
    }
}
