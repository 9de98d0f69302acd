//! An initiator's way to one target: connecting, and connecting again.

use std::fmt::Display;
use std::slice;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use grainline_ofi::{Endpoint, EndpointId, Info, Peer, socket_address, socket_address_bytes, sys};

use super::datagram::Datagram;
use super::destination::Destination;
use super::error::Result;
use super::guard::Knock;
use super::outbox::{Outbox, Tally, Wire, context};
use super::port::Port;
use super::source::Source;
use crate::Provider;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// A target with transfers waiting counts as stalled after this long without a sign of life.
const STALL: Duration = Duration::from_secs(2);
/// Marks a context's entry as a receive on the lane in its low bits.
pub(super) const RECEIVE: usize = 0x8000;

/// How an initiator stands with one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TargetState {
    /// It has not been reached yet.
    Connecting,
    /// It takes transfers.
    Ready,
    /// Transfers have been waiting for it for two seconds.
    Stalled,
    /// The connection broke, and is being made again.
    Reconnecting,
    /// It refuses our keys, so it must have been set up anew. Add its new information.
    Abandoned,
}

/// The state and the counts of one target of an initiator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetStatus {
    /// How the connection stands.
    pub state: TargetState,
    /// Whether both ends use credits and commit notes.
    pub guarded: bool,
    /// How many endpoints lead to it now.
    pub lanes: usize,
    /// Transfers that are queued or on their way.
    pub pending: u64,
    /// Transfers that it has received.
    pub delivered: u64,
    /// Transfers that met its queue full, its connection broken, or their source overwritten.
    pub lost: u64,
}

enum Path {
    Connected {
        lanes: Vec<Endpoint>,
        awaited: usize,
    },
    /// An endpoint of its own, because `shm` completes an endpoint's writes in order, and a target
    /// that has stopped would hold up the rest.
    Datagram {
        own: Arc<Datagram>,
        peer: Peer,
        neighbour: Option<Weak<Datagram>>,
    },
}

/// The path is dropped first, which ends the writes that read the outbox.
struct Session {
    path: Path,
    outbox: Outbox,
}

pub(super) struct Route {
    pub destination: Arc<Destination>,
    session: Option<Session>,
    /// What to open connected endpoints with.
    info: Option<Info>,
    retry_at: Instant,
    retry_after: Duration,
    /// Of the sessions that have ended.
    tally: Tally,
    /// Whether the last word is that a connection broke.
    broken: bool,
    /// Sessions in a row that had transfers to deliver, and delivered none.
    fruitless: u8,
}

impl Route {
    pub fn new(destination: Destination) -> Self {
        Self {
            destination: Arc::new(destination),
            session: None,
            info: None,
            retry_at: Instant::now(),
            retry_after: FIRST_RETRY,
            tally: Tally::default(),
            broken: false,
            fruitless: 0,
        }
    }

    pub fn token(&self) -> Option<u16> {
        Some(self.session.as_ref()?.outbox.reply.token)
    }

    fn lanes(&self) -> &[Endpoint] {
        match self.session.as_ref().map(|session| &session.path) {
            Some(Path::Connected { lanes, .. }) => lanes,
            Some(Path::Datagram { own, .. }) => slice::from_ref(&own.endpoint),
            None => &[],
        }
    }

    pub fn owns(&self, endpoint: EndpointId) -> bool {
        self.lanes().iter().any(|lane| lane.id() == endpoint)
    }

    fn is_ready(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| !matches!(session.path, Path::Connected { awaited: 1.., .. }))
    }

    /// The queue, if the target is ready.
    pub fn outbox(&mut self) -> Option<&mut Outbox> {
        let ready = self.is_ready();
        self.session
            .as_mut()
            .filter(|_| ready)
            .map(|session| &mut session.outbox)
    }

    pub fn status(&self) -> TargetStatus {
        let outbox = self
            .session
            .as_ref()
            .map(|session| &session.outbox)
            .filter(|_| self.is_ready());
        let state = match outbox {
            Some(outbox) if outbox.backlog() > 0 && outbox.last_heard.elapsed() > STALL => {
                TargetState::Stalled
            }
            Some(_) => TargetState::Ready,
            None if self.is_abandoned() => TargetState::Abandoned,
            None if self.broken => TargetState::Reconnecting,
            None => TargetState::Connecting,
        };
        let current = outbox.map_or(Tally::default(), |outbox| outbox.tally);
        TargetStatus {
            state,
            guarded: self.destination.mailbox.is_some(),
            lanes: outbox.map_or(0, |_| self.lanes().len()),
            pending: outbox.map_or(0, Outbox::backlog),
            delivered: self.tally.delivered + current.delivered,
            lost: self.tally.lost + current.lost,
        }
    }

    /// A stock target that restarts accepts us, fails our writes, and meanwhile locks out the
    /// initiator that has its new keys. Ours turns a stale connection away at the door.
    fn is_abandoned(&self) -> bool {
        self.fruitless >= 2
    }

    /// When to start the next attempt to connect, if one is due at all.
    pub fn next_attempt(&self) -> Option<Instant> {
        (self.session.is_none() && !self.is_abandoned()).then_some(self.retry_at)
    }

    pub fn connect(
        &mut self,
        port: &Port,
        source: &Source,
        has_node: bool,
        token: u16,
    ) -> Result<()> {
        // Running out of memory is the caller's business; a target that is not there yet is ours.
        let outbox = Outbox::new(port, source, self.destination.clone(), token)
            .inspect_err(|error| self.fail(error))?;
        match self.open_path(port, has_node, &outbox) {
            Ok(path) => self.session = Some(Session { path, outbox }),
            Err(error) => self.fail(&error),
        }
        Ok(())
    }

    fn open_path(&mut self, port: &Port, has_node: bool, outbox: &Outbox) -> Result<Path> {
        let Destination {
            id,
            address,
            mailbox,
            ..
        } = &*self.destination;
        let Some(events) = &port.events else {
            let neighbour = Datagram::neighbour(address);
            let own = Datagram::anonymous(port)?;
            let peer = own.peers.insert(address)?;
            return Ok(Path::Datagram {
                own,
                peer,
                neighbour: neighbour.as_ref().map(Arc::downgrade),
            });
        };
        if self.info.is_none() {
            self.info = toward(port, has_node, address)?;
        }
        let info = self.info.as_ref().unwrap_or(port.info());
        let open_lane = |lane: u8| {
            let endpoint = port.connected(
                info,
                events,
                context(outbox.reply.token, RECEIVE | usize::from(lane)),
            )?;
            let knock = Knock {
                target: *id as u32,
                session: outbox.reply.session as u16,
                lane,
            }
            .encode();
            endpoint.connect(address, if mailbox.is_some() { &knock } else { &[] })?;
            Ok(endpoint)
        };
        let lanes = (0..mailbox.map_or(1, |mailbox| mailbox.lanes))
            .map(open_lane)
            .collect::<Result<Vec<_>>>()?;
        Ok(Path::Connected {
            awaited: lanes.len(),
            lanes,
        })
    }

    pub fn lane_connected(&mut self) {
        if let Some(Session {
            path: Path::Connected { awaited, .. },
            ..
        }) = &mut self.session
        {
            *awaited = awaited.saturating_sub(1);
        }
        if self.is_ready() {
            tracing::debug!("{} is connected", self.name());
            self.retry_after = FIRST_RETRY;
        }
    }

    pub fn replace_receive(&mut self, port: &Port, lane: usize, context: usize) {
        if let Some(Err(error)) = self
            .lanes()
            .get(lane)
            .map(|lane| port.post_receive(lane, context))
        {
            self.fail(&error);
        }
    }

    /// A target in this process, kept open while libfabric may reach into its memory.
    pub fn hold_neighbour(&mut self) -> Option<Arc<Datagram>> {
        let Path::Datagram {
            neighbour: Some(neighbour),
            ..
        } = &self.session.as_ref()?.path
        else {
            return None;
        };
        let held = neighbour.upgrade();
        if held.is_none() {
            self.fruitless = u8::MAX;
            self.fail(&"it was closed");
        }
        held
    }

    pub fn pump(&mut self, port: &Port, source: &Source) {
        let Some(Session { path, outbox }) = &mut self.session else {
            return;
        };
        let wire = match path {
            Path::Connected { lanes, .. } => Wire {
                lanes,
                peer: Peer::CONNECTED,
                name: &[],
            },
            Path::Datagram { own, peer, .. } => Wire {
                lanes: slice::from_ref(&own.endpoint),
                peer: *peer,
                name: &own.name,
            },
        };
        if let Err(error) = outbox.pump(port, &wire, source) {
            self.fail(&error);
        }
    }

    /// Counts a transfer that this target does not get.
    pub fn miss(&mut self) {
        self.tally.lost += u64::from(self.broken || self.is_ready());
    }

    /// Ends the session, if there is one, and sets the time of the next. Logs only a change.
    pub fn fail(&mut self, reason: &dyn Display) {
        if self.is_ready() {
            tracing::warn!("lost {}: {reason}", self.name());
            self.broken = true;
        } else if self.retry_after == FIRST_RETRY && !self.broken {
            tracing::warn!("cannot reach {} yet: {reason}", self.name());
        }
        if let Some(Session { path, outbox }) = self.session.take() {
            let knocked =
                self.destination.mailbox.is_some() && matches!(path, Path::Connected { .. });
            if outbox.tally.delivered > 0 && !self.is_abandoned() {
                self.fruitless = 0;
            } else if outbox.backlog() > 0 && !knocked {
                self.fruitless = self.fruitless.saturating_add(1);
            }
            self.tally.delivered += outbox.tally.delivered;
            self.tally.lost += outbox.tally.lost + outbox.backlog();
            drop(path);
        }
        self.retry_at = Instant::now() + self.retry_after;
        self.retry_after = (2 * self.retry_after).min(LONGEST_RETRY);
    }

    fn name(&self) -> String {
        match socket_address(&self.destination.address) {
            Some(address) => format!("the target at {address}"),
            None => "a target".into(),
        }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        if let Self::Connected { lanes, awaited: 0 } = self {
            // The connection may be broken already, and closing ends it anyway.
            lanes.iter().for_each(|lane| drop(lane.shutdown()));
        }
    }
}

/// The port's interface with the peer filled in, since `verbs` finds its route when an endpoint opens.
fn toward(port: &Port, has_node: bool, address: &[u8]) -> Result<Option<Info>> {
    let format = socket_address(address).map_or(sys::FI_SOCKADDR_IB, |address| {
        socket_address_bytes(address).0
    });
    let query = port.query().destination(format, address);
    // Registrations tie `verbs` to the port's device. `tcp` with no node may take any route.
    let bound = has_node || port.provider == Provider::Verbs;
    let found = if bound {
        query.origin(port.info().source_address())
    } else {
        query
    }
    .run()?;
    let same_domain = found
        .iter()
        .find(|info| info.domain_name() == port.info().domain_name());
    Ok(same_domain.or(found.first()).cloned())
}
