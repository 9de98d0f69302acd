//! Asking libfabric for interfaces that can carry a link.

use std::net::IpAddr;
use std::path::Path;
use std::sync::OnceLock;

use grainline_ofi::{Domain, Fabric, Info, Memory, MemoryKind, Query, socket_address, sys};

use crate::{Hmem, Provider, Result};

/// The interfaces that match `refine`, with `FI_HMEM` if that is wanted and any has it.
pub(crate) fn interfaces(
    provider: Provider,
    hmem: Hmem,
    refine: impl Fn(Query) -> Query,
) -> Result<Vec<Info>> {
    const CAPS: u64 = sys::FI_MSG
        | sys::FI_SEND
        | sys::FI_RECV
        | sys::FI_RMA
        | sys::FI_WRITE
        | sys::FI_REMOTE_WRITE;
    const MR_MODE: u32 =
        sys::FI_MR_LOCAL | sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY;
    let query = Query::new(provider.as_str(), provider.endpoint_type())
        .mode(sys::FI_RX_CQ_DATA)
        .message_order(sys::FI_ORDER_SAS);
    let query = refine(query);
    let has_gpu = || {
        ["/dev/nvidiactl", "/dev/dxg"]
            .iter()
            .any(|device| Path::new(device).exists())
    };
    if provider != Provider::Tcp && (hmem == Hmem::Require || hmem == Hmem::Prefer && has_gpu()) {
        let found = query
            .clone()
            .caps(CAPS | sys::FI_HMEM)
            .mr_mode(MR_MODE | sys::FI_MR_HMEM)
            .run()?;
        // With FI_HMEM, `shm` copies host memory twice, so there it has to be worth having.
        let is_wanted =
            |info| hmem == Hmem::Require || provider != Provider::Shm || knows_cuda(info);
        if found.first().is_some_and(is_wanted) {
            return Ok(found);
        }
    }
    Ok(query.caps(CAPS).mr_mode(MR_MODE).run()?)
}

/// `shm` advertises `FI_HMEM` however it was built, but without CUDA it refuses to register any.
fn knows_cuda(shm: &Info) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let stand_in = [0u8; 64];
        let kind = MemoryKind::Cuda {
            device: 0,
            dma_buf: None,
        };
        let memory = Memory {
            address: stand_in.as_ptr() as u64,
            len: stand_in.len(),
            kind,
        };
        let domain = Fabric::open(shm).and_then(|fabric| Domain::open(&fabric, shm));
        // SAFETY: the region is closed at once, and its domain has no endpoint.
        let outcome = domain
            .and_then(|domain| unsafe { domain.register(&memory, sys::FI_WRITE, 1) }.map(drop));
        outcome.err().and_then(|error| error.code()) != Some(sys::FI_ENOSYS)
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
