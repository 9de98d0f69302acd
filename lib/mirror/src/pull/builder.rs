//! A puller's settings, and putting its parts together.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use grainline::{Domain, FlowId, Payload};
use grainline_fabric::{Hmem, Transport};
use grainline_session::{Dialer, ThrottledLog};
use parking_lot::Mutex;

use super::client::Client;
use super::remote::Remote;
use super::replica::Context;
use super::replicas::Replicas;
use super::source::{Location, Source};
use super::store::Store;
use super::{Puller, State, local};
use crate::catalog::identity;
use crate::control_thread::ControlThread;
use crate::http::HttpServer;
use crate::link_report::LinkReport;
use crate::messages::Subscription;
use crate::{ApiOptions, Error, PullOptions, Result, Selection, TlsTrust, Token};

/// A handshake takes three round trips, and may queue behind those of other pullers.
const HANDSHAKE_MARGIN: Duration = Duration::from_secs(2);

/// The settings of a [`Puller`].
#[derive(Debug)]
#[must_use]
pub struct PullerBuilder {
    source: Source,
    domain: Domain,
    selection: Selection,
    first_selection: Option<Selection>,
    name: Option<String>,
    own_name: Option<String>,
    pinned: Option<SocketAddr>,
    options: PullOptions,
    api: Option<ApiOptions>,
}

impl Puller {
    /// Settings for keeping replicas of the selected flows of `source` in `domain`.
    pub fn builder(source: Source, selection: Selection, domain: Domain) -> PullerBuilder {
        PullerBuilder {
            source,
            domain,
            selection,
            first_selection: None,
            name: None,
            own_name: None,
            pinned: None,
            options: PullOptions::default(),
            api: None,
        }
    }
}

/// Keeps the replicas supplied until the puller stops.
type Feed = Box<dyn FnOnce(&mut Replicas) -> Result<()> + Send>;

impl PullerBuilder {
    /// Sets all of these, in place of earlier calls.
    pub fn options(self, options: PullOptions) -> Self {
        Self { options, ..self }
    }

    /// Sets [`PullOptions::payload`].
    pub fn payload(mut self, payload: Payload) -> Self {
        self.options.payload = payload;
        self
    }

    /// Sets [`crate::MediaOptions::transport`].
    pub fn provider(mut self, provider: impl Into<Transport>) -> Self {
        self.options.media.transport = Some(provider.into());
        self
    }

    /// Sets [`crate::MediaOptions::hmem`].
    pub fn hmem(mut self, hmem: Hmem) -> Self {
        self.options.media.hmem = hmem;
        self
    }

    /// Sets [`PullOptions::lanes`].
    pub fn lanes(mut self, lanes: usize) -> Self {
        self.options.lanes = Some(lanes);
        self
    }

    /// Sets [`PullOptions::advertised`].
    pub fn advertise(mut self, address: IpAddr) -> Self {
        self.options.advertised = Some(address);
        self
    }

    /// Sets [`PullOptions::ports`].
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.options.ports = Some(ports);
        self
    }

    /// Sets [`PullOptions::timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// Sets [`PullOptions::grace`].
    pub fn grace(mut self, grace: Duration) -> Self {
        self.options.grace = grace;
        self
    }

    /// Sets [`PullOptions::remove_on_stop`].
    pub fn remove_on_stop(mut self, remove: bool) -> Self {
        self.options.remove_on_stop = remove;
        self
    }

    /// Sets [`PullOptions::token`].
    pub fn token(mut self, token: Token) -> Self {
        self.options.token = Some(token);
        self
    }

    /// Sets [`PullOptions::trust`].
    pub fn tls(mut self, trust: TlsTrust) -> Self {
        self.options.trust = Some(trust);
        self
    }

    /// Starts as if [`Puller::select`] had been called with this.
    pub fn select(mut self, selection: Selection) -> Self {
        self.first_selection = Some(selection);
        self
    }

    /// What the status, the log and the replicas' markers call the source, and what the server calls
    /// this puller, in place of their addresses.
    pub fn names(mut self, source: String, own: String) -> Self {
        (self.name, self.own_name) = (Some(source), Some(own));
        self
    }

    /// Dials only this one of the addresses that the source's name has.
    pub fn pinned(mut self, address: SocketAddr) -> Self {
        self.pinned = Some(address);
        self
    }

    /// Offers the status API. By default a puller has none.
    pub fn api(mut self, api: ApiOptions) -> Self {
        self.api = Some(api);
        self
    }

    /// Starts pulling. It waits for the source and for the flows by itself.
    pub fn start(self) -> Result<Puller> {
        let peer = self.name.clone().unwrap_or(self.source.to_string());
        let store = Store::new(self.domain.clone(), peer.clone(), self.options.clone())?;
        let feed = self.feed(store.identity())?;
        let selection = self.first_selection.unwrap_or(self.selection);
        let left = store.left_behind(&selection)?;
        let log = Arc::new(ThrottledLog::with_burst(20));
        let state = Arc::new(State {
            selection: Mutex::new(Arc::new(selection)),
            wake: Mutex::default(),
            report: Mutex::new(LinkReport::new(peer, Some(log))),
            catalog: Mutex::default(),
        });
        let http = self.api.map(|mut api| {
            // It offers no media, so the monitor token is guard enough.
            api.no_auth |= api.monitor_token.is_some();
            HttpServer::start(api, state.clone())
        });
        let http = http.transpose()?;
        let url = http.as_ref().map(|http| http.listener.url());
        let context = Context {
            store,
            grace: self.options.grace,
            news: ThrottledLog::with_burst(50),
            faults: ThrottledLog::with_burst(20),
        };
        let shared = state.clone();
        let thread = ControlThread::spawn("pull", move |stop| {
            let mut replicas = Replicas::new(context, shared, left, stop);
            let outcome = feed(&mut replicas);
            if self.options.remove_on_stop {
                replicas.remove_all();
            }
            drop(http);
            outcome
        })?;
        Ok(Puller { thread, state, url })
    }

    fn feed(&self, destination: &str) -> Result<Feed> {
        let options = &self.options;
        let tag = FlowId::from_name(&format!("{destination}{:?}", self.selection)).to_bytes();
        let subscription = Subscription {
            selection: self.selection.clone(),
            tag: u128::from_le_bytes(tag) as u32,
            name: self.own_name.clone(),
            timeout: options.timeout,
            media: options.media.clone(),
            ..Subscription::default()
        };
        if let Some(fault) = self.selection.fault().or(options.media.fault()) {
            return Err(Error::Config(fault.into()));
        }
        let link = options.link_options()?;
        match self.source.0.clone() {
            Location::Domain(_) if options.media.transport.is_some() => Err(Error::Config(
                "a local domain is copied from directly, with no provider".into(),
            )),
            Location::Domain(path)
                if Domain::open(&path).is_ok_and(|source| identity(&source) == destination) =>
            {
                let path = path.display();
                let why = format!("{path} is both the source and the destination");
                Err(Error::Config(why))
            }
            Location::Domain(path) => Ok(Box::new(move |replicas| {
                local::run(&path, &link, replicas);
                Ok(())
            })),
            Location::Server { .. } => {
                options.media.check()?;
                let dialer = (self.source).dialer(options.token.clone(), options.trust.clone())?;
                let dialer = self.pinned.into_iter().fold(dialer, Dialer::pinned);
                let remote = Remote::new(Client {
                    dialer: dialer.timeout(options.timeout + HANDSHAKE_MARGIN),
                    subscription,
                    link,
                    advertised: options.advertised,
                    identity: destination.into(),
                });
                Ok(Box::new(move |replicas| remote.run(replicas)))
            }
        }
    }
}
