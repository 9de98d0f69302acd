//! Bringing a link's lanes up. The sender proves that it was invited, and that each lane carries data.
//!
//! On each lane it sends a greeting and a test write, which the receiver answers once it has both.
//! An adapter can connect over a path that drops every full packet, and is then passed over.

use std::net::SocketAddr;
use std::sync::Arc;

use grainline_ofi::{
    ConnectionRequest, EndpointId, Event, EventQueue, Info, Listener, Waiter, Write,
    socket_address, sys,
};

use super::buffer::Buffer;
use super::connect::check_peer;
use super::lane::{CHECK_THE_PATH, Lane, LaneEvent, LaneSize};
use super::network::Network;
use super::secret::Secret;
use super::write_queue::MAX_WRITES;
use crate::carrier::closed;
use crate::protocol::MAX_MESSAGE;
use crate::{Error, LinkOptions, Provider, Result};

/// Several packets at any MTU.
const PROBE: usize = 64 << 10;
/// The first lane carries the records. The others only ever get a greeting.
const FIRST_LANE: LaneSize = LaneSize {
    message: Secret::LEN + MAX_MESSAGE,
    receives: 128,
    completions: 1024,
};
const FURTHER_LANE: LaneSize = LaneSize {
    message: 320,
    ..FIRST_LANE
};

/// The address and key that a lane's test write goes to.
pub(super) type Probe = (u64, u64);

/// How far a lane has come.
#[derive(Clone, Copy, Default)]
struct Progress {
    endpoint: Option<EndpointId>,
    is_connected: bool,
    has_greeted: bool,
    was_greeted: bool,
    /// Whether the test write has been posted, or has landed.
    is_probed: bool,
}

impl Progress {
    fn is_complete(&self) -> bool {
        self.has_greeted && self.was_greeted && self.is_probed
    }
}

/// A link's lanes while they connect, and what must stay open afterwards.
pub(super) struct Connection {
    lanes: Vec<Option<Lane>>,
    progress: Vec<Progress>,
    /// These three have one entry for each adapter, or none.
    pub listeners: Vec<Listener>,
    pub events: Vec<EventQueue>,
    pub addresses: Vec<SocketAddr>,
    /// For each lane, what its test write is from or to.
    probes: Vec<Buffer>,
    /// Only a sender has them.
    peer_probes: Option<Vec<Probe>>,
    pub secret: Secret,
    pub network: Arc<Network>,
}

impl Connection {
    pub fn open(
        provider: Provider,
        adapters: &[Info],
        lanes: usize,
        secret: Secret,
        peer_probes: Option<&[Probe]>,
        options: &LinkOptions,
    ) -> Result<Self> {
        let network = Arc::new(Network::open(provider, adapters, lanes, options.hmem)?);
        let events = (0..adapters.len()).map(|adapter| EventQueue::open(network.domain(adapter)));
        let access = peer_probes.map_or(sys::FI_REMOTE_WRITE, |_| sys::FI_WRITE);
        let probes = (0..lanes).map(|lane| Buffer::new(network.domain(lane), PROBE, access));
        Ok(Self {
            lanes: (0..lanes).map(|_| None).collect(),
            progress: vec![Progress::default(); lanes],
            listeners: Vec::new(),
            events: events.collect::<grainline_ofi::Result<_>>()?,
            addresses: Vec::new(),
            probes: probes.collect::<Result<_>>()?,
            peer_probes: peer_probes.map(<[_]>::to_vec),
            secret,
            network,
        })
    }

    pub fn probes(&self) -> Vec<Probe> {
        let place = |probe: &Buffer| (probe.region.remote_address(), probe.region.key());
        self.probes.iter().map(place).collect()
    }

    pub fn open_lane(&mut self, number: usize, request: Option<&Info>) -> Result<&mut Lane> {
        let info = request.unwrap_or(self.network.domain(number).info());
        let events = &self.events[number % self.events.len()];
        let size = [FIRST_LANE, FURTHER_LANE][number.min(1)];
        let lane = Lane::open(&self.network, number, info, events, size)?;
        self.progress[number].endpoint = Some(lane.endpoint.id());
        self.progress[number].is_connected = self.network.provider.is_datagram();
        Ok(self.lanes[number].insert(lane))
    }

    /// Makes `waiter` sleep on all that [`step`](Self::step) looks at.
    pub fn watch(&self, waiter: &mut Waiter) {
        waiter.clear();
        self.events.iter().for_each(|one| waiter.add_events(one));
        for (lane, progress) in self.lanes.iter().zip(&self.progress) {
            if progress.is_connected && !progress.is_complete() {
                lane.iter().for_each(|lane| lane.add_to(waiter));
            }
        }
    }

    /// Takes the handshakes as far as they go now, and gives up the lanes once all are complete.
    pub fn step(&mut self) -> Result<Option<Vec<Lane>>> {
        if self.progress.iter().any(|lane| !lane.is_connected) {
            self.check()?;
        }
        (0..self.lanes.len()).try_for_each(|number| self.step_lane(number))?;
        if self.progress.iter().all(Progress::is_complete) {
            return Ok(Some(self.lanes.drain(..).flatten().collect()));
        }
        self.check().map(|()| None)
    }

    fn step_lane(&mut self, number: usize) -> Result<()> {
        let (progress, provider) = (&mut self.progress[number], self.network.provider);
        let Some(lane) = self.lanes[number].as_mut() else {
            return Ok(());
        };
        if !progress.is_connected || progress.is_complete() {
            return Ok(());
        }
        let secret = self.secret.as_bytes();
        let mark = u32::from_le_bytes([secret[0], secret[1], secret[2], secret[3]]);
        let (mut greeting, mut has_news) = (None, true);
        while has_news && !(progress.was_greeted && progress.is_probed) {
            // One message at a time, since the peer's first records may be right behind its greeting.
            has_news = lane.poll_at_most(1, |event| {
                match event {
                    LaneEvent::Message(message) if !progress.was_greeted => {
                        greeting = self.secret.strip_from(message).map(<[u8]>::to_vec);
                        progress.was_greeted = greeting.is_some();
                    }
                    LaneEvent::Landed(data) => progress.is_probed |= data == mark,
                    _ => {}
                }
                Ok(())
            })?;
        }
        match &self.peer_probes {
            Some(probes) => {
                if !progress.has_greeted {
                    let own = provider.is_datagram().then(|| lane.endpoint.address());
                    let own = own.transpose()?.unwrap_or_default();
                    progress.has_greeted = lane.send(&[secret, &own])?;
                }
                let write = Write {
                    local: &[self.probes[number].segment(0, PROBE)],
                    remote_address: probes[number].0,
                    key: probes[number].1,
                    data: Some(mark),
                    flags: sys::FI_INJECT_COMPLETE,
                    // No piece has it.
                    context: MAX_WRITES,
                };
                if progress.has_greeted && !progress.is_probed {
                    // SAFETY: the lanes are dropped before the connection.
                    progress.is_probed = unsafe { lane.write(write) }?;
                }
            }
            None => {
                if let Some(address) = greeting.filter(|_| provider.is_datagram()) {
                    check_peer(provider, &address)?;
                    lane.set_peer(&address)?;
                }
                progress.has_greeted =
                    progress.was_greeted && progress.is_probed && lane.send(&[secret])?;
            }
        }
        if progress.is_complete() {
            lane.endpoint.unlink();
        }
        Ok(())
    }

    /// Adds to a failure to connect what the handshakes show of its cause.
    pub fn explain(&self, error: Error) -> Error {
        let is_stuck = |lane: &Progress| lane.is_probed != lane.was_greeted;
        match (error, self.progress.iter().position(is_stuck)) {
            (Error::Broken(reason), Some(lane)) if !reason.contains(CHECK_THE_PATH) => {
                Error::Broken(format!(
                    "{reason}; a test write of {} KiB through {} did not arrive, so {CHECK_THE_PATH}",
                    PROBE >> 10,
                    self.network.domain(lane).info().domain_name()
                ))
            }
            (error, _) => error,
        }
    }

    /// Accepts lanes and turns away strangers. Fails if a lane has been lost.
    pub fn check(&mut self) -> Result<()> {
        for adapter in 0..self.events.len() {
            while let Some(event) = self.events[adapter].read()? {
                self.handle(adapter, event)?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, adapter: usize, event: Event) -> Result<()> {
        let lane_of = |id| (self.progress.iter()).position(|lane| lane.endpoint == Some(id));
        match event {
            Event::Request(request) => return self.answer(adapter, request),
            Event::Connected(endpoint) => {
                if let Some(number) = lane_of(endpoint) {
                    self.progress[number].is_connected = true;
                }
            }
            Event::Shutdown(endpoint) if lane_of(endpoint).is_some() => {
                return Err(closed());
            }
            Event::Failed(endpoint, error)
                if lane_of(endpoint).is_some() || self.network.provider.is_datagram() =>
            {
                return Err(Error::Broken(error.to_string()));
            }
            Event::Shutdown(_) | Event::Failed(..) => {}
        }
        Ok(())
    }

    fn answer(&mut self, adapter: usize, request: ConnectionRequest) -> Result<()> {
        let is_awaited = |&number: &usize| {
            let lane = self.progress.get(number);
            number % self.events.len() == adapter && lane.is_some_and(|one| one.endpoint.is_none())
        };
        let number = self
            .secret
            .strip_from(request.data())
            .and_then(<[u8]>::first);
        if let Some(number) = number.map(|&number| number.into()).filter(is_awaited) {
            let lane = self.open_lane(number, Some(request.info()))?;
            return Ok(lane.endpoint.accept(&[])?);
        }
        let peer = socket_address(request.info().destination_address());
        tracing::debug!(?peer, "refused a connection that was not invited");
        // A stranger that has already gone cannot be refused, and must not break the link.
        let _ = self.listeners[adapter].reject(request);
        Ok(())
    }
}
