//! Asking libfabric for interfaces that can carry media.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::sync::{LazyLock, OnceLock};

use grainline_ofi::{
    CompletionQueue, Domain, Endpoint, EventQueue, Fabric, Info, Memory, MemoryKind, Query,
    socket_address, sys,
};
use parking_lot::Mutex;

use crate::{Hmem, Provider, Result};

const CAPS: u64 =
    sys::FI_MSG | sys::FI_SEND | sys::FI_RECV | sys::FI_RMA | sys::FI_WRITE | sys::FI_REMOTE_WRITE;

/// The RDMA devices and addresses that libfabric has had a chance to see.
static SEEN: LazyLock<Mutex<BTreeSet<String>>> = LazyLock::new(|| Mutex::new(rdma_facts(true)));

/// The interfaces that match `refine`. They have `FI_HMEM` if `hmem` allows it and it can work.
pub(crate) fn interfaces(
    provider: Provider,
    hmem: Hmem,
    refine: impl Fn(Query) -> Query,
) -> Result<Vec<Info>> {
    rescan(provider, false);
    let query = Query::new(provider.as_str(), provider.endpoint_type());
    let query = refine(query.message_order(sys::FI_ORDER_SAS));
    if provider != Provider::Tcp && hmem != Hmem::Off {
        let found = query.clone().caps(CAPS | sys::FI_HMEM).run()?;
        let works = |info| match provider {
            // With FI_HMEM, `shm` copies host memory twice, so there it has to be worth having.
            Provider::Shm => hmem == Hmem::Require || knows_cuda(info),
            Provider::Efa => try_endpoint(info).is_ok(),
            _ => true,
        };
        if found.first().is_some_and(works) {
            return Ok(found);
        }
    }
    let found = query.caps(CAPS).run()?;
    if found.is_empty() && rescan(provider, true) {
        return interfaces(provider, hmem, refine);
    }
    Ok(found)
}

/// Each of a provider's interfaces, with its twin that has `FI_HMEM` if there is one.
pub(crate) fn all_interfaces(provider: Provider) -> Result<Vec<(Info, Option<Info>)>> {
    let with_hmem = interfaces(provider, Hmem::Require, |query| query)?;
    let pair = |info: Info| {
        let is_twin = |other: &&Info| other.has_hmem() && other.domain_name() == info.domain_name();
        let twin = with_hmem.iter().find(is_twin).cloned();
        (info, twin)
    };
    let plain = interfaces(provider, Hmem::Off, |query| query)?;
    Ok(plain.into_iter().map(pair).collect())
}

/// Makes libfabric look again if an RDMA port has come since it last did, and says whether it has.
/// Each time may cost memory for good, so a new address counts only once a search `has_failed`.
pub(super) fn rescan(provider: Provider, has_failed: bool) -> bool {
    let mut seen = SEEN.lock();
    let before = seen.len();
    if matches!(provider, Provider::Verbs | Provider::Efa) {
        seen.append(&mut rdma_facts(has_failed && provider == Provider::Verbs));
    }
    let warn = |error: &_| tracing::warn!("cannot look for new RDMA adapters: {error}");
    seen.len() > before && grainline_ofi::rescan().inspect_err(warn).is_ok()
}

fn rdma_facts(with_addresses: bool) -> BTreeSet<String> {
    let entries = |path: std::path::PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let mut facts: BTreeSet<_> = entries("/sys/class/infiniband".into())
        .flat_map(|device| entries(device.path().join("ports")))
        .map(|port| {
            let state = fs::read_to_string(port.path().join("state"));
            format!("{:?} {state:?}", port.path())
        })
        .collect();
    if with_addresses && !facts.is_empty() {
        let addresses = if_addrs::get_if_addrs().unwrap_or_default();
        facts.extend(addresses.iter().map(|one| one.ip().to_string()));
    }
    facts
}

pub(crate) fn open_domain(info: &Info) -> grainline_ofi::Result<Domain> {
    Domain::open(&Fabric::open(info)?, info)
}

/// Only an endpoint tells whether `efa` reaches device memory without calling CUDA.
fn try_endpoint(info: &Info) -> grainline_ofi::Result<Endpoint> {
    let domain = open_domain(info)?;
    let completions = CompletionQueue::open(&domain, 64)?;
    Endpoint::open(info, &completions, &EventQueue::open(&domain)?)
}

/// `shm` advertises `FI_HMEM` however it was built, but without CUDA it refuses to register any.
fn knows_cuda(shm: &Info) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let bytes = [0u8; 64];
        let memory = Memory {
            address: bytes.as_ptr() as u64,
            len: bytes.len(),
            kind: MemoryKind::Cuda {
                device: 0,
                dma_buf: None,
            },
        };
        // SAFETY: the region is closed at once, and its domain has no endpoint.
        let register = |domain: Domain| unsafe { domain.register(&memory, sys::FI_WRITE, 1) };
        let refusal = open_domain(shm).and_then(register).err();
        refusal.and_then(|error| error.code()) != Some(sys::FI_ENOSYS)
    })
}

/// The IP address of an interface that has one.
pub(crate) fn ip_of(info: &Info) -> Option<IpAddr> {
    let is_ip = matches!(
        info.address_format(),
        sys::FI_SOCKADDR | sys::FI_SOCKADDR_IN | sys::FI_SOCKADDR_IN6
    );
    socket_address(info.source_address())
        .filter(|_| is_ip)
        .map(|address| address.ip())
}
