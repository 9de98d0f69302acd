//! Opening a link's adapters and endpoints. The receiver listens, and the sender connects.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;

use grainline_ofi::{
    Info, Listener, Query, is_grainline_address, socket_address, socket_address_bytes, sys,
};
use serde::{Deserialize, Serialize};

use super::adapters::{Adapter, Pair};
use super::handshake::Connection;
use super::interface::interfaces;
use super::negotiate::Invitation;
use super::secret::Secret;
use crate::{Error, Hmem, LinkOptions, Provider, Result};

/// Where a receiver waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Location {
    /// One for each adapter.
    Listeners(Vec<SocketAddr>),
    /// The provider's address for each lane.
    Endpoints(Vec<Vec<u8>>),
}

/// The first interface that matches `refine` and is on `adapter`.
fn find(
    provider: Provider,
    adapter: &Adapter,
    options: &LinkOptions,
    refine: impl Fn(Query) -> Query,
) -> Result<Option<Info>> {
    let has_gpu = ["/dev/nvidiactl", "/dev/dxg"].map(|device| Path::new(device).exists());
    let hmem = match options.hmem {
        Hmem::Prefer if has_gpu == [false; 2] => Hmem::Off,
        hmem => hmem,
    };
    let found = interfaces(provider, hmem, refine)?;
    Ok(found.into_iter().find(|info| adapter.is(info)))
}

fn find_datagram(provider: Provider, adapter: &Adapter, options: &LinkOptions) -> Result<Info> {
    find(provider, adapter, options, |query| query)?
        .ok_or_else(|| Error::Unavailable(format!("{provider} has no adapter {:?}", adapter.name)))
}

/// Opens the receiver's end.
pub(super) fn listen(
    provider: Provider,
    pairs: &[Pair],
    lanes: usize,
    secret: Secret,
    options: &LinkOptions,
) -> Result<(Connection, Location)> {
    let at = |adapter: &Adapter, port: u16| {
        let Some(address) = adapter.address else {
            return find_datagram(provider, adapter, options);
        };
        let (node, service) = (address.to_string(), port.to_string());
        let refine = |query: Query| query.source(Some(&node), Some(&service));
        find(provider, adapter, options, refine)?.ok_or_else(|| {
            Error::Unavailable(format!(
                "{provider} has no interface with the address {address}"
            ))
        })
    };
    let infos = pairs.iter().map(|pair| at(&pair.receiver, 0));
    let infos = infos.collect::<Result<Vec<_>>>()?;
    let mut connection = Connection::open(provider, &infos, lanes, secret, None, options)?;
    if provider.is_datagram() {
        let open = |lane| Ok(connection.open_lane(lane, None)?.endpoint.address()?);
        let addresses = (0..lanes).map(open).collect::<Result<_>>()?;
        return Ok((connection, Location::Endpoints(addresses)));
    }
    let mut addresses = Vec::new();
    for (Pair { receiver, .. }, events) in pairs.iter().zip(&connection.events) {
        let ip = receiver.address.unwrap_or(options.bind);
        let listener = on_free_port(&options.ports, |port| {
            // `verbs` binds the port while it looks for the interface, and finds none if it is taken.
            let info = at(receiver, port).ok()?;
            let listener = Listener::open(&info, events);
            let code = listener.as_ref().err().and_then(|error| error.code());
            (!matches!(code, Some(sys::FI_EADDRINUSE | sys::FI_EACCES))).then_some(listener)
        })
        .map_err(|why| {
            Error::Unavailable(format!("cannot listen on {ip} with {provider}: {why}"))
        })?;
        let port = socket_address(&listener.address()?).map_or(0, |bound| bound.port());
        addresses.push(SocketAddr::new(ip, port));
        connection.listeners.push(listener);
    }
    connection.addresses = addresses.clone();
    Ok((connection, Location::Listeners(addresses)))
}

/// `listen` gives `None` for a port that is taken.
fn on_free_port(
    ports: &RangeInclusive<u16>,
    listen: impl FnMut(u16) -> Option<grainline_ofi::Result<Listener>>,
) -> Result<Listener, String> {
    let (first, last) = (ports.start(), ports.end());
    let listener = ports.clone().find_map(listen);
    listener
        .ok_or_else(|| format!("no port from {first} to {last} is free; each link needs one"))?
        .map_err(|error| error.to_string())
}

/// Opens the sender's end and starts to connect.
pub(super) fn connect(invitation: &Invitation, options: &LinkOptions) -> Result<Connection> {
    let Invitation {
        provider,
        lanes,
        secret,
        ref senders,
        ref probes,
        ..
    } = *invitation;
    let open = |infos: Result<Vec<Info>>| {
        Connection::open(provider, &infos?, lanes, secret, Some(probes), options)
    };
    let is_sound = probes.len() == lanes && (1..=lanes).contains(&senders.len());
    match (provider.is_datagram(), &invitation.location) {
        (false, Location::Listeners(addresses)) if is_sound && addresses.len() == senders.len() => {
            let toward = |(sender, &address)| toward(provider, sender, address, options);
            let mut connection = open(senders.iter().zip(addresses).map(toward).collect())?;
            for (number, &address) in addresses.iter().cycle().take(lanes).enumerate() {
                let request = [secret.as_bytes(), &[number as u8]].concat();
                let endpoint = &connection.open_lane(number, None)?.endpoint;
                (endpoint.connect(&socket_address_bytes(address).1, &request))
                    .map_err(|why| Error::Broken(format!("cannot connect to {address}: {why}")))?;
            }
            connection.addresses = addresses.clone();
            Ok(connection)
        }
        (true, Location::Endpoints(addresses)) if is_sound && addresses.len() == lanes => {
            let own = |sender| find_datagram(provider, sender, options);
            let mut connection = open(senders.iter().map(own).collect())?;
            for (number, address) in addresses.iter().enumerate() {
                check_peer(provider, address)?;
                connection.open_lane(number, None)?.set_peer(address)?;
            }
            Ok(connection)
        }
        _ => Err(Error::Invalid(format!(
            "the invitation's address does not suit {provider} with {lanes} lanes"
        ))),
    }
}

/// The interface that leads from `sender` to a listener.
fn toward(
    provider: Provider,
    sender: &Adapter,
    listener: SocketAddr,
    options: &LinkOptions,
) -> Result<Info> {
    let (format, destination) = socket_address_bytes(listener);
    let origin = (sender.address).map(|address| socket_address_bytes((address, 0).into()).1);
    let refine = |query: Query| match &origin {
        Some(origin) => query.destination(format, &destination).origin(origin),
        None => query.destination(format, &destination),
    };
    find(provider, &Adapter::default(), options, refine)?.ok_or_else(|| {
        let from = sender.address.map(|address| format!(" from {address}"));
        let from = from.unwrap_or_default();
        Error::Unavailable(format!("{provider} has no route{from} to {listener}"))
    })
}

pub(super) fn check_peer(provider: Provider, address: &[u8]) -> Result<()> {
    if provider == Provider::Shm && !is_grainline_address(address) {
        let reason = "the peer's shm address is not that of a link";
        return Err(Error::Invalid(reason.into()));
    }
    Ok(())
}
