//! Admits HTTP clients, and frames their requests and answers.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use grainline::text::printable_json;
use grainline_http::header::{self, HeaderValue};
use grainline_http::{Authority, Limits, Method, Request, Response};
use grainline_session::{RateLimit, ThrottledLog};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::error::Refusal;
use crate::node_model::NodeModel;
use crate::{NmosOptions, api};

const LIMITS: Limits = Limits {
    head_bytes: 16 << 10,
    body_bytes: 1 << 20,
    read_timeout: Duration::from_secs(10),
    lifetime: Duration::from_secs(70),
};
const MAX_CONNECTIONS: usize = 256;
/// Those who are only to be told no have places of their own, so they take none from a controller.
const MAX_REFUSED_CONNECTIONS: usize = 16;
const METHODS: &str = "GET, HEAD, OPTIONS, PATCH, POST, PUT";
const HEADERS: &str = "Content-Type, Accept";

struct Server {
    options: Arc<NmosOptions>,
    model: Arc<Mutex<NodeModel>>,
    requests: RateLimit<IpAddr>,
    log: ThrottledLog,
}

pub(crate) async fn serve(
    listener: TcpListener,
    options: Arc<NmosOptions>,
    model: Arc<Mutex<NodeModel>>,
) {
    let server = Arc::new(Server {
        options: options.clone(),
        model,
        requests: RateLimit::new(5000, Duration::from_millis(1)),
        log: ThrottledLog::with_burst(10),
    });
    let places = [MAX_REFUSED_CONNECTIONS, MAX_CONNECTIONS].map(|n| Arc::new(Semaphore::new(n)));
    let places = move |client| places[usize::from(options.admits(client))].clone();
    let respond = move |request, client| server.clone().respond(request, client);
    LIMITS.serve_port(listener, places, respond).await;
}

impl Server {
    async fn respond(self: Arc<Self>, request: Request, client: IpAddr) -> Response {
        let text = HeaderValue::from_static;
        let (answer, headers) = match self.admit(&request, client) {
            Ok(origin) => {
                let headers = vec![
                    (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
                    (header::ACCESS_CONTROL_ALLOW_METHODS, text(METHODS)),
                    (header::ACCESS_CONTROL_ALLOW_HEADERS, text(HEADERS)),
                ];
                (self.answer(request, client).await, headers)
            }
            Err(why) => {
                (self.log).warn(format!("refused an NMOS request from {client}: {why}"));
                let headers = vec![(header::CONNECTION, text("close"))];
                (Err(Refusal::new(403, why)), headers)
            }
        };
        let (status, body) = answer.unwrap_or_else(|refusal| (refusal.0, refusal.json()));
        let body = printable_json(&body.to_string());
        let mut response = grainline_http::response(status, "application/json", body);
        response.headers_mut().extend(headers);
        response
    }

    /// Gives the origin that may read the answer.
    fn admit(&self, request: &Request, client: IpAddr) -> Result<HeaderValue, &str> {
        if !self.options.admits(client) {
            return Err("this address is in no network of --nmos-allow");
        }
        let text = |name| (request.headers().get(name)).map(|v| v.to_str().unwrap_or_default());
        let host = text(header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = host.map_or(String::new(), |host| host.host().to_ascii_lowercase());
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if !is_address && !self.is_own_name(host.trim_end_matches('.')) {
            return Err("use the node's address, or give this name to --nmos or --nmos-origin");
        }
        let is_json = text(header::CONTENT_TYPE).is_some_and(|t| t.starts_with("application/json"));
        let is_listed = |site: &str| {
            site.parse()
                .is_ok_and(|o| self.options.origins.contains(&o))
        };
        // A browser states the origin of every request that could change something.
        match text(header::ORIGIN) {
            None => Ok(HeaderValue::from_static("*")),
            Some(site) if is_listed(site) => Ok(request.headers()[header::ORIGIN].clone()),
            // Tools state this, but so can any page. A browser asks before it sends JSON or a PATCH
            // to an address that is not the page's own, and takes another origin for a no.
            Some("null") if is_address && (is_json || request.method() != Method::POST) => {
                Ok(HeaderValue::from_static("https://no-page.invalid"))
            }
            Some(_) => Err("a web page needs its site named with --nmos-origin"),
        }
    }

    /// A site can point its own name at this host, and its page then reads with no origin stated.
    fn is_own_name(&self, name: &str) -> bool {
        let (listen, _) = self.options.listen.rsplit_once(':').unwrap_or_default();
        !name.contains('.')
            || name.ends_with(".local")
            || name.eq_ignore_ascii_case(listen)
            || self.options.origins.iter().any(|site| site.host == name)
    }

    async fn answer(&self, request: Request, client: IpAddr) -> Result<(u16, Value), Refusal> {
        if !self.requests.allows(&client) {
            return Err(Refusal::new(429, "more than 1,000 requests a second"));
        }
        let model = self.model.clone();
        let answer = LIMITS.with_body(request, move |method, path, body| {
            api::answer(&model, method, path, body)
        });
        answer.await.map_err(|(status, why)| Refusal(status, why))?
    }
}
