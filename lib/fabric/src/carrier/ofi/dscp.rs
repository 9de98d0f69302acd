//! Marking a link's packets. libfabric takes a traffic class, which none of our providers applies.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use rustix::net::{SocketAddrAny, getpeername, getsockname};

use super::adapters::name_of;
use super::network::Network;
use crate::Provider;
use crate::carrier::stream::set_dscp;

/// Marks the connections to `listeners` if they are sockets, and otherwise says who can.
pub(super) fn mark(network: &Network, listeners: &[SocketAddr], dscp: u8) {
    let class = dscp << 2;
    match network.provider {
        Provider::Tcp => mark_sockets(listeners, dscp),
        Provider::Verbs => (0..network.adapters).for_each(|adapter| {
            tracing::warn!(
                "verbs sends in the adapter's default traffic class; for DSCP {dscp}, set that with \
                 `cma_roce_tos -d {} -t {class}`",
                name_of(network.domain(adapter).info())
            )
        }),
        Provider::Efa | Provider::Shm => {}
    }
}

/// The provider keeps its sockets to itself, but a listener's address tells them from all others.
fn mark_sockets(listeners: &[SocketAddr], dscp: u8) {
    let is_listener = |address: Option<SocketAddrAny>, is_own: bool| {
        let address = address.and_then(|address| SocketAddr::try_from(address).ok());
        address.is_some_and(|address| {
            listeners.iter().any(|one| {
                one.port() == address.port()
                    && (one.ip() == address.ip().to_canonical()
                        || (is_own && one.ip().is_unspecified()))
            })
        })
    };
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    for number in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        // SAFETY: a descriptor that has been closed or reused since only fails the tests below.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        if is_listener(getsockname(socket).ok(), true)
            || is_listener(getpeername(socket).ok().flatten(), false)
        {
            set_dscp(socket, dscp);
        }
    }
}
