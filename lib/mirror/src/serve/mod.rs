//! Offers a domain's flows to pullers.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod sending;
mod service;
mod session;
mod state;

use std::net::SocketAddr;
use std::sync::Arc;

use grainline::Domain;
use grainline_fabric::{Hmem, LinkOptions, Offer, Provider};
use tokio::sync::watch;

use crate::catalog::{Catalog, Scanner};
use crate::http::Listener;
use crate::rate::Log;
use crate::sync::{ControlThread, blocking};
use crate::{ApiOptions, DEFAULT_PORT, Result, Status};
use service::ServerApi;
use state::State;

/// The settings of a [`Server`].
#[derive(Debug)]
#[must_use]
pub struct ServerBuilder {
    domain: Domain,
    api: ApiOptions,
    link: LinkOptions,
}

impl ServerBuilder {
    /// Where pullers connect, and who may. The default is loopback, on [`DEFAULT_PORT`].
    pub fn api(mut self, api: ApiOptions) -> Self {
        self.api = api;
        self
    }

    /// Offers only this provider.
    pub fn provider(mut self, provider: Provider) -> Self {
        self.link = self.link.provider(provider);
        self
    }

    /// Whether device flows must, may or must not leave straight from device memory.
    pub fn hmem(mut self, hmem: Hmem) -> Self {
        self.link = self.link.hmem(hmem);
        self
    }

    /// Starts serving. Fails if the address is taken or unguarded, or libfabric is unusable.
    pub fn start(self) -> Result<Server> {
        let listener = Listener::bind(self.api)?;
        Offer::new(&self.link)?;
        let scanner = Scanner::new(self.domain.clone())?;
        let (publish, catalog) = watch::channel(scanner.catalog().clone());
        let state = Arc::new(State::new(self.domain, self.link, catalog));
        let (address, url) = (listener.address(), listener.url());
        let service = Arc::new(ServerApi::new(state.clone()));
        let thread = ControlThread::spawn("serve", move |stop| async move {
            // The scanner runs until this future ends and drops the other handle.
            let running = Arc::new(());
            let wanted = Arc::downgrade(&running);
            tokio::select! {
                Err(error) = listener.run(service) => Err(error),
                () = blocking(move || scan(scanner, &publish, || wanted.strong_count() > 0)) => Ok(()),
                _ = stop => Ok(()),
            }
        })?;
        Ok(Server {
            thread,
            state,
            address,
            url,
        })
    }
}

fn scan(mut scanner: Scanner, publish: &watch::Sender<Catalog>, wanted: impl Fn() -> bool) {
    let log = Log::with_burst(1);
    while wanted() {
        if scanner
            .poll()
            .inspect_err(|cause| log.warn(cause.to_string()))
            .unwrap_or(true)
        {
            publish.send_replace(scanner.catalog().clone());
        }
    }
}

/// A running server. It only reads its domain, and stops when dropped.
pub struct Server {
    thread: ControlThread,
    state: Arc<State>,
    address: SocketAddr,
    url: String,
}

impl Server {
    /// Settings for serving `domain`.
    pub fn builder(domain: Domain) -> ServerBuilder {
        let api = ApiOptions::new(format!("127.0.0.1:{DEFAULT_PORT}"));
        ServerBuilder {
            domain,
            api,
            link: LinkOptions::new().provider(grainline_fabric::Transport::Auto),
        }
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The root of its API, such as `http://127.0.0.1:7440`.
    pub fn url(&self) -> &str {
        &self.url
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
        f.debug_struct("Server")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}
