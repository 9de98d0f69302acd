//! The control sessions with the ranks of other nodes, and what those have said.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use grainline_fabric::{Invitation, Offer};
use grainline_session::{Connection, HEARTBEAT, Listener, Session};
use parking_lot::Mutex;

use super::call_log::CallLog;
use super::message::{Member, Message};
use crate::error::Result;
use crate::stop_cause::{ExchangeEnd, FirstCause, StopCause, StopKind};

/// A peer is lost when its kernel acknowledges nothing for this long. The kernel of a frozen
/// process still does, which is how frozen and cut off are told apart.
const UNACKNOWLEDGED_MS: u32 = 1200;
/// A peer that says nothing for this long is a suspect when a wait times out.
const SILENT: Duration = Duration::from_secs(1);

/// What one rank has said.
#[derive(Default)]
pub(crate) struct Inbox {
    pub calls: CallLog,
    pub(super) cause: FirstCause,
    pub(super) rounds: Mutex<VecDeque<String>>,
    pub(super) offer: OnceLock<Offer>,
    pub(super) invitation: OnceLock<Invitation>,
    /// By exchange.
    endings: Mutex<HashMap<u64, Arc<ExchangeEnd>>>,
}

impl Inbox {
    /// Follows how the rank ends the newest exchange, for as long as the result is kept.
    pub fn ending(&self, exchange: u64) -> Arc<ExchangeEnd> {
        let mut endings = self.endings.lock();
        endings.retain(|&number, ending| number >= exchange || Arc::strong_count(ending) > 1);
        Arc::clone(endings.entry(exchange).or_default())
    }

    /// Returns whether the protocol allows the message.
    fn accept(&self, message: Message) -> bool {
        match message {
            Message::Call(entry) => self.calls.record((entry >> 32) as u32, entry),
            // A peer cannot be more than one round ahead.
            Message::Round(value) if self.rounds.lock().len() < 2 => {
                self.rounds.lock().push_back(value);
            }
            Message::Offer(offer) => return self.offer.set(offer).is_ok(),
            Message::Invitation(invitation) => return self.invitation.set(invitation).is_ok(),
            Message::Stopped(cause) => drop(self.cause.set(cause)),
            Message::Ended(exchange, cause, completed) => {
                let ending = Arc::clone(self.endings.lock().entry(exchange).or_default());
                ending.completed.store(completed, Ordering::Relaxed);
                ending.cause.set(cause);
            }
            _ => return false,
        }
        true
    }
}

/// A session with one rank.
pub(crate) struct Peer {
    pub(super) session: Session<Message, Message>,
    pub(super) own_address: SocketAddr,
    pub(super) address: SocketAddr,
    pub inbox: Arc<Inbox>,
}

impl Peer {
    pub(super) fn new(connection: Connection) -> Self {
        let set = rustix::net::sockopt::set_tcp_user_timeout(&connection, UNACKNOWLEDGED_MS);
        if let Err(error) = set {
            tracing::warn!("a rank that is cut off will show as late, not as lost: {error}");
        }
        Self {
            own_address: connection.local,
            address: connection.peer,
            session: connection.into_session(None),
            inbox: Arc::default(),
        }
    }

    /// A failure shows as the end of the session.
    pub(super) fn send(&self, message: Message) {
        let _ = self.session.send(message);
    }

    pub fn is_silent(&self) -> bool {
        self.inbox.cause.get().is_none() && self.session.silent_for() > SILENT
    }
}

pub(super) struct Network {
    /// Known only to the members, so it guards the listener's services where no token does.
    pub id: String,
    pub members: Vec<Member>,
    pub listener: Listener,
    /// By rank.
    pub peers: Vec<Option<Peer>>,
    /// The call that this rank was last seen to wait in, and since when unless it has said so.
    waiting: Mutex<(u64, Option<Instant>)>,
}

impl Network {
    pub fn new(id: String, members: Vec<Member>, listener: Listener) -> Self {
        Self {
            peers: members.iter().map(|_| None).collect(),
            waiting: Mutex::default(),
            id,
            members,
            listener,
        }
    }

    /// From now on, what `rank` says goes to its inbox.
    pub fn add(&mut self, rank: usize, peer: Peer) {
        let (inbox, size) = (Arc::clone(&peer.inbox), self.members.len());
        peer.session.forward(move |message| {
            if !message.is_ok_and(|message| message.fits(size) && inbox.accept(message)) {
                inbox.cause.set(StopKind::Lost.of(rank));
            }
        });
        self.peers[rank] = Some(peer);
    }

    pub fn send_to_all(&self, message: &Message) {
        (self.peers.iter().flatten()).for_each(|peer| peer.send(message.clone()));
    }

    /// Tells the others of a call that lasts, since they may be waiting in a different one.
    pub fn report_long_call(&self, entry: u64) {
        let (call, since) = &mut *self.waiting.lock();
        if *call != entry {
            (*call, *since) = (entry, Some(Instant::now()));
        } else if since.take_if(|since| since.elapsed() > HEARTBEAT).is_some() {
            self.send_to_all(&Message::Call(entry));
        }
    }

    /// Fails if any peer has died or given up.
    pub fn check(&self) -> Result<()> {
        let causes = self.peers.iter().flatten();
        let first = StopCause::first(causes.filter_map(|peer| peer.inbox.cause.get()));
        first.map_or(Ok(()), |cause| Err(cause.into()))
    }
}
