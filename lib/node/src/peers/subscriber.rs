//! Subscribes to every other node through one of its addresses, and keeps its entry in the table of hosts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::text::clip;
use grainline_session::{Dial, Error, Session};

use crate::context::Context;
use crate::host_table::{Endpoint, Listing};
use crate::messages::{CLIENT_TIMEOUT, GONE_AFTER, Subscribe, Update, WATCH};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// A node with another token logs each attempt.
const RETRY_AFTER_REJECTION: Duration = Duration::from_secs(60);
/// How long an address is tried after anybody last mentioned it, unless a known host had it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 2048;

/// A message of the session with this address and number, or the cause of its end.
pub(crate) type Received = (SocketAddr, u64, Result<Update, Error>);

pub(crate) struct Subscriber {
    context: Arc<Context>,
    port: u16,
    heard: flume::Sender<Received>,
    peers: BTreeMap<SocketAddr, Peer>,
    /// The address through which each node is watched.
    chosen: BTreeMap<String, SocketAddr>,
    sessions: u64,
}

/// An address at which a node may be.
struct Peer {
    endpoint: Endpoint,
    /// Whether the user gave it. Such an address wins over the node's others.
    is_named: bool,
    mentioned_at: Instant,
    node: Option<String>,
    stage: Stage,
    pause: Duration,
    fault: String,
}

enum Stage {
    Waiting(Instant),
    Dialling(Dial),
    Watching {
        _session: Session<Update, Subscribe>,
        number: u64,
        /// Until it is whole, and takes the place of the last one.
        listing: Option<Box<Listing>>,
    },
}

impl Subscriber {
    pub fn new(context: Arc<Context>, port: u16, heard: flume::Sender<Received>) -> Self {
        Self {
            context,
            port,
            heard,
            peers: BTreeMap::new(),
            chosen: BTreeMap::new(),
            sessions: 0,
        }
    }

    /// Notes an address at which a node may be.
    pub fn mention(&mut self, endpoint: Endpoint, is_named: bool, node: Option<&str>) {
        let (now, address) = (Instant::now(), endpoint.address);
        if self.peers.len() >= MAX_ADDRESSES && !is_named && !self.peers.contains_key(&address) {
            return;
        }
        let peer = self.peers.entry(address).or_insert_with(|| Peer {
            endpoint: endpoint.clone(),
            is_named,
            mentioned_at: now,
            node: None,
            stage: Stage::Waiting(now),
            pause: FIRST_RETRY,
            fault: String::new(),
        });
        peer.mentioned_at = now;
        if is_named {
            (peer.is_named, peer.endpoint) = (true, endpoint);
        }
        if let (Some(node), Stage::Waiting(until)) = (node, &mut peer.stage) {
            // Another node has just seen it there.
            (*until, peer.node) = (now, Some(node.into()));
        }
    }

    pub fn addresses(&self) -> Vec<(String, SocketAddr)> {
        self.chosen.clone().into_iter().collect()
    }

    /// Dials what is due, and takes up the connections that have been made.
    pub fn step(&mut self) {
        let now = Instant::now();
        let is_open = |peer: &Peer| matches!(peer.stage, Stage::Watching { .. });
        self.peers.retain(|_, peer| {
            let is_known = |node: &String| self.context.hosts.knows(node);
            is_open(peer)
                || now - peer.mentioned_at < FORGOTTEN_AFTER
                || peer.node.as_ref().is_some_and(is_known)
        });
        let unconnected = self.peers.iter().filter(|(_, peer)| !is_open(peer));
        for address in Vec::from_iter(unconnected.map(|(address, _)| *address)) {
            if let Err(cause) = self.advance(address, now) {
                self.close(address, &cause);
            }
        }
    }

    /// Whether watching the node at this address would add nothing.
    fn is_needless(&self, peer: &Peer) -> bool {
        let is_as_good = |other: &SocketAddr| !peer.is_named || self.peers[other].is_named;
        let is_covered = |node| self.chosen.get(node).is_some_and(is_as_good);
        (peer.node.as_ref()).is_some_and(|node| *node == self.context.id || is_covered(node))
    }

    fn advance(&mut self, address: SocketAddr, now: Instant) -> Result<(), Error> {
        let peer = &self.peers[&address];
        let stage = match &peer.stage {
            Stage::Waiting(until) if *until <= now && !self.is_needless(peer) => {
                Stage::Dialling(self.context.dialer(&peer.endpoint).dial(WATCH)?)
            }
            Stage::Dialling(dial) => {
                let Some(connection) = dial.wait(Duration::ZERO).transpose()? else {
                    return Ok(());
                };
                let session = connection.into_session(Some(GONE_AFTER));
                // Nothing depends on how soon the other end notices that this one has gone.
                session.set_heartbeat(CLIENT_TIMEOUT / 3);
                let (id, port) = (self.context.id.clone(), self.port);
                session.send(Subscribe { id, port })?;
                self.sessions += 1;
                let (heard, number) = (self.heard.clone(), self.sessions);
                session.forward(move |update| drop(heard.send((address, number, update))));
                Stage::Watching {
                    _session: session,
                    number,
                    listing: Some(Box::default()),
                }
            }
            _ => return Ok(()),
        };
        self.peer(address).stage = stage;
        Ok(())
    }

    fn peer(&mut self, address: SocketAddr) -> &mut Peer {
        self.peers.get_mut(&address).expect("a listed address")
    }

    pub fn receive(&mut self, (address, session, update): Received) {
        if let Some(Stage::Watching { number, .. }) = self.peers.get(&address).map(|p| &p.stage)
            && *number == session
            && let Err(cause) = update.and_then(|update| self.apply(address, update))
        {
            self.close(address, &cause);
        }
    }

    fn apply(&mut self, address: SocketAddr, update: Update) -> Result<(), Error> {
        match update {
            Update::Listed => self.adopt(address),
            Update::Peers { peers } => {
                for (node, at) in peers.iter() {
                    // These mean another place from here.
                    let is_relative = matches!(at, SocketAddr::V6(at) if at.scope_id() != 0)
                        || (at.ip().is_loopback() && !address.ip().is_loopback());
                    if !is_relative && *node != self.context.id && !self.chosen.contains_key(node) {
                        self.mention((*at).into(), false, Some(node));
                    }
                }
            }
            update => {
                let peer = self.peers.get_mut(&address).expect("a listed address");
                let Stage::Watching { listing, .. } = &mut peer.stage else {
                    return Ok(());
                };
                match (update, listing, &peer.node) {
                    (Update::Hello { id, name }, Some(listing), _) => {
                        listing.name = clip(&name, 64).into();
                        peer.node = Some(clip(&id, 64).into());
                    }
                    (update, Some(listing), _) => change(listing, update)?,
                    (update, None, Some(node)) => {
                        (self.context.hosts).edit(node, |listing| change(listing, update))?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Lists the node at this address, unless it is watched through a better one.
    fn adopt(&mut self, address: SocketAddr) {
        let is_needless = self.is_needless(&self.peers[&address]);
        let peer = self.peer(address);
        (peer.pause, peer.fault) = (FIRST_RETRY, String::new());
        let (Stage::Watching { listing, .. }, Some(node)) = (&mut peer.stage, peer.node.clone())
        else {
            return;
        };
        let Some(mut listing) = listing.take() else {
            return;
        };
        if is_needless {
            peer.stage = Stage::Waiting(Instant::now());
            return;
        }
        listing.endpoint = Some(peer.endpoint.clone());
        let news = format!("host {} is at {address}", listing.name);
        self.context.hosts.edit(&node, |old| *old = *listing);
        self.context.events.info(news);
        if let Some(other) = self.chosen.insert(node, address) {
            self.peer(other).stage = Stage::Waiting(Instant::now());
        }
    }

    fn close(&mut self, address: SocketAddr, cause: &Error) {
        let peer = self.peer(address);
        let is_rejected = !matches!(cause, Error::Unavailable(_));
        let pause = match is_rejected && !peer.is_named {
            true => RETRY_AFTER_REJECTION,
            false => peer.pause,
        };
        peer.stage = Stage::Waiting(Instant::now() + pause);
        peer.pause = (peer.pause * 2).min(LAST_RETRY);
        let is_news = std::mem::replace(&mut peer.fault, cause.to_string()) != peer.fault;
        let is_wanted = peer.is_named && (peer.node.is_none() || is_rejected);
        let lost = (self.chosen.extract_if(.., |_, at| *at == address)).next();
        if let Some((node, _)) = lost {
            let name = self.context.hosts.edit(&node, |listing| {
                listing.gone_at = Some(Instant::now());
                listing.name.clone()
            });
            self.context
                .events
                .warn(format!("host {name} has gone: {cause}"));
        } else if is_news && is_wanted {
            (self.context.events).warn(format!("waiting for the node at {address}: {cause}"));
        } else if is_news && is_rejected {
            (self.context.events).info(format!("the node at {address} is left alone: {cause}"));
        }
    }
}

pub(crate) fn change(listing: &mut Listing, update: Update) -> Result<(), Error> {
    match update {
        Update::Flow { flow } => listing.catalog.insert(flow).map_err(Error::Unavailable)?,
        Update::FlowGone { id } => drop(listing.catalog.remove(id)),
        Update::Routes { routes, withheld } => {
            (listing.routes, listing.withheld) = (routes, withheld);
        }
        _ => {}
    }
    Ok(())
}
