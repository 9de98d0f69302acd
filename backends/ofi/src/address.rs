//! Addresses as libfabric's bytes.

use std::net::{SocketAddr, SocketAddrV6};

use crate::error::failure;
use crate::{Result, sys};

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
    match address {
        SocketAddr::V4(v4) => {
            let parts = [
                &family(libc::AF_INET)[..],
                &port,
                &v4.ip().octets(),
                &[0; 8],
            ];
            (sys::FI_SOCKADDR_IN, parts.concat())
        }
        SocketAddr::V6(v6) => {
            let (ip, scope) = (v6.ip().octets(), v6.scope_id().to_ne_bytes());
            let parts = [&family(libc::AF_INET6)[..], &port, &[0; 4], &ip, &scope];
            (sys::FI_SOCKADDR_IN6, parts.concat())
        }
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
