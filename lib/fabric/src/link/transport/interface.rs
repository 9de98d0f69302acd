//! Asking libfabric for interfaces that can carry a link.

use std::net::IpAddr;
use std::path::Path;

use grainline_ofi::{Info, Query, socket_address, sys};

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
    // Asking slows host transfers on `shm`, so it is not done where there can be no device memory.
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
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(query.caps(CAPS).mr_mode(MR_MODE).run()?)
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
