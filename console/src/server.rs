//! HTTP: the page's files for anybody on this host, and `POST /api/…` for those who were let in.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use grainline::Interrupt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::access::{Access, check_site};
use crate::api::Api;
use crate::assets;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 256;
/// For a request's head, for its body, and between requests.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(100);

const JSON: &str = "application/json";
/// Only the page's own files run, no text can become markup, and no other page can frame or load it.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

/// A status, and the reason for it.
type Refusal = (u16, String);

struct Server {
    access: Access,
    api: Arc<Api>,
}

pub(crate) fn run(
    listener: std::net::TcpListener,
    access: Access,
    api: Arc<Api>,
    interrupt: &Interrupt,
) -> io::Result<()> {
    let server = Arc::new(Server { access, api });
    let runtime = (tokio::runtime::Builder::new_current_thread().enable_all()).build()?;
    listener.set_nonblocking(true)?;
    let outcome = runtime.block_on(async {
        let (listener, mut connections) = (TcpListener::from_std(listener)?, JoinSet::new());
        while !interrupt.is_raised() {
            let arrival = timeout(STEP, listener.accept()).await;
            while connections.try_join_next().is_some() {}
            match arrival {
                Ok(Ok((stream, _))) if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(server.clone().connection(stream));
                }
                // Out of descriptors, say. Trying at once would spin.
                Ok(Err(_)) => sleep(STEP).await,
                _ => {}
            }
        }
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

impl Server {
    async fn connection(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let respond = |request| async { Ok::<_, Infallible>(self.respond(request).await) };
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service_fn(respond))
            .await;
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, (media_type, body)) = match self.answer(request).await {
            Ok(answer) => (200, answer),
            Err((status, why)) => (status, (JSON, json!({ "error": why }).to_string())),
        };
        let mut response = Response::builder().status(status);
        for (name, value) in HEADERS.into_iter().chain([("content-type", media_type)]) {
            response = response.header(name, value);
        }
        (response.body(body.into())).expect("the status and headers are valid")
    }

    /// Gives a media type and a body.
    async fn answer(&self, request: Request<Incoming>) -> Result<(&'static str, String), Refusal> {
        let (head, body) = request.into_parts();
        check_site(&head.headers).map_err(|why| (403, why.into()))?;
        let path = head.uri.path();
        if let (&Method::GET, Some((media_type, text))) = (&head.method, assets::find(path)) {
            return Ok((media_type, text.into()));
        }
        let (&Method::POST, Some(name)) = (&head.method, path.strip_prefix("/api/")) else {
            return Err((404, "there is no such page".into()));
        };
        let locked = || (401, "open the newest link that the console printed".into());
        if name == "session" {
            let credential = self.access.exchange(&head.headers).ok_or_else(locked)?;
            return Ok((JSON, json!(credential).to_string()));
        } else if !self.access.admits(&head.headers) {
            return Err(locked());
        }
        let body = timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
        let body = (body.map_err(|_| (408, "the body took more than 10 s".into()))?)
            .map_err(|_| (413, "the body is cut short, or longer than 64 KiB".into()))?
            .to_bytes();
        let (api, name) = (self.api.clone(), name.to_owned());
        match tokio::task::spawn_blocking(move || api.answer(&name, &body)).await {
            Ok(Ok(answer)) => Ok((JSON, answer)),
            Ok(Err(cause)) => Err((400, format!("{cause:#}"))),
            Err(cause) => Err((500, cause.to_string())),
        }
    }
}
