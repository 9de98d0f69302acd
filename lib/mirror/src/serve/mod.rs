//! Offers a domain's flows to pullers.

mod links;
mod session;
mod state;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use grainline::{Domain, FlowId, Interrupt};
use grainline_fabric::{Hmem, Transport};
use grainline_session::{Listener, ThrottledLog};

use crate::catalog::{Catalog, SCAN_INTERVAL, Scanner};
use crate::control_thread::ControlThread;
use crate::http::{HttpServer, StatusSource};
use crate::messages::SERVICE;
use crate::{ApiOptions, DEFAULT_PORT, MediaOptions, Result, Status};
use session::{Arrival, MAX_WAKES, PullerSession, Wake};
pub(crate) use state::State;

/// Each has a link, with its threads and descriptors.
const MAX_PULLERS: usize = 256;

/// The settings of a [`Server`].
#[derive(Debug)]
#[must_use]
pub struct ServerBuilder {
    domain: Domain,
    api: ApiOptions,
    media: MediaOptions,
    withheld: BTreeSet<FlowId>,
}

impl ServerBuilder {
    /// Where pullers connect, and who may. The default is loopback, on [`DEFAULT_PORT`].
    pub fn api(self, api: ApiOptions) -> Self {
        Self { api, ..self }
    }

    /// How media travels, in place of all earlier settings for that.
    pub fn media(self, media: MediaOptions) -> Self {
        Self { media, ..self }
    }

    /// Sets [`MediaOptions::transport`].
    pub fn provider(mut self, provider: impl Into<Transport>) -> Self {
        self.media.transport = Some(provider.into());
        self
    }

    /// Sets [`MediaOptions::hmem`].
    pub fn hmem(mut self, hmem: Hmem) -> Self {
        self.media.hmem = hmem;
        self
    }

    /// Starts as if [`Server::withhold`] had been called with these.
    pub fn withhold(self, withheld: BTreeSet<FlowId>) -> Self {
        Self { withheld, ..self }
    }

    /// Starts serving. Fails if the address is taken or unguarded, or a named provider is missing.
    pub fn start(self) -> Result<Server> {
        self.media.check()?;
        let scanner = Scanner::new(self.domain.clone())?;
        let catalog = scanner.catalog().clone();
        let state = Arc::new(State::new(self.domain, self.media, catalog));
        *state.withheld.lock() = Arc::new(self.withheld);
        let http = HttpServer::start(self.api, state.clone())?;
        let (listener, url) = (http.listener.clone(), http.listener.url());
        let shared = state.clone();
        let thread = ControlThread::spawn("serve", move |stop| {
            run(&shared, scanner, &http.listener, &stop);
            drop(http);
            Ok(())
        })?;
        Ok(Server {
            thread,
            state,
            listener,
            url,
        })
    }
}

/// Keeps the catalog, and gives each puller a thread.
fn run(state: &State, mut scanner: Scanner, listener: &Listener, stop: &Interrupt) {
    let (arrived, arrivals) = mpsc::channel();
    let service = listener.service(SERVICE, move |connection| {
        let _ = arrived.send(Arrival::new(connection));
    });
    let scan_log = ThrottledLog::with_burst(1);
    thread::scope(|scope| {
        let mut sessions: Vec<(flume::Sender<_>, thread::ScopedJoinHandle<()>)> = Vec::new();
        while !stop.is_raised() {
            let arrival = arrivals.recv_timeout(SCAN_INTERVAL).ok();
            sessions.retain(|(_, thread)| !thread.is_finished());
            let scanned = scanner.poll().inspect_err(|cause| scan_log.warn(cause));
            if scanned.unwrap_or(true) {
                *state.catalog.lock() = Arc::new(scanner.catalog().clone());
                wake_all(&sessions);
            }
            *state.scanned_at.lock() = Instant::now();

            let Some(puller) = arrival else { continue };
            let refuse = |why: &dyn std::fmt::Display| {
                state.log.warn(format!("refused a puller: {why}"));
            };
            if sessions.len() >= MAX_PULLERS {
                let why = format!("the server has {MAX_PULLERS} pullers already");
                refuse(&why);
                puller.turn_away(why);
                continue;
            }
            let (wake, wakes) = flume::bounded(2 * MAX_WAKES);
            let session = PullerSession {
                puller,
                listener,
                stop,
                wake: wake.clone(),
                wakes,
            };
            let thread = thread::Builder::new().name("serve-puller".into());
            match thread.spawn_scoped(scope, || session.run(state)) {
                Ok(thread) => sessions.push((wake, thread)),
                Err(cause) => refuse(&cause),
            }
        }
        drop(service);
        wake_all(&sessions);
    });
}

fn wake_all<T>(sessions: &[(flume::Sender<Wake>, T)]) {
    (sessions.iter()).for_each(|(wake, _)| drop(wake.try_send(None)));
}

/// A running server. It only reads its domain, and stops when dropped.
pub struct Server {
    thread: ControlThread,
    state: Arc<State>,
    listener: Listener,
    url: String,
}

impl Server {
    /// Settings for serving `domain`.
    pub fn builder(domain: Domain) -> ServerBuilder {
        ServerBuilder {
            domain,
            api: ApiOptions::new(format!("127.0.0.1:{DEFAULT_PORT}")),
            media: MediaOptions::default(),
            withheld: BTreeSet::new(),
        }
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Its port, on which the program may offer further services to the holders of the token.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// The root of its API, such as `http://127.0.0.1:7440`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The flows of its domain. It is another `Arc` after each change.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.state.catalog()
    }

    /// Offers these flows to no puller, in place of those withheld before. Their transfers end
    /// within a quarter of a second.
    pub fn withhold(&self, flows: BTreeSet<FlowId>) {
        *self.state.withheld.lock() = Arc::new(flows);
    }

    /// Its links.
    pub fn status(&self) -> Status {
        self.state.status()
    }

    /// Whether it has given up; [`stop`](Self::stop) then says why.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Closes every link, waiting for no peer.
    pub fn stop(self) -> Result<()> {
        self.thread.stop()
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Server({})", self.url)
    }
}
