//! The addresses at which nodes may be: those that were named, and those that mDNS gives.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV6};
use std::sync::{Arc, Weak};
use std::time::Duration;

use grainline_session::HostPort;
use mdns_sd::{IfKind, ScopedIp, ServiceDaemon, ServiceEvent, ServiceInfo};
use parking_lot::Mutex;

use crate::Result;
use crate::context::spawn;
use crate::host_table::Endpoint;

const SERVICE_TYPE: &str = "_grainline._tcp.local.";
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(2);
/// Anybody on the network can announce, so what is kept of that is bounded.
const MAX_ANNOUNCED: usize = 1024;
const MAX_ADDRESSES_EACH: usize = 8;

pub(crate) struct Discovery {
    named: Vec<Arc<Mutex<Vec<Endpoint>>>>,
    mdns: Option<(ServiceDaemon, mdns_sd::Receiver<ServiceEvent>)>,
    announced: BTreeMap<String, Vec<SocketAddr>>,
}

impl Discovery {
    /// `listening`: the address to announce, if any.
    pub fn start(id: &str, peers: Vec<HostPort>, listening: Option<SocketAddr>) -> Result<Self> {
        let mdns = listening.map(|address| announce(id, address)).transpose();
        let mdns = mdns.unwrap_or_else(|cause| {
            tracing::warn!("cannot use mDNS, so other nodes must be given with --peer: {cause}");
            None
        });
        Ok(Self {
            named: peers.into_iter().map(look_up).collect::<Result<_>>()?,
            mdns,
            announced: BTreeMap::new(),
        })
    }

    pub fn named(&self) -> Vec<Endpoint> {
        let each = self.named.iter().flat_map(|found| found.lock().clone());
        each.collect()
    }

    pub fn announced(&mut self) -> impl Iterator<Item = SocketAddr> {
        for event in self.mdns.iter().flat_map(|(_, events)| events.try_iter()) {
            match event {
                ServiceEvent::ServiceResolved(node) if self.announced.len() < MAX_ANNOUNCED => {
                    let addresses = node.addresses.iter().filter(|ip| !ip.is_loopback());
                    let addresses = addresses.map(|ip| socket_address(ip, node.port));
                    let addresses = addresses.take(MAX_ADDRESSES_EACH).collect();
                    self.announced.insert(node.fullname.clone(), addresses);
                }
                ServiceEvent::ServiceRemoved(_, name) => drop(self.announced.remove(&name)),
                _ => {}
            }
        }
        self.announced.values().flatten().copied()
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        // This withdraws the announcement.
        if let Some(Ok(done)) = self.mdns.take().map(|(daemon, _)| daemon.shutdown()) {
            let _ = done.recv_timeout(Duration::from_millis(200));
        }
    }
}

/// The announcement holds an address, a port and an id that means nothing.
fn announce(
    id: &str,
    address: SocketAddr,
) -> mdns_sd::Result<(ServiceDaemon, mdns_sd::Receiver<ServiceEvent>)> {
    let (daemon, ip) = (ServiceDaemon::new()?, address.ip());
    let (host, port) = (format!("grainline-{id}.local."), address.port());
    let mut service = if ip.is_unspecified() {
        daemon.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
        if ip.is_ipv4() {
            daemon.disable_interface(IfKind::IPv6)?;
        }
        ServiceInfo::new(SERVICE_TYPE, id, &host, (), port, None)?.enable_addr_auto()
    } else {
        daemon.disable_interface(IfKind::All)?;
        daemon.enable_interface(IfKind::Addr(ip))?;
        ServiceInfo::new(SERVICE_TYPE, id, &host, ip, port, None)?
    };
    // No other host has this id.
    service.set_requires_probe(false);
    daemon.register(service)?;
    let events = daemon.browse(SERVICE_TYPE)?;
    Ok((daemon, events))
}

fn socket_address(ip: &ScopedIp, port: u16) -> SocketAddr {
    match ip {
        ScopedIp::V6(ip) if ip.addr().is_unicast_link_local() => {
            SocketAddrV6::new(*ip.addr(), port, 0, ip.scope_id().index).into()
        }
        _ => (ip.to_ip_addr(), port).into(),
    }
}

/// Keeps a name's addresses current, on a thread that nobody joins, since a look-up can hang.
fn look_up(name: HostPort) -> Result<Arc<Mutex<Vec<Endpoint>>>> {
    let found = Arc::new(Mutex::new(Vec::new()));
    let shared: Weak<_> = Arc::downgrade(&found);
    let keep_current = move || {
        let mut has_failed = false;
        while let (answer, Some(found)) = (name.look_up(), shared.upgrade()) {
            let had_failed = std::mem::replace(&mut has_failed, answer.is_err());
            let endpoint = |address| Endpoint {
                name: name.clone(),
                address,
            };
            match answer {
                Ok(addresses) => *found.lock() = addresses.into_iter().map(endpoint).collect(),
                Err(_) if had_failed => {}
                Err(cause) => tracing::warn!("waiting for the address of {name}: {cause}"),
            }
            drop(found);
            std::thread::sleep(LOOK_UP_INTERVAL);
        }
    };
    spawn("node-resolve", keep_current)?;
    Ok(found)
}
