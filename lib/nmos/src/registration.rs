//! Keeps the node's resources in one registry, and moves to the next when that one fails.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use grainline::text::{Printable, clip};
use grainline_session::ThrottledLog;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Registry;
use crate::discovery::{Announcement, Registries};
use crate::resources::{Key, Kind, NODE_VERSION, Resources};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A registry forgets a node after 12 s, which leaves time for two that do not answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// Answers to a browse come one by one, and the first need not be the best.
const BROWSE_TIME: Duration = Duration::from_millis(300);
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// Why a registry is of no use for now.
type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Registration<'a> {
    node: Key,
    resources: watch::Receiver<Arc<Resources>>,
    announcement: Announcement<'a>,
    current: Option<Registry>,
    /// What registries have been told. Those of one facility share it.
    sent: Resources,
    log: ThrottledLog,
}

impl<'a> Registration<'a> {
    pub fn new(
        node_id: String,
        resources: watch::Receiver<Arc<Resources>>,
        announcement: Announcement<'a>,
    ) -> Self {
        Self {
            node: (Kind::Node, node_id),
            resources,
            announcement,
            current: None,
            sent: Resources::new(),
            log: ThrottledLog::with_burst(20),
        }
    }

    pub async fn run(&mut self, registries: &Registries) -> ! {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let (mut failed, mut has_worked) = (HashSet::new(), false);
            while let Some(registry) = registries.list().into_iter().find(|r| !failed.contains(r)) {
                let began = Instant::now();
                let Err(cause) = self.stay_with(&registry).await;
                has_worked |= self.current.take().is_some() && began.elapsed() >= HEARTBEAT;
                (self.log).warn(format!("the NMOS registry at {registry} failed: {cause}"));
                failed.insert(registry);
            }
            if has_worked {
                backoff = FIRST_BACKOFF;
                continue;
            }
            tokio::select! {
                _ = self.stay_peer_to_peer() => {}
                () = registries.changed() => sleep(BROWSE_TIME).await,
                () = sleep(backoff) => backoff = LONGEST_BACKOFF.min(2 * backoff),
            }
        }
    }

    /// Takes everything out of the registry, children first, as far as a short time allows.
    pub async fn leave(&mut self) {
        self.announcement.withdraw().await;
        let Some(registry) = &self.current else {
            return;
        };
        let children = async {
            for key in self.sent.keys().rev().filter(|&key| *key != self.node) {
                let _ = delete(registry, key).await;
            }
        };
        let _ = timeout(LEAVE_TIMEOUT, children).await;
        let _ = timeout(LEAVE_TIMEOUT, delete(registry, &self.node)).await;
    }

    async fn stay_peer_to_peer(&mut self) -> Option<()> {
        loop {
            let resources = self.resources.borrow_and_update().clone();
            self.announcement.update(resources);
            self.resources.changed().await.ok()?;
        }
    }

    async fn stay_with(
        &mut self,
        registry: &Registry,
    ) -> Result<std::convert::Infallible, Failure> {
        let mut due = Instant::now() + HEARTBEAT;
        if !self.sent.is_empty() {
            self.heartbeat(registry).await?;
        } else if self.announcement.is_out {
            // A registry that is still down must not interrupt the announcement.
            request(registry, Method::GET, &path(""), None).await?;
        }
        self.announcement.withdraw().await;
        let mut changes = self.changes();
        loop {
            if self.sent.is_empty() {
                self.register_node(registry).await?;
                changes = self.changes();
            }
            if self.current.replace(registry.clone()).is_none() {
                (self.log).info(format!("registered with the NMOS registry at {registry}"));
            }
            if Instant::now() >= due {
                due = Instant::now() + HEARTBEAT;
                self.heartbeat(registry).await?;
            } else if let Some((key, resource)) = changes.next() {
                self.send(registry, key, resource).await?;
            } else if let Ok(changed) = timeout_at(due, self.resources.changed()).await {
                changed?;
                changes = self.changes();
            }
        }
    }

    /// What is new, parents first, and then what has gone, children first.
    fn changes(&mut self) -> std::vec::IntoIter<(Key, Option<Arc<Value>>)> {
        let now = self.resources.borrow_and_update().clone();
        let is_sent = |key, new| self.sent.get(key).is_some_and(|old| Arc::ptr_eq(old, new));
        let new = now.iter().filter(|(key, new)| !is_sent(*key, *new));
        let gone = self.sent.keys().rev().filter(|key| !now.contains_key(key));
        let new = new.map(|(key, resource)| (key.clone(), Some(resource.clone())));
        Vec::from_iter(new.chain(gone.map(|key| (key.clone(), None)))).into_iter()
    }

    async fn heartbeat(&mut self, registry: &Registry) -> Result<(), Failure> {
        let health = path(&format!("health/nodes/{}", self.node.1));
        let answer = request(registry, Method::POST, &health, None).await?;
        match answer.status().as_u16() {
            200..300 => {}
            404 | 409 => self.sent.clear(),
            _ => return Err(describe(&answer).into()),
        }
        Ok(())
    }

    async fn register_node(&mut self, registry: &Registry) -> Result<(), Failure> {
        let node = self.resources.borrow()[&self.node].clone();
        let mut answer = post(registry, Kind::Node, &node).await?;
        // An entry of an earlier run, or under another version of the API, has stale children.
        let stale = match answer.status().as_u16() {
            200 => Some(resource_path(&self.node)),
            409 => (answer.headers().get(header::LOCATION))
                .and_then(|location| Uri::try_from(location.as_bytes()).ok())
                .map(|location| location.path().to_owned()),
            _ => None,
        };
        if let Some(stale) = stale {
            request(registry, Method::DELETE, &stale, None).await?;
            answer = post(registry, Kind::Node, &node).await?;
        }
        if !answer.status().is_success() {
            return Err(describe(&answer).into());
        }
        self.sent.insert(self.node.clone(), node);
        Ok(())
    }

    /// What a registry refuses counts as sent, so that it is not repeated unchanged.
    async fn send(
        &mut self,
        registry: &Registry,
        key: Key,
        resource: Option<Arc<Value>>,
    ) -> Result<(), Failure> {
        let Some(resource) = resource else {
            delete(registry, &key).await?;
            self.sent.remove(&key);
            return Ok(());
        };
        let answer = post(registry, key.0, &resource).await?;
        if !answer.status().is_success() {
            let (what, why) = (format!("{} {}", key.0.name(), key.1), describe(&answer));
            (self.log).warn(format!("the NMOS registry refused the {what}: {why}"));
        }
        self.sent.insert(key, resource);
        Ok(())
    }
}

fn path(rest: &str) -> String {
    format!("/x-nmos/registration/{NODE_VERSION}/{rest}")
}

fn resource_path((kind, id): &Key) -> String {
    path(&format!("resource/{}s/{id}", kind.name()))
}

async fn post(registry: &Registry, kind: Kind, data: &Value) -> Result<Response<Bytes>, Failure> {
    let body = json!({ "type": kind.name(), "data": data }).to_string();
    request(registry, Method::POST, &path("resource"), Some(body)).await
}

async fn delete(registry: &Registry, key: &Key) -> Result<Response<Bytes>, Failure> {
    request(registry, Method::DELETE, &resource_path(key), None).await
}

/// Gives any answer below 500.
async fn request(
    registry: &Registry,
    method: Method,
    path: &str,
    body: Option<String>,
) -> Result<Response<Bytes>, Failure> {
    let mut request = (Request::builder().method(method).uri(path))
        .header(header::HOST, &registry.0)
        .header(header::ACCEPT, "application/json")
        .header(header::CONNECTION, "close")
        .header(header::CONTENT_LENGTH, body.as_ref().map_or(0, String::len));
    if body.is_some() {
        request = request.header(header::CONTENT_TYPE, "application/json");
    }
    let request = request.body(Full::<Bytes>::from(body.unwrap_or_default()))?;
    let exchange = async {
        let stream = TcpStream::connect(&registry.0).await?;
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .title_case_headers(true)
            .handshake(TokioIo::new(stream))
            .await?;
        let answer = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?;
            Ok::<_, Failure>(Response::from_parts(head, body.to_bytes()))
        };
        tokio::join!(answer, connection).0
    };
    let answer = timeout(REQUEST_TIMEOUT, exchange).await;
    let answer = answer.map_err(|_| "it does not answer")??;
    match answer.status().is_server_error() {
        true => Err(describe(&answer).into()),
        false => Ok(answer),
    }
}

fn describe(answer: &Response<Bytes>) -> String {
    let body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    let reason = clip(body["error"].as_str().unwrap_or_default(), 200);
    format!("{} {}", answer.status(), Printable(reason))
}
