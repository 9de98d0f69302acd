//! HTTP: the page's files for anybody on this host, and `POST /api/…` for those who were let in.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use grainline::Interrupt;
use grainline_http::header::HeaderValue;
use grainline_http::{Limits, Method, Refusal, Request, Response};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::access::{Access, check_site};
use crate::api::Api;
use crate::assets;

const LIMITS: Limits = Limits {
    head_bytes: 64 << 10,
    body_bytes: 64 << 10,
    read_timeout: Duration::from_secs(10),
    lifetime: Duration::MAX,
};
const MAX_CONNECTIONS: usize = 256;

const JSON: &str = "application/json";
/// Only the page's own files run, no text can become markup, and no other page can frame or load it.
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
];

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
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        tokio::spawn(LIMITS.serve_port(
            TcpListener::from_std(listener)?,
            move |_| places.clone(),
            move |request, _| server.clone().respond(request),
        ));
        while !interrupt.is_raised() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

impl Server {
    async fn respond(self: Arc<Self>, request: Request) -> Response {
        let (status, (media_type, body)) = match self.answer(request).await {
            Ok(answer) => (200, answer),
            Err((status, why)) => (status, (JSON, json!({ "error": why }).to_string())),
        };
        let mut response = grainline_http::response(status, media_type, body);
        for (name, value) in HEADERS {
            (response.headers_mut()).insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// Gives a media type and a body.
    async fn answer(&self, request: Request) -> Result<(&'static str, String), Refusal> {
        let (method, path, headers) = (request.method(), request.uri().path(), request.headers());
        check_site(headers).map_err(|why| (403, why.into()))?;
        if let (&Method::GET, Some((media_type, text))) = (method, assets::find(path)) {
            return Ok((media_type, text.into()));
        }
        let (&Method::POST, Some(name)) = (method, path.strip_prefix("/api/")) else {
            return Err((404, "there is no such page".into()));
        };
        let locked = || (401, "open the newest link that the console printed".into());
        if name == "session" {
            let credential = self.access.exchange(headers).ok_or_else(locked)?;
            return Ok((JSON, json!(credential).to_string()));
        } else if !self.access.admits(headers) {
            return Err(locked());
        }
        let (api, name) = (self.api.clone(), name.to_owned());
        let answer = LIMITS.with_body(request, move |_, _, body| api.answer(&name, body));
        let answer = answer.await?.map_err(|cause| (400, format!("{cause:#}")))?;
        Ok((JSON, answer))
    }
}
