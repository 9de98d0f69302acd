//! The adapters that an end may use, and which of them each end of a link takes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use grainline_ofi::Info;
use if_addrs::IfAddr;
use serde::{Deserialize, Serialize};

use super::interface::{interfaces, ip_of, rescan};
use super::topology::{Place, distance};
use crate::{Error, Hmem, LinkOptions, Provider, Result};

/// An adapter at one of its addresses. The default leaves the choice to the routing table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Adapter {
    pub name: String,
    pub address: Option<IpAddr>,
    /// From the flows' memory; see [`distance`].
    distance: u32,
}

impl Adapter {
    pub fn at(address: IpAddr) -> Self {
        Self {
            address: Some(address),
            ..Self::default()
        }
    }

    pub fn is(&self, info: &Info) -> bool {
        self.name.is_empty() || self.name == name_of(info)
    }
}

/// The kernel's name for an adapter, to which `efa` adds the kind of endpoint.
pub(super) fn name_of(info: &Info) -> &str {
    info.domain_name().trim_end_matches("-rdm")
}

/// What one end can use of one provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Candidates {
    pub adapters: Vec<Adapter>,
    /// Whether the user named them, so that all are to be used.
    pub are_named: bool,
    /// Whether the distances are from a GPU.
    is_near_gpu: bool,
    not_named: BTreeSet<String>,
}

impl Candidates {
    /// The error says why there are none.
    pub fn find(provider: Provider, options: &LinkOptions) -> Result<Self> {
        let found = interfaces(provider, Hmem::Off, |query| query)?;
        if found.is_empty() {
            let reason = format!("libfabric finds no {provider} interface on this host");
            return Err(Error::Unavailable(reason));
        }
        let are_named = !options.interfaces.is_empty();
        if !are_named && matches!(provider, Provider::Tcp | Provider::Shm) {
            return Ok(Self::only(Adapter::default()));
        }
        let gpu = options.near.and_then(|device| device.pci_address());
        let place = gpu.map_or(Place::Cpu(rustix::thread::sched_getcpu()), Place::Gpu);
        let host = if_addrs::get_if_addrs().unwrap_or_default();
        let has_name = |info: &Info, name: &str| {
            let address = ip_of(info);
            [name_of(info), info.domain_name()].contains(&name)
                || name.parse().is_ok_and(|named| Some(named) == address)
                || (host.iter()).any(|one| one.name == name && Some(one.ip()) == address)
        };
        let is_known = |name: &&String| found.iter().any(|info| has_name(info, name));
        if let Some(unknown) = options.interfaces.iter().find(|name| !is_known(name)) {
            if rescan(provider, true) {
                return Self::find(provider, options);
            }
            let known: BTreeSet<_> = found.iter().map(name_of).collect();
            return Err(Error::Unavailable(format!(
                "{provider} has no adapter {unknown:?}; it has {}",
                Vec::from_iter(known).join(", ")
            )));
        }
        let mut candidates = Self {
            are_named,
            is_near_gpu: matches!(place, Place::Gpu(_)),
            ..Self::default()
        };
        for info in &found {
            let adapter = Adapter {
                name: name_of(info).to_owned(),
                address: ip_of(info),
                distance: distance(Path::new("/sys"), name_of(info), &place),
            };
            // A link-local address means nothing without the peer's own name for the interface.
            let is_usable = match adapter.address {
                Some(IpAddr::V6(address)) => !address.is_unicast_link_local(),
                address => address.is_some() || provider == Provider::Efa,
            };
            if are_named && !options.interfaces.iter().any(|name| has_name(info, name)) {
                candidates.not_named.insert(adapter.name);
            } else if is_usable && !candidates.adapters.contains(&adapter) {
                candidates.adapters.push(adapter);
            }
        }
        Ok(candidates)
    }

    pub fn only(adapter: Adapter) -> Self {
        Self {
            adapters: vec![adapter],
            ..Self::default()
        }
    }

    fn wanted(&self) -> usize {
        let names: BTreeSet<_> = self.adapters.iter().map(|one| &one.name).collect();
        if self.are_named { names.len() } else { 1 }
    }

    /// A line for each adapter that is not among `used`.
    pub fn passed_over(&self, used: &[&Adapter]) -> Vec<String> {
        let is_idle = |name: &str| {
            used.iter()
                .all(|one| !one.name.is_empty() && one.name != name)
        };
        let nearest = used.iter().map(|one| one.distance).min().unwrap_or(0);
        let reason = |adapter: &Adapter| match adapter.distance > nearest {
            true if self.is_near_gpu => "it is farther from the GPU",
            true => "it is on another NUMA node",
            false => "another has the better route to the peer, or one is enough",
        };
        let unused = self.adapters.iter().map(|one| (&one.name, reason(one)));
        let not_named = self.not_named.iter().map(|name| (name, "it was not named"));
        let all = unused.chain(not_named).filter(|(name, _)| is_idle(name));
        let lines: BTreeSet<_> = all.map(|(name, why)| format!("{name}: {why}")).collect();
        lines.into_iter().collect()
    }
}

/// A receiver's adapter, and the sender's that connects to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pair {
    pub receiver: Adapter,
    pub sender: Adapter,
}

/// Whether two addresses are on one of this host's networks.
pub(super) fn share_a_network() -> impl Fn(IpAddr, IpAddr) -> bool {
    let host = if_addrs::get_if_addrs().unwrap_or_default();
    move |one, other| {
        host.iter().any(|own| {
            let length = match &own.addr {
                IfAddr::V4(address) => address.prefixlen,
                IfAddr::V6(address) => address.prefixlen,
            };
            let is_on_it = |address| common_bits(own.ip(), address) >= Some(length.into());
            is_on_it(one) && is_on_it(other)
        })
    }
}

/// `None` for addresses of different families.
fn common_bits(one: IpAddr, other: IpAddr) -> Option<u32> {
    match (one, other) {
        (IpAddr::V4(one), IpAddr::V4(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        (IpAddr::V6(one), IpAddr::V6(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        _ => None,
    }
}

/// Chooses one pair, or as many as either end has named adapters. None means that no addresses match.
pub(super) fn pair(
    ours: &Candidates,
    theirs: &Candidates,
    is_bound: impl Fn(&Adapter) -> bool,
    share_a_network: impl Fn(IpAddr, IpAddr) -> bool,
) -> Vec<Pair> {
    let mut pairs: Vec<Pair> = Vec::new();
    for _ in 0..ours.wanted().max(theirs.wanted()).min(crate::MAX_LANES) {
        let rank = |(receiver, sender): (&Adapter, &Adapter)| {
            let (is_routed, bits) = match receiver.address.zip(sender.address) {
                Some((one, other)) => (!share_a_network(one, other), common_bits(one, other)?),
                None => (false, 0),
            };
            let uses = |is_named: bool, same: &dyn Fn(&&Pair) -> bool| {
                usize::from(is_named) * pairs.iter().filter(same).count()
            };
            let our_uses = |pair: &&Pair| pair.receiver.name == receiver.name;
            let their_uses = |pair: &&Pair| pair.sender.name == sender.name;
            let from_gpus = u32::from(ours.is_near_gpu) * receiver.distance
                + u32::from(theirs.is_near_gpu) * sender.distance.min(u16::MAX.into());
            let rank = (
                uses(ours.are_named, &our_uses) + uses(theirs.are_named, &their_uses),
                is_routed,
                uses(true, &our_uses) + uses(true, &their_uses),
                from_gpus,
                !is_bound(receiver),
                receiver.distance.saturating_add(sender.distance),
                sender.address.is_some_and(|address| address.is_ipv6()),
                Reverse(bits),
            );
            // Beyond a router, only the sender's routing table knows which adapters lead here.
            let is_free = is_routed && !theirs.are_named && !theirs.is_near_gpu;
            let sender = if is_free { &Adapter::default() } else { sender };
            let (receiver, sender) = (receiver.clone(), sender.clone());
            Some((rank, Pair { receiver, sender }))
        };
        let all = (ours.adapters.iter())
            .flat_map(|one| theirs.adapters.iter().map(move |other| (one, other)));
        let best = all.filter_map(rank).min_by_key(|(rank, _)| *rank);
        pairs.extend(best.map(|(_, pair)| pair));
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each adapter is `NAME ADDRESS DISTANCE`.
    fn host(adapters: &[&str]) -> Candidates {
        let parse = |line: &&str| {
            let words: Vec<_> = line.split(' ').collect();
            Adapter {
                name: words[0].into(),
                address: words[1].parse().ok(),
                distance: words[2].parse().unwrap(),
            }
        };
        Candidates {
            adapters: adapters.iter().map(parse).collect(),
            ..Candidates::default()
        }
    }

    fn choose(ours: &Candidates, theirs: &Candidates, bound: &str) -> Vec<String> {
        let is_bound = |adapter: &Adapter| adapter.name == bound;
        let share_a_network = |one, other| common_bits(one, other) >= Some(24);
        let text = |Pair { receiver, sender }| match sender.address {
            Some(address) => format!("{} < {address}", receiver.name),
            None => format!("{} < any", receiver.name),
        };
        let pairs = pair(ours, theirs, is_bound, share_a_network);
        pairs.into_iter().map(text).collect()
    }

    #[test]
    fn a_shared_network_comes_before_a_gpu_the_bound_address_and_a_numa_node() {
        let mut ours = host(&["a 10.0.1.5 200", "b 10.0.1.6 100", "c 10.0.2.5 4"]);
        let theirs = host(&["x 10.0.1.8 200", "y 10.0.1.9 100"]);
        assert_eq!(choose(&ours, &theirs, ""), ["b < 10.0.1.9"]);
        assert_eq!(choose(&ours, &theirs, "a"), ["a < 10.0.1.9"]);
        ours.is_near_gpu = true;
        assert_eq!(choose(&ours, &theirs, "a"), ["b < 10.0.1.9"]);
        assert_eq!(
            ours.passed_over(&[&ours.adapters[1]])[0],
            "a: it is farther from the GPU"
        );
    }

    #[test]
    fn named_adapters_each_get_a_peer_on_their_own_network() {
        let mut ours = host(&["a 10.0.1.5 0", "a fd00:1::5 0", "b 10.0.2.5 0"]);
        let theirs = host(&["x 10.0.2.9 0", "y 10.0.1.9 0", "y fd00:1::9 0"]);
        ours.are_named = true;
        assert_eq!(choose(&ours, &theirs, ""), ["a < 10.0.1.9", "b < 10.0.2.9"]);
        let routed = ["a < 10.0.1.9", "b < any"];
        assert_eq!(choose(&ours, &host(&["y 10.0.1.9 0"]), ""), routed);
        assert!(choose(&host(&["a fd00:1::5 0"]), &host(&["x 10.0.2.9 0"]), "").is_empty());
    }
}
