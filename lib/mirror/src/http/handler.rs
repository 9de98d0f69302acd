//! Checks each request, and answers it.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use grainline::FlowId;
use grainline_http::header::{self, HeaderValue};
use grainline_http::{Body, Limits, Method, Request, Response, StatusCode, response};
use grainline_session::{RateLimit, ThrottledLog, network_of};
use serde::Serialize;
use serde_json::json;

use super::{ApiExtension, ApiOptions, ApiRequest, metrics};
use crate::catalog::Catalog;
use crate::{Status, Token};

pub(super) const LIMITS: Limits = Limits {
    head_bytes: 16 << 10,
    // Only an extension takes a body. This is room for a definition.
    body_bytes: 1 << 20,
    read_timeout: Duration::from_secs(5),
    lifetime: Duration::from_secs(60),
};

const PATHS: [&str; 5] = ["/v1/flows", "/v1/links", "/healthz", "/readyz", "/metrics"];

const WRONG_TOKEN: &str = "the token is missing or wrong";
const ONLY_THE_MONITOR_TOKEN: &str = "beyond loopback, plain HTTP takes only the token of \
    --monitor-token-file, since anyone on the way can read it; if you sent the main token, which \
    is the key to the media, replace it";
const OLD_PULLER: &str = "this server runs a newer Grainline, whose sessions are encrypted; \
    upgrade the puller";

/// What a server or puller shows through the API.
pub(crate) trait StatusSource: Send + Sync {
    /// Whether a thread that media depends on has stopped making progress.
    fn is_stuck(&self) -> bool;

    /// Why this end cannot do its job at present, if it cannot.
    fn unready(&self) -> Option<&'static str>;

    fn status(&self) -> Status;

    /// The source flows that it offers or has selected.
    fn catalog(&self) -> Arc<Catalog>;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Client {
    pub address: SocketAddr,
    pub encrypted: bool,
}

/// Kinds of request with separate allowances, so that a flood without a token starves neither the
/// holders of one nor a health probe behind the same address. Right and wrong tokens share one, or
/// a right guess would stand out among the refusals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    Probe,
    WithToken,
    WithoutToken,
}

pub(crate) struct Handler {
    options: ApiOptions,
    source: Arc<dyn StatusSource>,
    requests: RateLimit<(IpAddr, Class)>,
    log: ThrottledLog,
}

impl Handler {
    pub fn new(options: ApiOptions, source: Arc<dyn StatusSource>) -> Self {
        Self {
            options,
            source,
            requests: RateLimit::new(200, Duration::from_millis(10)),
            log: ThrottledLog::with_burst(10),
        }
    }

    /// Neither the path nor the headers are logged: either may hold a token.
    pub(super) fn log_refusal(&self, client: Client, why: impl Display) {
        (self.log).warn(format!("refused a request from {}: {why}", client.address));
    }

    pub(super) async fn answer(&self, request: Request, client: Client) -> Response {
        let path = request.uri().path();
        let is_private = client.encrypted || client.address.ip().is_loopback();
        let class = match path {
            "/healthz" | "/readyz" => Class::Probe,
            _ if request.headers().contains_key(header::AUTHORIZATION) => Class::WithToken,
            _ => Class::WithoutToken,
        };
        let allowance = (network_of(client.address.ip()), class);
        let (status, why, name, value) = if !self.requests.allows(&allowance) {
            let why = "more than 100 requests a second";
            (StatusCode::TOO_MANY_REQUESTS, why, header::RETRY_AFTER, "1")
        } else if path == "/v1/session" {
            let status = StatusCode::UPGRADE_REQUIRED;
            (status, OLD_PULLER, header::UPGRADE, "grainline/2")
        } else if class != Class::Probe && !self.admits(&request, is_private) {
            // The same whatever was sent, so that the answer confirms no guess at the main token.
            let why = match is_private {
                true => WRONG_TOKEN,
                false => ONLY_THE_MONITOR_TOKEN,
            };
            let name = header::WWW_AUTHENTICATE;
            (StatusCode::UNAUTHORIZED, why, name, "Bearer")
        } else if let Some(extension) = self.extension_for(path) {
            let may_change = self.may_change(&request, is_private);
            return extended(extension, request, may_change).await;
        } else if !request.body().is_end_stream() {
            let (status, why) = (StatusCode::PAYLOAD_TOO_LARGE, "this path takes no body");
            (status, why, header::CONNECTION, "close")
        } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let why = "only GET and HEAD are allowed";
            let status = StatusCode::METHOD_NOT_ALLOWED;
            (status, why, header::ALLOW, "GET, HEAD")
        } else {
            return self.get(path);
        };
        self.log_refusal(client, why);
        let mut response = refusal(status, why);
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
        response
    }

    fn admits(&self, request: &Request, is_private: bool) -> bool {
        let (main, monitor) = (&self.options.token, &self.options.monitor_token);
        (main.is_none() && monitor.is_none())
            || presents(request, monitor)
            || (is_private && presents(request, main))
    }

    /// A browser says where a page that sends a change is from, whatever name leads it here.
    fn may_change(&self, request: &Request, is_private: bool) -> bool {
        let options = &self.options;
        let takes_anyone = options.no_auth && options.monitor_token.is_none();
        match options.token {
            Some(_) => is_private && presents(request, &options.token),
            None => takes_anyone && !request.headers().contains_key(header::ORIGIN),
        }
    }

    fn extension_for(&self, path: &str) -> Option<Arc<dyn ApiExtension>> {
        let is_under = |root: &&str| {
            (path.strip_prefix(root)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        (self.options.extension.clone()).filter(|extension| extension.paths().iter().any(is_under))
    }

    fn status(&self) -> Status {
        let mut status = self.source.status();
        (status.links).extend(self.options.extension.iter().flat_map(|more| more.links()));
        status
    }

    fn get(&self, path: &str) -> Response {
        let (source, extension) = (&self.source, self.options.extension.as_deref());
        let probe = |fault: Option<&str>, status: &str| match fault {
            None => json(&json!({ "status": status })),
            Some(why) => refusal(StatusCode::SERVICE_UNAVAILABLE, why),
        };
        let stuck = || (source.is_stuck()).then_some("a thread that media depends on is stuck");
        match path {
            "/" | "/v1" => json(&json!({
                "version": env!("CARGO_PKG_VERSION"),
                "protocol": crate::messages::VERSION,
                "paths": ([&PATHS[..], extension.map_or(&[][..], ApiExtension::paths)].concat()),
            })),
            "/healthz" => probe(stuck(), "ok"),
            "/readyz" => probe(stuck().or_else(|| source.unready()), "ready"),
            "/v1/flows" => {
                let catalog = source.catalog();
                let flows: Vec<_> = catalog.values().map(|flow| &flow.summary).collect();
                json(&json!({ "flows": flows }))
            }
            "/v1/links" => json(&self.status()),
            "/metrics" => {
                let dropped = (self.options.dropped_log_lines)();
                let page = metrics::render(self.status(), dropped, self.options.extension.clone());
                response(200, metrics::CONTENT_TYPE, page)
            }
            _ => match path.strip_prefix("/v1/flows/").map(str::parse::<FlowId>) {
                None => refusal(StatusCode::NOT_FOUND, "no such path; GET / lists them"),
                Some(Err(_)) => refusal(StatusCode::BAD_REQUEST, "a flow id is a UUID"),
                Some(Ok(id)) => match source.catalog().get(&id) {
                    Some(flow) => json_text(&flow.definition),
                    None => refusal(StatusCode::NOT_FOUND, "no such flow"),
                },
            },
        }
    }
}

fn presents(request: &Request, token: &Option<Token>) -> bool {
    let presented = (request.headers().get(header::AUTHORIZATION))
        .and_then(|value| value.as_bytes().split_at_checked(7))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
    (token.as_ref().zip(presented))
        .is_some_and(|(token, (_, secret))| token.matches(secret.trim_ascii()))
}

async fn extended(
    extension: Arc<dyn ApiExtension>,
    request: Request,
    may_change: bool,
) -> Response {
    let answer = LIMITS.with_body(request, move |method, path, body| {
        extension.answer(&ApiRequest {
            method: method.as_str().replace("HEAD", "GET"),
            path: path.into(),
            body: body.into(),
            may_change,
        })
    });
    match answer.await.flatten() {
        Ok(value) => json(&value),
        Err((status, why)) => refusal(status.try_into().unwrap_or(StatusCode::BAD_REQUEST), &why),
    }
}

fn json(value: &impl Serialize) -> Response {
    let body = serde_json::to_string_pretty(value).expect("answers have only string keys");
    json_text(&(body + "\n"))
}

fn json_text(body: &str) -> Response {
    let body = grainline::text::decode(body.as_bytes()).unwrap_or_default();
    response(
        200,
        "application/json",
        grainline::text::printable_json(&body),
    )
}

fn refusal(status: StatusCode, why: &str) -> Response {
    let mut response = json(&json!({ "error": why }));
    *response.status_mut() = status;
    response
}
