//! A puller's settings, and putting its parts together.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use grainline::payload::{Backend, Device};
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
use crate::http::HttpServer;
use crate::link_report::LinkReport;
use crate::messages::Subscription;
use crate::thread::ControlThread;
use crate::{ApiOptions, Error, MediaOptions, Result, Selection, TlsTrust, Token};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);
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
    payload: Payload,
    media: MediaOptions,
    lanes: Option<usize>,
    ports: Option<RangeInclusive<u16>>,
    advertised: Option<IpAddr>,
    timeout: Duration,
    grace: Duration,
    remove_on_stop: bool,
    token: Option<Token>,
    trust: Option<TlsTrust>,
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
            payload: Payload::host(),
            media: MediaOptions::default(),
            lanes: None,
            ports: None,
            advertised: None,
            timeout: Duration::from_secs(1),
            grace: DEFAULT_GRACE,
            remove_on_stop: false,
            token: None,
            trust: None,
            api: None,
        }
    }
}

/// Keeps the replicas supplied until the puller stops.
type Feed = Box<dyn FnOnce(&mut Replicas) -> Result<()> + Send>;

impl PullerBuilder {
    /// Where the replicas' grains live. Audio always stays in host memory.
    pub fn payload(self, payload: Payload) -> Self {
        Self { payload, ..self }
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

    /// Fixes the number of lanes, as `GRAINLINE_LANES` does. By default it follows the load.
    pub fn lanes(mut self, lanes: usize) -> Self {
        self.lanes = Some(lanes);
        self
    }

    /// For a libfabric provider, the address that the server sends media to: one of this host's,
    /// or one that is translated to it. The default is this host's address in the session.
    pub fn advertise(mut self, address: IpAddr) -> Self {
        self.advertised = Some(address);
        self
    }

    /// For a libfabric provider, the ports on which media may arrive. By default any.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.ports = Some(ports);
        self
    }

    /// How long either end may be silent before the link is made anew: 0.5 s to 10 minutes.
    /// The default is 1 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a replica stays once its source flow is gone, writerless or out of reach. The
    /// default is 30 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Removes the replicas on stopping, instead of leaving them for the next puller.
    pub fn remove_on_stop(self, remove_on_stop: bool) -> Self {
        Self {
            remove_on_stop,
            ..self
        }
    }

    /// The token that the server has too.
    pub fn token(self, token: Token) -> Self {
        Self {
            token: Some(token),
            ..self
        }
    }

    /// Also requires the server to have a certificate from one of these authorities. An
    /// `https://` source alone requires one from the system's.
    pub fn tls(self, trust: TlsTrust) -> Self {
        Self {
            trust: Some(trust),
            ..self
        }
    }

    /// Starts as if [`Puller::select`] had been called with this.
    pub fn select(mut self, selection: Selection) -> Self {
        self.first_selection = Some(selection);
        self
    }

    /// What the status, the log and the replicas' markers call the source, in place of its address.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// What the server's status and log call this puller, in place of its address.
    pub fn own_name(mut self, name: impl Into<String>) -> Self {
        self.own_name = Some(name.into());
        self
    }

    /// Dials only this one of the addresses that the source's name has.
    pub fn pinned(mut self, address: SocketAddr) -> Self {
        self.pinned = Some(address);
        self
    }

    /// Offers the status API. By default a puller has none.
    pub fn api(self, api: ApiOptions) -> Self {
        Self {
            api: Some(api),
            ..self
        }
    }

    /// Refuses the settings that [`start`](Self::start) would refuse, and starts nothing.
    pub fn check(&self) -> Result<()> {
        self.feed(&identity(&self.domain)).map(drop)
    }

    /// Starts pulling. It waits for the source and for the flows by itself.
    pub fn start(self) -> Result<Puller> {
        let peer = self.name.clone().unwrap_or(self.source.to_string());
        let store = Store::new(self.domain.clone(), peer.clone(), self.payload.clone())?;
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
            grace: self.grace,
            news: ThrottledLog::with_burst(50),
            faults: ThrottledLog::with_burst(20),
        };
        let shared = state.clone();
        let thread = ControlThread::spawn("pull", move |stop| {
            let mut replicas = Replicas::new(context, shared, left, stop);
            let outcome = feed(&mut replicas);
            if self.remove_on_stop {
                replicas.remove_all();
            }
            drop(http);
            outcome
        })?;
        Ok(Puller { thread, state, url })
    }

    fn feed(&self, destination: &str) -> Result<Feed> {
        let tag = FlowId::from_name(&format!("{destination}{:?}", self.selection)).to_bytes();
        let subscription = Subscription {
            selection: self.selection.clone(),
            tag: u128::from_le_bytes(tag) as u32,
            name: self.own_name.clone(),
            timeout: self.timeout,
            media: self.media.clone(),
            failed: Vec::new(),
            probe: None,
        };
        if let Some(fault) = subscription.fault() {
            return Err(Error::Config(fault.into()));
        }
        let mut link = self.media.link_options();
        link = self.lanes.into_iter().fold(link, |link, n| link.lanes(n));
        link = (self.ports.clone().into_iter()).fold(link, |link, ports| link.ports(ports));
        link = (self.advertised.into_iter()).fold(link, |link, address| link.advertise(address));
        if let Some(device) = self.device()? {
            link = link.near(device);
        }
        link.lane_count()?;

        match self.source.0.clone() {
            Location::Domain(_) if self.media.transport.is_some() => Err(Error::Config(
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
                self.media.check()?;
                let dialer = (self.source).dialer(self.token.clone(), self.trust.clone())?;
                let dialer = self.pinned.into_iter().fold(dialer, Dialer::pinned);
                let remote = Remote::new(Client {
                    dialer: dialer.timeout(self.timeout + HANDSHAKE_MARGIN),
                    subscription,
                    link,
                    advertised: self.advertised,
                    identity: destination.into(),
                });
                Ok(Box::new(move |replicas| remote.run(replicas)))
            }
        }
    }

    /// The replicas' device. Looking for it now refuses one that no replica could be made on.
    fn device(&self) -> Result<Option<Device>> {
        let ordinal = self.payload.device_index();
        let found = ordinal.map(|at| Backend::load(&self.payload.to_string())?.device(at));
        Ok(found.transpose().map_err(grainline::Error::from)?)
    }
}
