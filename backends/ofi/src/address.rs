//! Addresses: socket addresses as libfabric's bytes, and address vectors.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::ptr;
use std::sync::Arc;

use crate::handle::{Handle, dispatch};
use crate::library::{check, failure};
use crate::{Domain, Result, sys};

/// The longest address of any provider.
pub(crate) const MAX_ADDRESS: usize = 256;

/// A copy of a peer's address that a provider cannot read past, whatever it expects to find.
pub(crate) fn padded(call: &'static str, address: &[u8]) -> Result<[u64; MAX_ADDRESS / 8 + 1]> {
    if address.is_empty() || address.len() > MAX_ADDRESS {
        return Err(failure(call, sys::FI_EINVAL));
    }
    let mut words = [0; MAX_ADDRESS / 8 + 1];
    for (word, bytes) in words.iter_mut().zip(address.chunks(8)) {
        let mut whole = [0; 8];
        whole[..bytes.len()].copy_from_slice(bytes);
        *word = u64::from_ne_bytes(whole);
    }
    Ok(words)
}

/// Reads a `sockaddr_in` or `sockaddr_in6`.
pub fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Some((*rest.first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => {
            let (ip, rest) = rest.get(4..)?.split_first_chunk::<16>()?;
            let scope = u32::from_ne_bytes(*rest.first_chunk()?);
            Some(SocketAddrV6::new((*ip).into(), port, 0, scope).into())
        }
        _ => None,
    }
}

/// The address format and bytes of a socket address.
pub fn socket_address_bytes(address: SocketAddr) -> (u32, Vec<u8>) {
    let port = address.port().to_be_bytes();
    let family = |family: i32| (family as u16).to_ne_bytes();
    let scope = if let SocketAddr::V6(address) = address {
        address.scope_id()
    } else {
        0
    };
    match address.ip() {
        IpAddr::V4(ip) => (
            sys::FI_SOCKADDR_IN,
            [&family(libc::AF_INET)[..], &port, &ip.octets(), &[0; 8]].concat(),
        ),
        IpAddr::V6(ip) => (
            sys::FI_SOCKADDR_IN6,
            [
                &family(libc::AF_INET6)[..],
                &port,
                &[0; 4],
                &ip.octets(),
                &scope.to_ne_bytes(),
            ]
            .concat(),
        ),
    }
}

/// The destination of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub(crate) sys::fi_addr_t);

impl Peer {
    /// The other end of a connected endpoint.
    pub const CONNECTED: Self = Self(sys::FI_ADDR_UNSPEC);
}

/// The peers that datagram endpoints can reach.
#[derive(Clone)]
pub struct AddressVector(pub(crate) Arc<OpenVector>);

pub(crate) struct OpenVector {
    pub handle: Handle<sys::fid_av>,
    _domain: Domain,
}

impl AddressVector {
    /// Opens an empty table.
    pub fn open(domain: &Domain) -> Result<Self> {
        let mut attributes = sys::fi_av_attr {
            type_: sys::FI_AV_TABLE,
            ..Default::default()
        };
        let raw = domain.0.handle.get();
        // SAFETY: the domain is open, and the attributes outlive the call.
        let handle = unsafe {
            Handle::open("fi_av_open", |out| {
                dispatch!(raw, ops.av_open(raw, &mut attributes, out, ptr::null_mut()))
            })
        }?;
        Ok(Self(Arc::new(OpenVector {
            handle,
            _domain: domain.clone(),
        })))
    }

    /// Adds the peer whose endpoint has this address.
    pub fn insert(&self, address: &[u8]) -> Result<Peer> {
        let address = padded("fi_av_insert", address)?;
        let raw = self.0.handle.get();
        let mut peer = sys::FI_ADDR_UNSPEC;
        // SAFETY: the vector is open, and the address is padded and terminated.
        let inserted = unsafe {
            dispatch!(
                raw,
                ops.insert(
                    raw,
                    address.as_ptr().cast(),
                    1,
                    &mut peer,
                    0,
                    ptr::null_mut()
                )
            )
        };
        match check("fi_av_insert", inserted)? {
            1 => Ok(Peer(peer)),
            _ => Err(failure("fi_av_insert", sys::FI_EADDRNOTAVAIL)),
        }
    }

    /// Forgets a peer.
    ///
    /// # Safety
    /// The peer comes from this vector, and no transfer to it is outstanding or follows.
    pub unsafe fn remove(&self, mut peer: Peer) -> Result<()> {
        let raw = self.0.handle.get();
        // SAFETY: the vector is open, and the caller vouches for the peer.
        check("fi_av_remove", unsafe {
            dispatch!(raw, ops.remove(raw, &mut peer.0, 1, 0))
        })
        .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn socket_addresses_survive_the_round_trip_and_short_ones_are_refused() {
        for (text, len) in [("127.0.0.1:27101", 16), ("[fe80::1%3]:80", 28)] {
            let address = text.parse().unwrap();
            let (_, bytes) = socket_address_bytes(address);
            assert_eq!((socket_address(&bytes), bytes.len()), (Some(address), len));
            assert_eq!(socket_address(&bytes[..7]), None);
        }
    }
}
