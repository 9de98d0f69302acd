//! The server's half of a session. Each has a thread, since opening and registering a ring blocks.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowId, Interrupt};
use grainline_fabric::{Event, LinkOptions, Offer, Sender, Transport};
use grainline_session::{Connection, Listener, Session};
use parking_lot::Mutex;

use super::state::State;
use crate::catalog::{Catalog, CatalogChange, CatalogSender, Scanner, SourceFlow, identity};
use crate::http::StatusSource;
use crate::link_report::{LinkReport, REPORT_INTERVAL};
use crate::media_options::has_rdma;
use crate::messages::{Carrier, FromPuller, FromServer, SESSION_MARGIN, Subscription};
use crate::probe::TestFlow;
use crate::sent_flows::SentFlows;
use crate::status::{MAX_FLOWS, printable};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What makes a session's thread look around: an event of its link, or `None` for anything else.
pub(super) type Wake = Option<Event>;

/// A session ends with this many wakes waiting. Its queue holds twice as many, so that it has ended
/// before one is missed.
pub(super) const MAX_WAKES: usize = 8 * MAX_FLOWS;

/// A puller that has proved its token. Its heartbeats run while it waits for a thread.
pub(super) struct Arrival {
    session: Session<FromPuller, FromServer>,
    /// For the traffic class, which the puller has yet to name.
    socket: Option<OwnedFd>,
    local: SocketAddr,
    pub peer: SocketAddr,
}

impl Arrival {
    pub fn new(connection: Connection) -> Self {
        Self {
            socket: connection.as_fd().try_clone_to_owned().ok(),
            local: connection.local,
            peer: connection.peer,
            session: connection.into_session(Some(SESSION_MARGIN)),
        }
    }

    /// The puller takes this for a server that is away, and dials again.
    pub fn turn_away(self, reason: String) {
        let _ = self.session.send(FromServer::Busy { reason });
    }
}

pub(super) struct PullerSession<'a> {
    pub puller: Arrival,
    pub listener: &'a Listener,
    pub stop: &'a Interrupt,
    pub wake: flume::Sender<Wake>,
    pub wakes: flume::Receiver<Wake>,
}

impl PullerSession<'_> {
    pub fn run(mut self, state: &State) {
        let peer = self.puller.peer;
        let subscription = match self.next_message(SESSION_MARGIN) {
            Ok(FromPuller::Subscribe(wish)) if wish.can_be_served() => wish,
            Ok(_) => return (state.log).warn(format!("refused {peer}: no valid subscription")),
            Err(_) => return,
        };
        let Err(cause) = match &subscription.probe {
            Some(payload) => self.serve_probe(state, &subscription, payload),
            None => {
                let name = (subscription.name.as_deref()).map_or(peer.ip().to_string(), printable);
                let report = (state.links).add(format!("{name}/{:08x}", subscription.tag));
                self.serve(state, &subscription, &report)
                    .inspect_err(|cause| report.lock().broken(&cause.to_string()))
            }
        };
        if !self.stop.is_raised() {
            let reason = cause.to_string();
            // A lack of descriptors or threads passes, and is no fault of the puller's settings.
            let _ = self.puller.session.send(match cause.downcast_ref() {
                Some(grainline_fabric::Error::System { .. }) => FromServer::Busy { reason },
                _ => FromServer::LinkFailed { reason },
            });
        }
    }

    /// Serves a test flow, on a link that no status lists. One at a time bounds their memory.
    fn serve_probe(
        &mut self,
        state: &State,
        subscription: &Subscription,
        payload: &str,
    ) -> Result<Infallible> {
        let _turn = state.probing.try_lock_for(Duration::from_secs(2));
        let _turn = _turn.ok_or("another probe is running")?;
        let flow = TestFlow::filled(payload)?;
        let catalog = Scanner::new(flow.domain.clone())?.catalog().clone();
        let state = State::new(flow.domain.clone(), state.media.clone(), catalog);
        let report = Mutex::new(LinkReport::new(String::new(), None));
        self.serve(&state, subscription, &report)
    }

    /// Makes the link, and feeds it until either it or the session ends.
    fn serve(
        &mut self,
        state: &State,
        subscription: &Subscription,
        report: &Mutex<LinkReport>,
    ) -> Result<Infallible> {
        let sender = self.make_link(state, subscription)?;
        let earlier = report.lock().status.flows.clone();
        let mut flows = SentFlows::new(sender, state.domain.clone(), earlier);
        let mut listing = CatalogSender::default();
        let (mut catalog, mut known) = <(Arc<Catalog>, (Arc<_>, Arc<_>))>::default();
        let mut report_at = Instant::now();
        loop {
            let latest = (state.catalog(), state.withheld.lock().clone());
            if !Arc::ptr_eq(&latest.0, &known.0) || !Arc::ptr_eq(&latest.1, &known.1) {
                let selected = latest.0.filtered(|SourceFlow { summary, .. }| {
                    subscription.selection.includes(summary) && !latest.1.contains(&summary.id)
                });
                let others = latest.0.keys().filter(|id| !selected.contains_key(id));
                others.chain(&*latest.1).for_each(|&id| flows.stop(id));
                (catalog, known) = (Arc::new(selected), latest);
            }
            let sent = listing.send(&catalog, |change| {
                self.puller.session.send(match change {
                    CatalogChange::Flow(flow) => FromServer::Flow { flow },
                    CatalogChange::Gone(id) => FromServer::Gone { id },
                    CatalogChange::Listed => FromServer::Listed,
                })
            });
            let wait = match sent {
                Ok(()) => report_at.saturating_duration_since(Instant::now()),
                Err(_) => Duration::from_millis(10),
            };
            if self.wakes.len() >= MAX_WAKES {
                return Err("the puller asks for flows faster than they can be opened".into());
            }
            match self.wakes.recv_timeout(wait).ok().flatten() {
                Some(Event::Connected) => report.lock().up(&flows.sender.status()),
                Some(Event::Requested { flow }) => flows.send(flow, &catalog),
                Some(Event::Broken { reason }) => return Err(reason.into()),
                _ => {}
            }
            self.message_within(Duration::ZERO)?;
            if report_at <= Instant::now() {
                report_at = Instant::now() + REPORT_INTERVAL;
                flows.observe(&catalog);
                let (link, flows) = (flows.sender.status(), flows.statuses());
                report.lock().update(Some(link), flows);
            }
        }
    }

    fn make_link(&mut self, state: &State, subscription: &Subscription) -> Result<Sender> {
        let media = (state.media).agree_with(&subscription.media, &subscription.failed)?;
        if let Some(socket) = self.puller.socket.take() {
            media.mark(socket);
        }
        let (session, wake) = (&self.puller.session, self.wake.clone());
        let timeout = subscription.timeout + SESSION_MARGIN;
        session.set_timeout(Some(timeout));
        let choice = media.transport.unwrap_or_default();
        let is_stream = choice == Transport::Stream;
        let options: LinkOptions = (subscription.with_timeouts(media.link_options(), is_stream))
            .replaceable()
            .bind(self.puller.local.ip())
            .on_event(move |event| drop(wake.try_send(Some(event))));
        let welcome = |carrier| {
            session.send(FromServer::Welcome {
                carrier,
                domain: identity(&state.domain),
                has_rdma: has_rdma(),
            })
        };
        if is_stream {
            let service = format!("link/{}", FlowId::random());
            let sender = Sender::accept(&options, self.listener, &service)?;
            welcome(Carrier::Stream(service))?;
            return Ok(sender);
        }
        let catalog = state.catalog();
        let selected =
            (catalog.values()).filter(|flow| subscription.selection.includes(&flow.summary));
        let device = selected
            .filter_map(|flow| flow.device(&state.domain))
            .take(1);
        let options = device.fold(options, LinkOptions::near);
        let offer = Offer::new(&options)?;
        welcome(Carrier::Libfabric { choice, offer })?;
        match self.next_message(timeout)? {
            FromPuller::Invite { invitation } => Ok(Sender::connect(&options, &invitation)?),
            _ => Err("the puller sent no invitation".into()),
        }
    }

    fn next_message(&self, timeout: Duration) -> Result<FromPuller> {
        let began = Instant::now();
        while began.elapsed() < timeout {
            match self.message_within(Duration::from_millis(50))? {
                Some(FromPuller::Unknown) | None => {}
                Some(message) => return Ok(message),
            }
        }
        Err("the puller does not go on".into())
    }

    fn message_within(&self, timeout: Duration) -> Result<Option<FromPuller>> {
        if self.stop.is_raised() {
            return Err("the server is stopping".into());
        }
        Ok(self.puller.session.recv_timeout(timeout)?)
    }
}
