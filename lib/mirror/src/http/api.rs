//! Checks each request and answers the routes that both ends have.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde_json::json;
use tokio::net::TcpStream;

use super::admission::{Class, Pass};
use super::metrics;
use crate::rate::Log;
use crate::{FlowSummary, Status, Token};

pub(crate) type Request = hyper::Request<Incoming>;
pub(crate) type Response = hyper::Response<Full<Bytes>>;

/// The addresses of a control connection. They also say which interface leads to the peer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    pub fn of(stream: &TcpStream) -> std::io::Result<Self> {
        // A socket on `[::]` shows IPv4 peers as mapped addresses, which libfabric does not take.
        let plain = |mut address: SocketAddr| {
            address.set_ip(address.ip().to_canonical());
            address
        };
        Ok(Self {
            local: plain(stream.local_addr()?),
            remote: plain(stream.peer_addr()?),
        })
    }
}

/// What a server or puller shows through the API.
pub(crate) trait Service: Send + Sync {
    /// Why this end cannot do its job at present, if it cannot.
    fn unready(&self) -> Option<&'static str>;

    fn status(&self) -> Status;

    fn flows(&self) -> Vec<FlowSummary>;

    /// Answers an authorized GET for a path that only this end has.
    fn route(self: Arc<Self>, _request: Request, _ends: Ends) -> Option<Response> {
        None
    }
}

pub(super) struct Api {
    pub service: Arc<dyn Service>,
    pub token: Option<Token>,
    pub log: Log,
}

impl Api {
    pub fn answer(&self, request: Request, ends: Ends, pass: &Pass) -> Response {
        let presented = request.headers().get(header::AUTHORIZATION);
        let class = match (request.uri().path(), &self.token) {
            ("/healthz" | "/readyz", _) => Class::Probe,
            (_, Some(token)) if !token.admits(presented) => Class::Stranger,
            _ => Class::Authorized,
        };
        // Neither the path nor the headers are logged: either may hold a token.
        let refuse = |status, why: &str, name: HeaderName, value| {
            self.log
                .warn(format!("refused a request from {}: {why}", ends.remote));
            let mut response = refusal(status, why);
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
            response
        };
        if !pass.request(class, Instant::now()) {
            let why = "more than 100 requests a second";
            return refuse(StatusCode::TOO_MANY_REQUESTS, why, header::RETRY_AFTER, "1");
        }
        if let Class::Stranger = class {
            let why = "the token is missing or wrong";
            return refuse(
                StatusCode::UNAUTHORIZED,
                why,
                header::WWW_AUTHENTICATE,
                "Bearer",
            );
        }
        if !request.body().is_end_stream() {
            let why = "no request takes a body";
            return refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                why,
                header::CONNECTION,
                "close",
            );
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let why = "only GET and HEAD are allowed";
            return refuse(
                StatusCode::METHOD_NOT_ALLOWED,
                why,
                header::ALLOW,
                "GET, HEAD",
            );
        }
        self.route(request, ends)
    }

    fn route(&self, request: Request, ends: Ends) -> Response {
        let service = &self.service;
        match request.uri().path() {
            "/" | "/v1" => json(&json!({
                "version": env!("CARGO_PKG_VERSION"),
                "protocol": crate::protocol::VERSION,
                "paths": ["/v1/flows", "/v1/links", "/healthz", "/readyz", "/metrics"],
            })),
            "/healthz" => json(&json!({ "status": "ok" })),
            "/readyz" => match service.unready() {
                None => json(&json!({ "status": "ready" })),
                Some(why) => refusal(StatusCode::SERVICE_UNAVAILABLE, why),
            },
            "/v1/flows" => json(&json!({ "flows": service.flows() })),
            "/v1/links" => json(&service.status()),
            "/metrics" => respond(
                metrics::CONTENT_TYPE,
                metrics::render(service.status()).into(),
            ),
            _ => service.clone().route(request, ends).unwrap_or_else(|| {
                refusal(StatusCode::NOT_FOUND, "no such path; GET / lists them")
            }),
        }
    }
}

pub(crate) fn json(value: &impl Serialize) -> Response {
    let mut body = serde_json::to_string_pretty(value).expect("answers have only string keys");
    body.push('\n');
    json_text(&body)
}

pub(crate) fn json_text(body: &str) -> Response {
    respond("application/json", crate::text::printable_json(body).into())
}

pub(crate) fn refusal(status: StatusCode, why: &str) -> Response {
    let mut response = json(&json!({ "error": why }));
    *response.status_mut() = status;
    response
}

fn respond(content_type: &'static str, body: Vec<u8>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}
