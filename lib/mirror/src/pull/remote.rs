//! The puller's half of a session, and the loop that starts a new one whenever it ends.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;

use std::convert::Infallible;
use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use grainline::Writer;
use grainline_fabric::{Event, Incoming, LinkOptions, Offer, ReceiveOptions, Receiver, Transport};
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use super::dial::{Dialer, Failure, RETRY};
use super::resolve::Resolver;
use super::upstream::{Carrier, Transfer, Upstream};
use crate::catalog::Catalog;
use crate::channel::{Inbox, outbox};
use crate::protocol::{FromPuller, FromServer, HEARTBEAT, Subscription, connect_timeout};
use crate::rate::Log;
use crate::sync::{blocking, lock};
use crate::tally::{self, Progress};
use crate::{Error, LinkStatus, Result};

/// How long a provider that failed to connect is passed over. Trying it first at every reconnect
/// would delay each recovery by its timeout.
const PASSED_OVER_FOR: Duration = Duration::from_secs(600);
const RETRY_AFTER_REJECTION: Duration = Duration::from_secs(1);

pub(super) struct Remote {
    pub dialer: Dialer,
    pub link: LinkOptions,
    /// Whether another provider may be tried when one fails.
    pub negotiates: bool,
    pub advertised: Option<IpAddr>,
    pub timeout: Duration,
    pub subscription: Subscription,
    /// Of the replicas' domain.
    pub identity: String,
    pub upstream: Arc<Upstream>,
}

/// What outlasts a session.
struct History {
    was_up: bool,
    resolver: Resolver,
    passed_over: Vec<(Transport, Instant)>,
    log: Log,
}

impl Remote {
    /// Ends only if the server rejects the puller before a link has ever been up. Later on that
    /// may be a token or certificate being changed, which is waited out.
    pub async fn run(self) -> Result<Infallible> {
        let mut history = History {
            was_up: false,
            resolver: Resolver::default(),
            passed_over: Vec::new(),
            log: Log::with_burst(5),
        };
        let mut reported = None;
        loop {
            let started = Instant::now();
            let link = Arc::new(Link::default());
            let Err(failure) = self.session(&link, &mut history).await;
            let (reason, pause) = match failure {
                Failure::Transient(reason) => (reason, RETRY),
                Failure::Rejected(reason) if history.was_up => (reason, RETRY_AFTER_REJECTION),
                Failure::Rejected(reason) => {
                    return Err(Error::Rejected {
                        server: self.dialer.server.to_string(),
                        reason,
                    });
                }
            };
            let had_link = lock(&link.0).is_some();
            if had_link || reported.as_ref() != Some(&reason) {
                self.upstream
                    .update(|view| (view.carrier, view.fault) = (None, Some(reason.clone())));
                reported = Some(reason);
            }
            if had_link {
                // Before the next one is made: it may need the port, and must not share a ring.
                blocking(move || drop(lock(&link.0).take())).await;
            }
            sleep_until((started + pause).into()).await;
        }
    }

    async fn session(
        &self,
        link: &Arc<Link>,
        history: &mut History,
    ) -> Result<Infallible, Failure> {
        let (stream, ends) = self
            .dialer
            .dial(&mut history.resolver, self.timeout)
            .await?;
        let (reader, writer) = tokio::io::split(stream);
        let (outbox, sending) = outbox(writer);
        let _ = outbox
            .send(FromPuller::Subscribe(self.subscription.clone()))
            .await;

        let (welcome, welcomed) = oneshot::channel();
        let (listed, is_listed) = watch::channel(false);
        let (faults, mut fault) = mpsc::channel(1);
        let (connected, mut is_connected) = mpsc::channel(1);
        let (upstream, link_faults) = (self.upstream.clone(), faults.clone());
        let options = (self.link.clone())
            .bind(self.advertised.filter(is_local).unwrap_or(ends.local.ip()))
            .timeout(self.timeout)
            .connect_timeout(connect_timeout(self.timeout))
            .on_event(move |event| match event {
                Event::Connected => drop(connected.try_send(())),
                Event::Broken { reason } => drop(link_faults.try_send(reason)),
                _ => upstream.nudge(),
            });

        let linking = async {
            let offer = tokio::select! {
                Ok(offer) = welcomed => offer,
                Some(reason) = fault.recv() => return Err(Failure::Rejected(reason)),
            };
            let provider = self.invite(link, options, offer, &outbox, history).await?;
            tokio::select! {
                Some(()) = is_connected.recv() => {}
                Some(reason) = fault.recv() => {
                    return Err(self.pass_over(provider, &reason, history).await);
                }
            }
            history.was_up = true;
            let _ = is_listed.clone().wait_for(|&listed| listed).await;
            self.upstream
                .update(|view| (view.carrier, view.fault) = (Some(link.clone() as _), None));
            Err(Failure::Transient(fault.recv().await.unwrap_or_default()))
        };
        let hearing = Hearing {
            upstream: &self.upstream,
            identity: &self.identity,
            welcome: Some(welcome),
            listed,
            faults,
        };
        tokio::select! {
            biased;
            ended = hearing.run(Inbox::new(reader), &outbox, self.timeout) => ended,
            cause = sending => Err(cause.into()),
            ended = linking => ended,
        }
    }

    /// Opens our end of a link with the best provider that both have, and invites the server.
    async fn invite(
        &self,
        link: &Arc<Link>,
        options: LinkOptions,
        offer: Offer,
        outbox: &mpsc::Sender<FromPuller>,
        history: &mut History,
    ) -> Result<Transport, Failure> {
        history
            .passed_over
            .retain(|(_, since)| since.elapsed() < PASSED_OVER_FOR);
        let options = (history.passed_over.iter())
            .fold(options, |options, &(provider, _)| options.exclude(provider));
        match blocking(move || Receiver::listen(&options, &offer)).await {
            Ok((receiver, invitation)) => {
                let provider = receiver.status().provider;
                *lock(&link.0) = Some(receiver);
                let _ = outbox.send(FromPuller::Invite { invitation }).await;
                Ok(provider)
            }
            Err(cause) if history.passed_over.is_empty() => {
                Err(Failure::Rejected(cause.to_string()))
            }
            Err(_) => {
                history.passed_over.clear();
                Err(Failure::Transient(NO_PROVIDER_CONNECTS.into()))
            }
        }
    }

    async fn pass_over(&self, provider: Transport, reason: &str, history: &mut History) -> Failure {
        let reason = format!("{provider} did not connect ({reason})");
        if !self.negotiates || provider == grainline_fabric::Provider::Tcp {
            history.passed_over.clear();
            return Failure::Transient(format!("{reason}; {CHECK_THE_PATH}"));
        }
        // If the server died or the path was cut, the session ends during this wait, and the
        // provider is not blamed.
        tokio::time::sleep(HEARTBEAT).await;
        history
            .log
            .warn(format!("{reason}; trying the next provider"));
        history.passed_over.push((provider, Instant::now()));
        Failure::Transient(reason)
    }
}

/// An advertised address of this host is one to listen on, such as that of a media network. Any
/// other is translated on the way here.
fn is_local(address: &IpAddr) -> bool {
    UdpSocket::bind((*address, 0)).is_ok()
}

const CHECK_THE_PATH: &str =
    "the server must be able to connect to this host: see --advertise and --ports";
const NO_PROVIDER_CONNECTS: &str =
    "no provider that both ends have connects; run `grainline doctor` on both";

/// Reads what the server says, and asks whether it is still there.
struct Hearing<'a> {
    upstream: &'a Upstream,
    identity: &'a str,
    welcome: Option<oneshot::Sender<Offer>>,
    listed: watch::Sender<bool>,
    faults: mpsc::Sender<String>,
}

impl Hearing<'_> {
    async fn run(
        mut self,
        mut inbox: Inbox<impl AsyncRead + Unpin>,
        outbox: &mpsc::Sender<FromPuller>,
        timeout: Duration,
    ) -> Result<Infallible, Failure> {
        let mut catalog = Catalog::default();
        let mut heartbeat = interval(HEARTBEAT);
        // Counting beats, not time, keeps a pause of this process from being blamed on the server.
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut unanswered = 0;
        loop {
            tokio::select! {
                message = inbox.next() => {
                    unanswered = 0;
                    self.hear(message?, &mut catalog)?;
                }
                _ = heartbeat.tick() => {
                    if HEARTBEAT * unanswered >= timeout {
                        return Err(Failure::Transient(format!("silent for {timeout:?}")));
                    }
                    unanswered += 1;
                    let _ = outbox.try_send(FromPuller::Ping);
                }
            }
        }
    }

    fn hear(&mut self, message: FromServer, catalog: &mut Catalog) -> Result<(), Failure> {
        match message {
            FromServer::Flow { flow } => self
                .amend(catalog, |catalog| catalog.insert(flow))
                .map_err(Failure::Transient)?,
            FromServer::Gone { id } => drop(self.amend(catalog, |catalog| catalog.remove(id))),
            FromServer::Listed if *self.listed.borrow() => {}
            FromServer::Listed => {
                self.upstream
                    .update(|view| view.catalog = std::mem::take(catalog));
                self.listed.send_replace(true);
            }
            FromServer::Welcome { domain, .. } if domain == self.identity => {
                return Err(Failure::Rejected(
                    "its domain is both the source and the destination".into(),
                ));
            }
            FromServer::Welcome { offer, .. } => {
                self.welcome.take().map(|welcome| welcome.send(offer));
            }
            FromServer::LinkFailed { reason } => {
                let reason = crate::text::printable(&reason);
                let _ = self.faults.try_send(format!("the server says: {reason}"));
            }
            FromServer::Pong | FromServer::Unknown => {}
        }
        Ok(())
    }

    /// The keeper sees nothing of the first listing until it is complete, and then each change.
    fn amend<T>(&self, first_listing: &mut Catalog, change: impl FnOnce(&mut Catalog) -> T) -> T {
        if *self.listed.borrow() {
            self.upstream.update(|view| change(&mut view.catalog))
        } else {
            change(first_listing)
        }
    }
}

/// Our end of a link; empty before it is made and after it is closed.
#[derive(Default)]
struct Link(Mutex<Option<Receiver>>);

impl Carrier for Link {
    fn carry(&self, replica: Arc<Writer>, from_oldest: bool) -> Result<Box<dyn Transfer>, String> {
        let receiver = lock(&self.0);
        let receiver = receiver.as_ref().ok_or("the link is down")?;
        let options = ReceiveOptions::new();
        match receiver.add(
            replica,
            if from_oldest {
                options.from_oldest()
            } else {
                options
            },
        ) {
            Ok(incoming) => Ok(Box::new(incoming)),
            Err(cause) => Err(cause.to_string()),
        }
    }

    fn describe(&self, link: &mut LinkStatus) {
        if let Some(receiver) = &*lock(&self.0) {
            tally::describe_link(&receiver.status(), link);
        }
    }
}

impl Transfer for Incoming {
    fn progress(&self) -> Progress {
        self.status().into()
    }

    fn stop(self: Box<Self>) -> Progress {
        Incoming::stop(*self).into()
    }
}
