//! Opens a session with a server.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_rustls::rustls::{self, pki_types::ServerName};

use super::resolve::Resolver;
use super::source::ServerAddress;
use crate::http::{Ends, Stream};
use crate::protocol::{SESSION_PATH, UPGRADE};
use crate::{TlsTrust, Token};

/// The pace of attempts. The kernel repeats an unanswered SYN only after a second, and then ever
/// more slowly, so a path that comes back is found by a new attempt, not by an old one.
pub(super) const RETRY: Duration = Duration::from_millis(200);
/// How long overlapping attempts go on before the name is looked up again.
const ROUND: Duration = Duration::from_secs(2);
const MAX_REFUSAL_BYTES: usize = 4096;

/// Why there is no session.
#[derive(Debug)]
pub(super) enum Failure {
    /// The server is away or busy.
    Transient(String),
    /// The two ends are set up in ways that do not fit.
    Rejected(String),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Transient(cause.to_string())
    }
}

pub(super) struct Dialer {
    pub server: ServerAddress,
    pub token: Option<Token>,
    pub trust: Option<TlsTrust>,
}

impl Dialer {
    /// `patience` bounds the wait for the server's answer, once it has accepted the connection.
    pub async fn dial(
        &self,
        resolver: &mut Resolver,
        patience: Duration,
    ) -> Result<(TokioIo<Upgraded>, Ends), Failure> {
        let addresses = resolver
            .resolve(&self.server.host, self.server.port)
            .await?;
        let stream = timeout(ROUND, connect(addresses))
            .await
            .map_err(|_| Failure::Transient("no answer".into()))??;
        stream.set_nodelay(true)?;
        let ends = Ends::of(&stream)?;
        // Dialling a free port of our own host often enough ends up connecting it to itself.
        if ends.local == ends.remote {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        let session = timeout(patience, async {
            self.upgrade(self.secure(stream).await?).await
        })
        .await
        .map_err(|_| Failure::Transient("it accepts connections but does not answer".into()))??;
        Ok((TokioIo::new(session), ends))
    }

    async fn secure(&self, stream: TcpStream) -> Result<Box<dyn Stream>, Failure> {
        let Some(TlsTrust(connector)) = &self.trust else {
            return Ok(Box::new(stream));
        };
        let name = ServerName::try_from(self.server.host.clone())
            .map_err(|cause| Failure::Rejected(format!("TLS cannot check this host: {cause}")))?;
        match connector.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(
                match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => Failure::Rejected(format!(
                        "{cause}; --tls-ca must hold the authority that signed it, and it must name {}",
                        self.server.host
                    )),
                    Some(_) => Failure::Rejected(format!(
                        "no TLS handshake ({cause}); does the server have --tls-cert?"
                    )),
                    None => cause.into(),
                },
            ),
        }
    }

    async fn upgrade(&self, stream: Box<dyn Stream>) -> Result<Upgraded, Failure> {
        let mut request = Request::get(SESSION_PATH)
            .header(header::HOST, self.server.to_string())
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, UPGRADE);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token.header());
        }
        let request = request
            .body(Empty::<Bytes>::new())
            .expect("the host is a valid authority");
        let (mut client, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(broken)?;
        // Dropping the set ends the task, and closes the connection if it was not upgraded.
        let mut driver = JoinSet::new();
        driver.spawn(connection.with_upgrades());
        let response = client.send_request(request).await.map_err(broken)?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => hyper::upgrade::on(response).await.map_err(broken),
            StatusCode::UNAUTHORIZED if self.token.is_some() => Err(Failure::Rejected(
                "the server refused the token; give both ends the same --token-file".into(),
            )),
            StatusCode::UNAUTHORIZED => Err(Failure::Rejected(
                "the server wants a token; give --token-file".into(),
            )),
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::Transient(explanation(response).await))
            }
            _ => Err(Failure::Rejected(format!(
                "{}; is it a `grainline serve` of a matching version?",
                explanation(response).await
            ))),
        }
    }
}

fn broken(cause: hyper::Error) -> Failure {
    if cause.is_parse() {
        Failure::Rejected("its answer is not HTTP; if it has TLS, give --tls-ca or https://".into())
    } else {
        Failure::Transient(cause.to_string())
    }
}

async fn explanation(response: Response<Incoming>) -> String {
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_REFUSAL_BYTES)
        .collect()
        .await;
    let answer: Option<serde_json::Value> = body
        .ok()
        .and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
    match answer.as_ref().and_then(|answer| answer["error"].as_str()) {
        Some(why) => format!("it answered {status}: {}", crate::text::printable(why)),
        None => format!("it answered {status}"),
    }
}

/// Tries all `addresses` each [`RETRY`] until one connects or no attempt is left open.
async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = JoinSet::new();
    let mut pace = interval(RETRY);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = pace.tick() => {
                for &address in addresses.iter().take(8) {
                    attempts.spawn(TcpStream::connect(address));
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
