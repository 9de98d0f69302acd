//! A puller's settings, and putting its parts together.

use std::convert::Infallible;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use grainline::{Domain, FlowId, Payload};
use grainline_fabric::{Hmem, LinkOptions, Offer, Provider};

use super::dial::Dialer;
use super::keeper::Keeper;
use super::puller::{Puller, PullerApi};
use super::remote::Remote;
use super::replica::Context;
use super::source::{Place, Source};
use super::store::Store;
use super::upstream::Upstream;
use crate::http::Listener;
use crate::protocol::{Subscription, TIMEOUTS};
use crate::rate::Log;
use crate::sync::{ControlThread, blocking};
use crate::{ApiOptions, Error, LinkStatus, Result, Selection, TlsTrust, Token};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// The settings of a [`Puller`].
#[derive(Debug)]
#[must_use]
pub struct PullerBuilder {
    source: Source,
    domain: Domain,
    selection: Selection,
    payload: Payload,
    link: LinkOptions,
    negotiates: bool,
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
            payload: Payload::host(),
            link: LinkOptions::new().provider(grainline_fabric::Transport::Auto),
            negotiates: true,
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

type Feed = Pin<Box<dyn Future<Output = Result<Infallible>> + Send>>;

impl PullerBuilder {
    /// Where the replicas' grains live. Audio always stays in host memory.
    pub fn payload(self, payload: Payload) -> Self {
        Self { payload, ..self }
    }

    /// Uses this provider, instead of the best that both ends have.
    pub fn provider(self, provider: Provider) -> Self {
        Self {
            link: self.link.provider(provider),
            negotiates: false,
            ..self
        }
    }

    /// Endpoints of the link, or threads of a local copy. The default is `GRAINLINE_LANES`, or 1.
    pub fn lanes(self, lanes: usize) -> Self {
        Self {
            link: self.link.lanes(lanes),
            ..self
        }
    }

    /// Whether device replicas must, may or must not be written by the network itself.
    pub fn hmem(self, hmem: Hmem) -> Self {
        Self {
            link: self.link.hmem(hmem),
            ..self
        }
    }

    /// The address that the server is told to send media to: one of this host's, or one that is
    /// translated to it. The default is this host's address on the control connection.
    pub fn advertise(self, address: IpAddr) -> Self {
        Self {
            link: self.link.advertise(address),
            advertised: Some(address),
            ..self
        }
    }

    /// The ports on which media may arrive. One is used. By default the system chooses.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        Self {
            link: self.link.ports(ports),
            ..self
        }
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

    /// The token to present to the server.
    pub fn token(self, token: Token) -> Self {
        Self {
            token: Some(token),
            ..self
        }
    }

    /// Speaks TLS to the server, and trusts these authorities. An `https://` source alone trusts
    /// the system's.
    pub fn tls(self, trust: TlsTrust) -> Self {
        Self {
            trust: Some(trust),
            ..self
        }
    }

    /// Offers the status API. By default a puller has none.
    pub fn api(self, api: ApiOptions) -> Self {
        Self {
            api: Some(api),
            ..self
        }
    }

    /// Starts pulling. It waits for the source and for the flows by itself.
    pub fn start(mut self) -> Result<Puller> {
        if let Some(fault) = self.selection.fault() {
            return Err(Error::Config(fault.into()));
        }
        if !TIMEOUTS.contains(&self.timeout) {
            return Err(Error::Config(
                "the timeout must be from 0.5 to 600 seconds".into(),
            ));
        }
        let peer = self.source.to_string();
        let store = Store::new(self.domain.clone(), peer.clone(), self.payload.clone())?;
        let listener = self.api.take().map(Listener::bind).transpose()?;
        let url = listener.as_ref().map(Listener::url);
        let upstream = Arc::new(Upstream::default());
        let feed = self.feed(&store, upstream.clone())?;

        let link = Mutex::new(LinkStatus {
            peer: peer.clone(),
            ..LinkStatus::default()
        });
        let api = Arc::new(PullerApi {
            link,
            upstream,
            selection: self.selection.clone(),
        });
        let context = Context {
            store,
            grace: self.grace,
            news: Log::with_burst(50),
            faults: Log::with_burst(20),
        };
        let keeper = Keeper::new(context, self.selection, peer)?;
        let shared = api.clone();
        let thread = ControlThread::spawn("pull", move |stop| async move {
            let api = shared.clone();
            let mut keeping = pin!(blocking(move || keeper.run(
                &api.upstream,
                &api.link,
                self.remove_on_stop
            )));
            let answering = async {
                match listener {
                    Some(listener) => listener.run(shared.clone()).await,
                    None => std::future::pending().await,
                }
            };
            let outcome = tokio::select! {
                () = &mut keeping => return Ok(()),
                Err(error) = feed => Err(error),
                Err(error) = answering => Err(error),
                _ = stop => Ok(()),
            };
            shared
                .upstream
                .update(|view| (view.stopping, view.carrier) = (true, None));
            keeping.await;
            outcome
        })?;
        Ok(Puller { thread, api, url })
    }

    /// What keeps `upstream` informed.
    fn feed(&self, store: &Store, upstream: Arc<Upstream>) -> Result<Feed> {
        let lanes = self.link.lane_count()?;
        let server = match self.source.0.clone() {
            Place::Server(server) => server,
            Place::Domain(path) => {
                if !self.negotiates {
                    return Err(Error::Config(
                        "a local domain is copied from directly, with no provider".into(),
                    ));
                }
                if Domain::open(&path)
                    .is_ok_and(|source| crate::catalog::identity(&source) == store.identity())
                {
                    return Err(Error::Config(format!(
                        "{} is both the source and the destination",
                        path.display()
                    )));
                }
                let replicas = self.domain.clone();
                return Ok(Box::pin(async move {
                    blocking(move || super::local::follow(&path, &replicas, lanes, &upstream))
                        .await;
                    std::future::pending().await
                }));
            }
        };
        // Loads libfabric now: its absence is reported at once, and the first link is quick.
        Offer::new(&self.link)?;
        let trust = match &self.trust {
            None if server.tls => Some(TlsTrust::system()?),
            trust => trust.clone(),
        };
        let job =
            FlowId::from_name(&format!("{}{:?}", store.identity(), self.selection)).to_bytes();
        let remote = Remote {
            dialer: Dialer {
                server,
                token: self.token.clone(),
                trust,
            },
            link: self.link.clone(),
            negotiates: self.negotiates,
            advertised: self.advertised,
            timeout: self.timeout,
            subscription: Subscription {
                selection: self.selection.clone(),
                tag: u32::from_be_bytes([job[0], job[1], job[2], job[3]]),
                timeout_ms: self.timeout.as_millis() as u64,
            },
            identity: store.identity().into(),
            upstream,
        };
        Ok(Box::pin(remote.run()))
    }
}
