//! Accepts connections, within limits of number, size and time.

use std::convert::Infallible;
use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Stream;
use super::admission::{Admission, Pass};
use super::api::{Api, Ends, Service};
use crate::rate::Log;
use crate::{Error, Result, TlsIdentity, Token};

/// The request line and headers together.
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// For the TLS handshake, for each request head, and between requests.
const PATIENCE: Duration = Duration::from_secs(5);
/// Ends connections that never read their answers. A session is not bound by it.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
/// Pullers dial a frozen server several times a second; the queue must outlast that.
const BACKLOG: i32 = 4096;

const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\
    retry-after: 1\r\ncontent-type: application/json\r\n\r\n{\"error\":\"too many connections\"}\n";

/// Where a control API listens and whom it admits.
#[derive(Debug, Clone)]
pub struct ApiOptions {
    address: String,
    token: Option<Token>,
    no_auth: bool,
    tls: Option<TlsIdentity>,
}

impl ApiOptions {
    /// Listens on `HOST:PORT`. Port 0 takes any free port. An address other than loopback needs
    /// [`token`](Self::token) or [`no_auth`](Self::no_auth).
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            no_auth: false,
            tls: None,
        }
    }

    /// Asks for this token on everything but `/healthz` and `/readyz`.
    #[must_use]
    pub fn token(mut self, token: Token) -> Self {
        self.token = Some(token);
        self
    }

    /// Allows listening beyond loopback without a token.
    #[must_use]
    pub fn no_auth(mut self) -> Self {
        self.no_auth = true;
        self
    }

    /// Speaks HTTPS instead of HTTP.
    #[must_use]
    pub fn tls(mut self, identity: TlsIdentity) -> Self {
        self.tls = Some(identity);
        self
    }
}

/// A bound socket that does not answer yet.
#[derive(Debug)]
pub(crate) struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    options: ApiOptions,
}

impl Listener {
    pub fn bind(options: ApiOptions) -> Result<Self> {
        let failed = || Error::io(format!("cannot listen on {}", options.address));
        let mut addresses: Vec<_> = options
            .address
            .to_socket_addrs()
            .map_err(|cause| {
                Error::Config(format!(
                    "cannot listen on {:?} (HOST:PORT): {cause}",
                    options.address
                ))
            })?
            .collect();
        // Whoever listens on a name expects its IPv4 address to answer.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        if options.token.is_none()
            && !options.no_auth
            && let Some(open) = addresses
                .iter()
                .find(|a| !a.ip().to_canonical().is_loopback())
        {
            return Err(Error::Unguarded(*open));
        }
        let socket = std::net::TcpListener::bind(&addresses[..]).map_err(failed())?;
        rustix::net::listen(&socket, BACKLOG).map_err(|errno| failed()(errno.into()))?;
        socket.set_nonblocking(true).map_err(failed())?;
        let address = socket.local_addr().map_err(failed())?;
        Ok(Self {
            socket,
            address,
            options,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.options.tls.is_some() {
                "https"
            } else {
                "http"
            },
            self.address
        )
    }

    /// Answers requests until dropped.
    pub async fn run(self, service: Arc<dyn Service>) -> Result<Infallible> {
        let socket = TcpListener::from_std(self.socket)
            .map_err(Error::io(format!("cannot listen on {}", self.address)))?;
        let log = Log::with_burst(10);
        let api = Arc::new(Api {
            service,
            token: self.options.token,
            log,
        });
        let admission = Admission::default();
        loop {
            let (stream, remote) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(cause) => {
                    // Out of descriptors, most likely: trying again at once would spin.
                    api.log.warn(format!("cannot accept a connection: {cause}"));
                    sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            let Ok(ends) = Ends::of(&stream) else {
                continue;
            };
            let Some(pass) = admission.connect(ends.remote.ip(), Instant::now()) else {
                api.log
                    .warn(format!("refused {remote}: too many connections"));
                if let (None, Ok(mut stream)) = (&self.options.tls, stream.into_std()) {
                    let _ = stream.write(TOO_MANY);
                }
                continue;
            };
            let serving = serve(stream, ends, pass, api.clone(), self.options.tls.clone());
            tokio::spawn(timeout(CONNECTION_LIFETIME, serving));
            // Lets connections that are already closed give their passes back during a burst.
            tokio::task::yield_now().await;
        }
    }
}

async fn serve(stream: TcpStream, ends: Ends, pass: Pass, api: Arc<Api>, tls: Option<TlsIdentity>) {
    let _ = stream.set_nodelay(true);
    let stream: Box<dyn Stream> = match tls {
        None => Box::new(stream),
        Some(TlsIdentity(acceptor)) => match timeout(PATIENCE, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => Box::new(stream),
            Ok(Err(cause)) if cause.kind() == std::io::ErrorKind::InvalidData => {
                return api
                    .log
                    .warn(format!("no TLS handshake with {}: {cause}", ends.remote));
            }
            _ => return,
        },
    };
    let answer = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(api.answer(request, ends, &pass)))
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), answer)
        .with_upgrades()
        .await;
    if let Err(cause) = served
        && cause.is_parse()
    {
        api.log
            .warn(format!("refused a request from {}: {cause}", ends.remote));
    }
}
