//! Setting up a link's lanes. The receiver listens, and the sender proves that it was invited.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use grainline_ofi::{
    AddressVector, ConnectionRequest, Endpoint, EndpointId, EndpointType, Event, EventQueue, Info,
    Listener, Waiter, describe_code, socket_address, socket_address_bytes, sys,
};
use serde::{Deserialize, Serialize};

use super::interface::interfaces;
use super::lane::{Lane, LaneEvent};
use super::network::Network;
use super::secret::Secret;
use super::shm;
use crate::options::LinkOptions;
use crate::{Error, Provider, Result};

/// Where a receiver waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Location {
    /// All lanes connect here.
    Listener(SocketAddr),
    /// The provider's address for each lane.
    Endpoints(Vec<Vec<u8>>),
}

/// How far a lane has come.
#[derive(Clone, Copy, Default)]
struct Handshake {
    id: Option<EndpointId>,
    has_spoken: bool,
    has_heard: bool,
}

/// A link's lanes while they connect, and what must stay open afterwards.
pub(crate) struct Connection {
    lanes: Vec<Lane>,
    handshakes: Vec<Handshake>,
    listener: Option<Listener>,
    events: Option<EventQueue>,
    /// On datagram providers, one for each lane.
    peers: Vec<AddressVector>,
    files: Option<shm::Files>,
    secret: Secret,
    is_sender: bool,
    pub network: Arc<Network>,
}

impl Connection {
    /// Opens the receiver's end on `address`, which datagram providers have no use for.
    pub fn listen(
        provider: Provider,
        address: IpAddr,
        lanes: usize,
        secret: Secret,
        options: &LinkOptions,
    ) -> Result<(Self, Location)> {
        if provider.endpoint_type() == EndpointType::Rdm {
            let connection = Self::open_datagram(provider, lanes, secret, false, options)?;
            let addresses = connection
                .lanes
                .iter()
                .filter_map(Lane::endpoint)
                .map(Endpoint::address);
            let location = Location::Endpoints(addresses.collect::<grainline_ofi::Result<_>>()?);
            return Ok((connection, location));
        }

        let find = |port: u16| {
            let (node, service) = (address.to_string(), port.to_string());
            let found = interfaces(provider, options.hmem, |query| {
                query.source(Some(&node), Some(&service))
            })?;
            found.into_iter().next().ok_or_else(|| {
                Error::Unavailable(format!(
                    "{provider} has no interface with the address {address}"
                ))
            })
        };
        let mut connection = Self::open(provider, &find(0)?, lanes, secret, false, options)?;
        let fabric = connection.network.fabric().clone();
        let events = connection.events.insert(EventQueue::open(&fabric)?);
        for port in options.ports.clone() {
            // `verbs` binds the port while it looks for the interface, and finds none if it is taken.
            let Ok(info) = find(port) else { continue };
            let listener = match Listener::open(&fabric, &info, events) {
                Err(error) if matches!(error.code(), Some(sys::FI_EADDRINUSE | sys::FI_EACCES)) => {
                    continue;
                }
                other => other.map_err(|error| {
                    Error::Unavailable(format!(
                        "cannot listen on {address} with {provider}: {error}"
                    ))
                })?,
            };
            let port = socket_address(&listener.address()?).map_or(port, |bound| bound.port());
            connection.listener = Some(listener);
            return Ok((
                connection,
                Location::Listener(SocketAddr::new(address, port)),
            ));
        }
        let (first, last) = (options.ports.start(), options.ports.end());
        Err(Error::Unavailable(format!(
            "no port from {first} to {last} is free on {address}; each link needs one"
        )))
    }

    /// Opens the sender's end and starts to connect.
    pub fn connect(
        provider: Provider,
        location: &Location,
        lanes: usize,
        secret: Secret,
        options: &LinkOptions,
    ) -> Result<Self> {
        match (provider.endpoint_type(), location) {
            (EndpointType::Msg, Location::Listener(address)) => {
                let (format, bytes) = socket_address_bytes(*address);
                let found = interfaces(provider, options.hmem, |query| {
                    query.destination(format, &bytes)
                })?;
                let info = found.first().ok_or_else(|| {
                    Error::Unavailable(format!("{provider} has no route to {address}"))
                })?;
                let mut connection = Self::open(provider, info, lanes, secret, true, options)?;
                let events = connection
                    .events
                    .insert(EventQueue::open(connection.network.fabric())?);
                for (number, lane) in connection.lanes.iter_mut().enumerate() {
                    let endpoint = lane.attach(|domain, completions| {
                        Endpoint::connected(domain, info, completions, events)
                    })?;
                    connection.handshakes[number].id = Some(endpoint.id());
                    let greeting = [secret.as_bytes(), &[number as u8]].concat();
                    let refused =
                        |error| Error::Broken(format!("cannot connect to {address}: {error}"));
                    endpoint.connect(&bytes, &greeting).map_err(refused)?;
                }
                Ok(connection)
            }
            (EndpointType::Rdm, Location::Endpoints(addresses)) if addresses.len() == lanes => {
                let mut connection = Self::open_datagram(provider, lanes, secret, true, options)?;
                for (number, address) in addresses.iter().enumerate() {
                    connection.introduce(number, address)?;
                }
                Ok(connection)
            }
            _ => Err(Error::Invalid(format!(
                "the invitation's address does not suit {provider} with {lanes} lanes"
            ))),
        }
    }

    fn open(
        provider: Provider,
        info: &Info,
        count: usize,
        secret: Secret,
        is_sender: bool,
        options: &LinkOptions,
    ) -> Result<Self> {
        let network = Arc::new(Network::open(provider, info, count, options.hmem)?);
        Ok(Self {
            lanes: (0..count)
                .map(|number| Lane::new(network.domain(number), number, secret))
                .collect::<Result<_>>()?,
            handshakes: vec![Handshake::default(); count],
            listener: None,
            events: None,
            peers: Vec::new(),
            files: None,
            secret,
            is_sender,
            network,
        })
    }

    fn open_datagram(
        provider: Provider,
        lanes: usize,
        secret: Secret,
        is_sender: bool,
        options: &LinkOptions,
    ) -> Result<Self> {
        let files = (provider == Provider::Shm).then(|| shm::Files::new(lanes, secret));
        let find = |lane| {
            let node = files.as_ref().map(|files| files.node(lane));
            let found = interfaces(provider, options.hmem, |query| {
                query.source(node.as_deref(), None)
            })?;
            found
                .into_iter()
                .next()
                .ok_or_else(|| Error::Unavailable(format!("this host has no {provider} interface")))
        };
        let infos = (0..lanes).map(find).collect::<Result<Vec<_>>>()?;
        let mut connection = Self::open(provider, &infos[0], lanes, secret, is_sender, options)?;
        for (number, (lane, info)) in connection.lanes.iter_mut().zip(&infos).enumerate() {
            let peers = AddressVector::open(connection.network.domain(number))?;
            let endpoint = lane.attach(|domain, completions| {
                Endpoint::datagram(domain, info, completions, &peers)
            })?;
            files.iter().for_each(|files| files.keep(&endpoint));
            connection.peers.push(peers);
        }
        connection.files = files;
        Ok(connection)
    }

    fn introduce(&mut self, number: usize, address: &[u8]) -> Result<()> {
        if self.files.is_some() && !shm::is_link_address(address) {
            return Err(Error::Invalid(
                "the peer's shm address is not that of a link".into(),
            ));
        }
        self.lanes[number].peer = self.peers[number].insert(address)?;
        Ok(())
    }

    /// Sleeps on all that [`step`](Self::step) looks at.
    pub fn waiter(&self) -> Waiter {
        let mut waiter = Waiter::new(self.network.fabric());
        match &self.events {
            Some(events) => waiter.add_events(events),
            None => self.lanes.iter().for_each(|lane| lane.add_to(&mut waiter)),
        }
        waiter
    }

    /// Takes the handshakes as far as they go now, and gives up the lanes once all are connected.
    pub fn step(&mut self) -> Result<Option<Vec<Lane>>> {
        if self.events.is_some() {
            while !self.is_complete() && self.handle_event()? {}
        } else {
            (0..self.lanes.len()).try_for_each(|number| self.greet(number))?;
        }
        Ok(self.is_complete().then(|| std::mem::take(&mut self.lanes)))
    }

    fn is_complete(&self) -> bool {
        self.handshakes
            .iter()
            .all(|handshake| handshake.has_spoken && handshake.has_heard)
    }

    /// The sender sends its address on a datagram lane, and the receiver answers with its own.
    fn greet(&mut self, number: usize) -> Result<()> {
        let Handshake {
            has_spoken,
            has_heard,
            ..
        } = self.handshakes[number];
        if has_spoken && has_heard {
            return Ok(());
        }
        let (mut greeting, mut has_news) = (None, true);
        // One at a time, since the peer's first records may be right behind its greeting.
        while has_news && greeting.is_none() {
            has_news = self.lanes[number].poll::<1>(|event| {
                if let LaneEvent::Message(address) = event {
                    greeting = Some(address.to_vec());
                }
                Ok(())
            })?;
        }
        if let Some(address) = greeting.filter(|_| !has_heard) {
            if !self.is_sender {
                self.introduce(number, &address)?;
            }
            self.handshakes[number].has_heard = true;
        }
        let (lane, handshake) = (&mut self.lanes[number], &mut self.handshakes[number]);
        if !has_spoken
            && (self.is_sender || handshake.has_heard)
            && let Some(endpoint) = lane.endpoint()
        {
            handshake.has_spoken = lane.send(&endpoint.address()?)?;
        }
        Ok(())
    }

    /// Turns away strangers, and fails if a lane has been lost.
    pub fn check(&mut self) -> Result<()> {
        while self.handle_event()? {}
        Ok(())
    }

    fn handle_event(&mut self) -> Result<bool> {
        let Some(event) = self
            .events
            .as_ref()
            .map(EventQueue::read)
            .transpose()?
            .flatten()
        else {
            return Ok(false);
        };
        let lane_of = |endpoint| {
            self.handshakes
                .iter()
                .position(|handshake| handshake.id == Some(endpoint))
        };
        match event {
            Event::Request(request) => self.answer(request)?,
            Event::Connected { endpoint } => {
                if let Some(number) = lane_of(endpoint) {
                    self.handshakes[number] = Handshake {
                        id: Some(endpoint),
                        has_spoken: true,
                        has_heard: true,
                    };
                }
            }
            Event::Shutdown { endpoint } if lane_of(endpoint).is_some() => {
                return Err(Error::Broken("the connection was closed".into()));
            }
            Event::Failed { endpoint, code } if lane_of(endpoint).is_some() => {
                return Err(Error::Broken(format!(
                    "the connection failed: {}",
                    describe_code(code)
                )));
            }
            Event::Shutdown { .. } | Event::Failed { .. } => {}
        }
        Ok(true)
    }

    fn answer(&mut self, request: ConnectionRequest) -> Result<()> {
        let (Some(listener), Some(events)) = (&self.listener, &self.events) else {
            return Ok(());
        };
        let number = self
            .secret
            .strip_from(request.data())
            .and_then(<[u8]>::first)
            .map(|&number| usize::from(number));
        let Some(number) = number.filter(|&number| {
            self.handshakes
                .get(number)
                .is_some_and(|lane| lane.id.is_none())
        }) else {
            tracing::debug!(peer = ?socket_address(request.info().destination_address()), "refused a connection that was not invited");
            // A stranger that has already gone cannot be refused, and must not break the link.
            let _ = listener.reject(request);
            return Ok(());
        };
        let endpoint = self.lanes[number].attach(|domain, completions| {
            Endpoint::connected(domain, request.info(), completions, events)
        })?;
        self.handshakes[number].id = Some(endpoint.id());
        Ok(endpoint.accept(&[])?)
    }

    /// Notes that the peer has finished connecting too.
    pub fn settle(&mut self) {
        self.files.iter_mut().for_each(shm::Files::unlink);
    }
}
