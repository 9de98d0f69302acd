//! The interfaces that MXL's wire can use, and the search for the one that a set-up names.

use std::net::{IpAddr, Ipv6Addr};

use grainline_ofi::{EndpointType, Info, Query, Version, socket_address, sys};
use serde_json::{Map, Value};

use super::config::Config;
use super::error::{Error, Result};
use crate::Provider;

/// The first libfabric whose `efa` queues can be slept on.
const EFA_BLOCKS: Version = Version { major: 2, minor: 4 };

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
        let with_hmem = if each == Provider::Tcp {
            Vec::new()
        } else {
            query(each, true).run()?
        };
        for info in query(each, false)
            .run()?
            .iter()
            .filter(|info| speaks_mxl(each, info))
        {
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
                    .any(|other| other.domain_name() == info.domain_name()),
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
#[doc(hidden)]
pub fn can_block(provider: Provider) -> Result<bool> {
    Ok(provider != Provider::Efa || grainline_ofi::version()? >= EFA_BLOCKS)
}

/// Both ends both write and are written to, since credits flow back.
pub(super) fn query(provider: Provider, hmem: bool) -> Query {
    let modes =
        sys::FI_MR_LOCAL | sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY;
    let caps = sys::FI_RMA
        | sys::FI_WRITE
        | sys::FI_REMOTE_WRITE
        | sys::FI_MSG
        | sys::FI_SEND
        | sys::FI_RECV;
    let query = Query::new(provider.as_str(), provider.endpoint_type()).mode(sys::FI_RX_CQ_DATA);
    match hmem {
        true => query
            .caps(caps | sys::FI_HMEM)
            .mr_mode(modes | sys::FI_MR_HMEM),
        false => query.caps(caps).mr_mode(modes),
    }
}

/// The interface that a set-up names, and the order that it guarantees for writes.
pub(super) fn find(
    config: &Config,
    service: Option<&str>,
    hmem: bool,
) -> Result<Option<(Info, u64)>> {
    let provider = config.provider;
    if hmem && provider == Provider::Tcp {
        return Ok(None);
    }
    let query = query(provider, hmem).source(config.node.as_deref(), service);
    for order in [sys::FI_ORDER_RMA_WAW, sys::FI_ORDER_WAW, 0] {
        let found = query.clone().message_order(order).run()?;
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
    info.protocol() == protocol(provider).0 && info.caps() & sys::FI_TAGGED == 0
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
    let nic = info.nic();
    // A socket interface has no record of its device, but is named after it.
    let device_name = nic
        .name
        .or((provider == Some(Provider::Tcp)).then(|| info.domain_name()));
    let pci = |part: usize| nic.pci_address.map(|address| address[part]).into();
    let attributes: [(&str, Value); 21] = [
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
        ("device_id", nic.device_id.into()),
        ("device_vendor_id", nic.vendor_id.into()),
        ("device_version", nic.version.into()),
        ("device_driver", nic.driver.into()),
        ("device_firmware", nic.firmware.into()),
        ("link_state", nic.link_state.into()),
        ("link_speed", nic.link_speed.into()),
        ("link_address", nic.link_address.into()),
        ("link_type", nic.link_type.into()),
        ("pci_domain_id", pci(0)),
        ("pci_bus_id", pci(1)),
        ("pci_device_id", pci(2)),
        ("pci_function_id", pci(3)),
    ];
    attributes
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}
