//! The interfaces that MXL's wire can use, as MXL lists them.

use std::net::{IpAddr, Ipv6Addr};

use grainline_ofi::{EndpointType, Info, Version, socket_address, sys};
use rustix::system::uname;
use serde_json::{Map, Value};

use super::error::Result;
use crate::Provider;
use crate::carrier::ofi::all_interfaces;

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
        for (info, twin) in all_interfaces(each)? {
            let Some(name) = node_of(each, &info).filter(|_| speaks_mxl(each, &info)) else {
                continue;
            };
            let interface = Interface {
                provider: each,
                node: name,
                max_message_size: info.max_message_size(),
                blocking: can_block(each)?,
                hmem: twin.is_some(),
                attributes: attributes(each, &info),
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

pub(super) fn ip_of(node: &str) -> Option<IpAddr> {
    node.split('%').next()?.parse().ok()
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

pub(super) fn speaks_mxl(provider: Provider, info: &Info) -> bool {
    info.protocol() == protocol(provider).0 || info.protocol() == sys::FI_PROTO_IWARP
}

fn node_of(provider: Provider, info: &Info) -> Option<String> {
    let address = info.source_address();
    match provider {
        Provider::Shm => Some(uname().nodename().to_string_lossy().into()),
        Provider::Efa => Some(Ipv6Addr::from(*address.first_chunk::<16>()?).to_string()),
        Provider::Tcp | Provider::Verbs => Some(socket_address(address)?.ip().to_string()),
    }
}

fn attributes(provider: Provider, info: &Info) -> Map<String, Value> {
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

    let pci = |part: usize| info.pci_address().map(|address| address[part]).into();
    // A socket interface has no record of its device, but is named after it.
    let device_name = (provider == Provider::Tcp).then(|| info.domain_name());
    let attributes: [(&str, Value); 13] = [
        ("ep_addr_format", address_format.into()),
        ("ep_protocol", protocol(provider).1.into()),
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
    let known = attributes.into_iter().filter(|(_, value)| !value.is_null());
    let facts = info.card_facts().into_iter();
    let all = known.chain(facts.map(|(key, text)| (key, text.into())));
    all.map(|(key, value)| (key.to_owned(), value)).collect()
}
