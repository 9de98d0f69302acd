//! Admits HTTP clients, and frames their requests and answers.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use grainline::text::printable_json;
use grainline_session::{RateLimit, ThrottledLog};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::error::Refusal;
use crate::node_model::NodeModel;
use crate::{Options, api};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_CONNECTIONS: usize = 256;
/// Those who are only to be told no have places of their own, so they take none from a controller.
const MAX_REFUSED_CONNECTIONS: usize = 16;
/// For a request's head, for its body, and between requests.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// After this a connection takes no further request.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
const METHODS: &str = "GET, HEAD, OPTIONS, PATCH, POST, PUT";

struct Server {
    options: Arc<Options>,
    model: Arc<Mutex<NodeModel>>,
    requests: RateLimit<IpAddr>,
    log: ThrottledLog,
}

pub(crate) async fn serve(
    listener: TcpListener,
    options: Arc<Options>,
    model: Arc<Mutex<NodeModel>>,
) {
    let server = Arc::new(Server {
        options,
        model,
        requests: RateLimit::new(5000, Duration::from_millis(1)),
        log: ThrottledLog::with_burst(10),
    });
    let places = [MAX_REFUSED_CONNECTIONS, MAX_CONNECTIONS].map(|n| Arc::new(Semaphore::new(n)));
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let places = &places[usize::from(server.options.admits(client.ip()))];
        if let Ok(place) = places.clone().try_acquire_owned() {
            let server = server.clone();
            tokio::spawn(async move {
                server.connection(stream, client.ip()).await;
                drop(place);
            });
        }
    }
}

impl Server {
    async fn connection(&self, stream: TcpStream, client: IpAddr) {
        let _ = stream.set_nodelay(true);
        let respond =
            |request| async move { Ok::<_, Infallible>(self.respond(request, client).await) };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service_fn(respond));
        let mut connection = std::pin::pin!(connection);
        if timeout(CONNECTION_LIFETIME, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(READ_TIMEOUT, connection).await;
        }
    }

    async fn respond(&self, request: Request<Incoming>, client: IpAddr) -> Response<Full<Bytes>> {
        let mut response = Response::builder()
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::CACHE_CONTROL, "no-store");
        let answer = match self.admit(&request, client) {
            Ok(origin) => {
                response = response
                    .header(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)
                    .header(header::ACCESS_CONTROL_ALLOW_METHODS, METHODS)
                    .header(header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type, Accept");
                self.answer(request, client).await
            }
            Err(why) => {
                (self.log).warn(format!("refused an NMOS request from {client}: {why}"));
                response = response.header(header::CONNECTION, "close");
                Err(Refusal::new(403, why))
            }
        };
        let (status, body) = answer.unwrap_or_else(|refusal| (refusal.0, refusal.json()));
        let body = printable_json(&body.to_string());
        (response.status(status).body(body.into())).expect("the status and headers are valid")
    }

    /// Gives the origin that may read the answer.
    fn admit(&self, request: &Request<Incoming>, client: IpAddr) -> Result<HeaderValue, &str> {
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

    async fn answer(
        &self,
        request: Request<Incoming>,
        client: IpAddr,
    ) -> Result<(u16, Value), Refusal> {
        if !self.requests.allows(&client) {
            return Err(Refusal::new(429, "more than 1,000 requests a second"));
        }
        let (head, body) = request.into_parts();
        let body = timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
        let body = (body.map_err(|_| Refusal::new(408, "the body took more than 10 s"))?)
            .map_err(|_| Refusal::new(413, "the body is cut short, or longer than 1 MiB"))?
            .to_bytes();
        let model = self.model.clone();
        let answer = move || api::answer(&model, &head.method, head.uri.path(), &body);
        (tokio::task::spawn_blocking(answer).await).map_err(|cause| Refusal::new(500, cause))?
    }
}
