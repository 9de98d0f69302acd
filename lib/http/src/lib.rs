//! The HTTP/1 server under the control API, the NMOS node and the console. This crate's Rust API
//! is internal.
//!
//! It bounds the memory and the time that a client can take. Who is let in is the caller's affair.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub use hyper::body::Body;
pub use hyper::http::uri::Authority;
pub use hyper::{Method, StatusCode, header};

/// A request whose body has not been read.
pub type Request = hyper::Request<Incoming>;
/// A whole answer.
pub type Response = hyper::Response<Full<Bytes>>;
/// A status from 400 up, and the reason for it.
pub type Refusal = (u16, String);

/// What one connection may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The request line and headers together.
    pub head_bytes: usize,
    /// A request's body.
    pub body_bytes: usize,
    /// For a request's head, for its body, and between requests.
    pub read_timeout: Duration,
    /// Ends connections that never read their answers. In the last `read_timeout` of it, a
    /// connection takes no further request.
    pub lifetime: Duration,
}

impl Limits {
    /// Serves a port for ever. A connection takes one of the permits that `places` gives for its
    /// client, and is closed at once if none is free.
    pub async fn serve_port<F: Future<Output = Response> + Send>(
        self,
        listener: TcpListener,
        places: impl Fn(IpAddr) -> Arc<Semaphore>,
        respond: impl Fn(Request, IpAddr) -> F + Clone + Send + Sync + 'static,
    ) {
        loop {
            let Ok((stream, client)) = listener.accept().await else {
                // Out of descriptors, say. Trying at once would spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if let Ok(place) = places(client.ip()).try_acquire_owned() {
                let _ = stream.set_nodelay(true);
                let respond = respond.clone();
                tokio::spawn(async move {
                    let respond = |request| respond(request, client.ip());
                    let _ = self.serve_connection(stream, respond).await;
                    drop(place);
                });
            }
        }
    }

    /// Answers the requests of one connection.
    pub async fn serve_connection<F: Future<Output = Response>>(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        respond: impl Fn(Request) -> F,
    ) -> hyper::Result<()> {
        let service = service_fn(|request| {
            let response = respond(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.read_timeout)
            .max_buf_size(self.head_bytes)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        let open_for = self.lifetime.saturating_sub(self.read_timeout);
        if let Ok(outcome) = timeout(open_for, &mut connection).await {
            return outcome;
        }
        connection.as_mut().graceful_shutdown();
        (timeout(self.read_timeout, connection).await).unwrap_or(Ok(()))
    }

    /// Reads a request's body, and has `answer` deal with the whole on a thread where it may block.
    pub async fn with_body<T: Send + 'static>(
        self,
        request: Request,
        answer: impl FnOnce(&Method, &str, &[u8]) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (head, body) = request.into_parts();
        let (time, bytes) = (self.read_timeout, self.body_bytes);
        let too_long = |_| format!("the body is cut short, or longer than {} KiB", bytes >> 10);
        let body = (timeout(time, Limited::new(body, bytes).collect()).await)
            .map_err(|_| (408, format!("the body took more than {time:?}")))?
            .map_err(|cause| (413, too_long(cause)))?
            .to_bytes();
        let answer = move || answer(&head.method, head.uri.path(), &body);
        (tokio::task::spawn_blocking(answer).await).map_err(|cause| (500, cause.to_string()))
    }
}

/// An answer that no cache keeps, and that no browser takes for another media type.
pub fn response(status: u16, media_type: &'static str, body: String) -> Response {
    let response = hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, media_type)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store");
    (response.body(body.into())).expect("the status and headers are valid")
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    const LIMITS: Limits = Limits {
        head_bytes: 8 << 10,
        body_bytes: 1 << 10,
        read_timeout: Duration::from_secs(60),
        lifetime: Duration::MAX,
    };

    async fn echo(limits: Limits, request: Request) -> Response {
        let answer = limits.with_body(request, |_, _, body| (200, body.len().to_string()));
        let (status, text) = answer.await.unwrap_or_else(|refusal| refusal);
        response(status, "text/plain", text)
    }

    /// The status line that answers a POST which announces one length and brings another.
    async fn post(limits: Limits, padding: usize, announced: usize, sent: usize) -> String {
        let (mut client, server) = duplex(1 << 20);
        let (padding, body) = ("x".repeat(padding), "x".repeat(sent));
        let request = format!(
            "POST / HTTP/1.1\r\nConnection: close\r\nX: {padding}\r\n\
             Content-Length: {announced}\r\n\r\n{body}"
        );
        client.write_all(request.as_bytes()).await.unwrap();
        let _ = (LIMITS.serve_connection(server, |request| echo(limits, request))).await;
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        answer[9..12].into()
    }

    #[tokio::test]
    async fn heads_and_bodies_are_bounded_in_size_and_time() {
        assert_eq!(post(LIMITS, 0, 1024, 1024).await, "200");
        assert_eq!(post(LIMITS, 0, 1025, 1025).await, "413");
        assert_eq!(post(LIMITS, 64 << 10, 0, 0).await, "431");
        let hasty = Limits {
            read_timeout: Duration::from_millis(20),
            ..LIMITS
        };
        assert_eq!(post(hasty, 0, 2, 1).await, "408");
    }

    #[tokio::test]
    async fn a_client_that_never_reads_its_answer_is_dropped() {
        let (mut client, server) = duplex(64);
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let limits = Limits {
            read_timeout: Duration::from_millis(100),
            lifetime: Duration::from_millis(300),
            ..LIMITS
        };
        let serving = limits.serve_connection(server, |request| echo(limits, request));
        assert!(timeout(Duration::from_secs(60), serving).await.is_ok());
    }
}
