//! The interfaces that MXL's wire can use, and the search for the one that a set-up names.

use std::net::{IpAddr, Ipv6Addr};

use grainline_ofi::{EndpointType, Info, Version, socket_address, sys};
use serde_json::{Map, Value};

use super::config::Config;
use super::error::{Error, Result};
use crate::carrier::ofi;
use crate::{Hmem, Provider};

/// The first libfabric whose `efa` queues can be slept on.
const EFA_BLOCKS: Version = Version(2, 4);

/// One address of one provider.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interface {
    /// Whose it is.
    pub provider: Provider,
    /// A numeric address; on `shm`, the host's name.
    pub node: String,
    /// The longest single write. Longer transfers are split.
    pub max_message_size: usize,
    /// Whether the provider offers blocking waits.
    pub blocking: bool,
    /// Whether it claims to reach device memory. Only a set-up with a device flow can confirm it.
    pub hmem: bool,
    /// What libfabric knows of the endpoint, device and link, under MXL's names.
    pub attributes: Map<String, Value>,
}

/// Lists the interfaces of one provider or all, and of one node or all.
pub fn interfaces(provider: Option<Provider>, node: Option<&str>) -> Result<Vec<Interface>> {
    let mut listed: Vec<Interface> = Vec::new();
    for each in [Provider::Efa, Provider::Verbs, Provider::Shm, Provider::Tcp] {
        if provider.is_some_and(|provider| provider != each) {
            continue;
        }
        let with_hmem = ofi::interfaces(each, Hmem::Require, |query| query)?;
        let found = ofi::interfaces(each, Hmem::Off, |query| query)?;
        for info in found.iter().filter(|info| speaks_mxl(each, info)) {
            let Some(name) = node_of(each, info) else {
                continue;
            };
            let interface = Interface {
                provider: each,
                node: name,
                max_message_size: info.max_message_size(),
                blocking: can_block(each)?,
                hmem: with_hmem
                    .iter()
                    .any(|other| other.has_hmem() && other.domain_name() == info.domain_name()),
                attributes: attributes(info),
            };
            let repeats = |other: &Interface| {
                other.node == interface.node && other.attributes == interface.attributes
            };
            if node.is_none_or(|node| same_node(node, &interface.node))
                && !listed.iter().any(repeats)
            {
                listed.push(interface);
            }
        }
    }
    Ok(listed)
}

/// Whether the installed libfabric offers blocking waits on `provider`.
pub fn can_block(provider: Provider) -> Result<bool> {
    Ok(provider != Provider::Efa || grainline_ofi::version()? >= EFA_BLOCKS)
}

/// The interface that a set-up names, and the order that it guarantees for writes.
pub(super) fn find(
    config: &Config,
    service: Option<&str>,
    hmem: Hmem,
) -> Result<Option<(Info, u64)>> {
    let provider = config.provider;
    // A `shm` endpoint gets a name of its own, and an `efa` one its queue pair from the adapter.
    let node = config.node.as_deref().filter(|_| provider != Provider::Shm);
    let service = service.filter(|_| !provider.is_datagram());
    for order in [sys::FI_ORDER_RMA_WAW, sys::FI_ORDER_WAW, 0] {
        let found = ofi::interfaces(provider, hmem, |query| {
            query.source(node, service).message_order(order)
        })?;
        if let Some(info) = found
            .iter()
            .find(|info| speaks_mxl(provider, info))
            .or(found.first())
        {
            return Ok(Some((info.clone(), order)));
        }
    }
    Ok(None)
}

/// Refuses what would make libfabric look a name up, which can take a long time.
pub(super) fn check_address(config: &Config) -> Result<()> {
    if config.provider == Provider::Shm {
        return Ok(());
    }
    match (&config.node, &config.service) {
        (None, Some(service)) => Err(Error::Invalid(format!(
            "the service {service:?} needs a node to go with it"
        ))),
        (Some(node), _) if ip_of(node).is_none() => Err(Error::Invalid(format!(
            "the node {node:?} is not a numeric IP address"
        ))),
        (_, Some(service))
            if config.provider != Provider::Efa && service.parse::<u16>().is_err() =>
        {
            Err(Error::NoInterface(format!(
                "the service {service:?} is not a port number"
            )))
        }
        _ => Ok(()),
    }
}

fn ip_of(node: &str) -> Option<IpAddr> {
    node.split_once('%')
        .map_or(node, |(address, _scope)| address)
        .parse()
        .ok()
}

fn same_node(wanted: &str, node: &str) -> bool {
    wanted == node || ip_of(wanted).is_some_and(|wanted| ip_of(node) == Some(wanted))
}

fn protocol(provider: Provider) -> (u32, &'static str) {
    match provider {
        Provider::Tcp => (sys::FI_PROTO_SOCK_TCP, "FI_PROTO_SOCK_TCP"),
        Provider::Verbs => (sys::FI_PROTO_RDMA_CM_IB_RC, "FI_PROTO_RDMA_CM_IB_RC"),
        Provider::Efa => (sys::FI_PROTO_EFA, "FI_PROTO_EFA"),
        Provider::Shm => (sys::FI_PROTO_SHM, "FI_PROTO_SHM"),
    }
}

fn speaks_mxl(provider: Provider, info: &Info) -> bool {
    info.protocol() == protocol(provider).0 || info.protocol() == sys::FI_PROTO_IWARP
}

fn node_of(provider: Provider, info: &Info) -> Option<String> {
    let address = info.source_address();
    match provider {
        Provider::Shm => Some(
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
        ),
        Provider::Efa => Some(Ipv6Addr::from(*address.first_chunk::<16>()?).to_string()),
        Provider::Tcp | Provider::Verbs => Some(socket_address(address)?.ip().to_string()),
    }
}

fn attributes(info: &Info) -> Map<String, Value> {
    let address_format = match info.address_format() {
        sys::FI_SOCKADDR_IN => "FI_SOCKADDR_IN",
        sys::FI_SOCKADDR_IN6 => "FI_SOCKADDR_IN6",
        sys::FI_ADDR_STR => "FI_ADDR_STR",
        sys::FI_ADDR_EFA => "FI_ADDR_EFA",
        _ => "FI_SOCKADDR",
    };
    let endpoint_type = match info.endpoint_type() {
        EndpointType::Msg => "FI_EP_MSG",
        EndpointType::Rdm => "FI_EP_RDM",
    };
    let provider = info.provider().parse::<Provider>().ok();
    let pci = |part: usize| info.pci_address().map(|address| address[part]).into();
    // A socket interface has no record of its device, but is named after it.
    let device_name = (provider == Some(Provider::Tcp)).then(|| info.domain_name());
    let attributes: [(&str, Value); 13] = [
        ("ep_addr_format", address_format.into()),
        (
            "ep_protocol",
            provider.map(|provider| protocol(provider).1).into(),
        ),
        ("ep_type", endpoint_type.into()),
        ("fi_domain_name", info.domain_name().into()),
        ("fi_domain_cq_cnt", info.queue_count().into()),
        ("fi_domain_ep_cnt", info.endpoint_count().into()),
        ("fi_domain_mr_cnt", info.region_count().into()),
        ("device_name", device_name.into()),
        ("link_speed", info.link_speed().into()),
        ("pci_domain_id", pci(0)),
        ("pci_bus_id", pci(1)),
        ("pci_device_id", pci(2)),
        ("pci_function_id", pci(3)),
    ];
    attributes
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .chain(
            info.card_facts()
                .into_iter()
                .map(|(key, text)| (key, text.into())),
        )
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}
