//! A host and a port, as users write them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use crate::{Error, Result};

/// `NAME:PORT`, `IPV4:PORT`, `[IPV6]:PORT` or, for a link-local address, `[IPV6%INTERFACE]:PORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPort {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// To a listener, 0 means any free port.
    pub port: u16,
}

impl HostPort {
    /// Blocks on the name service, unless the host is an IP address.
    pub fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        Ok((&*self.host, self.port).to_socket_addrs()?.collect())
    }
}

impl FromStr for HostPort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |why: &str| Error::Config(format!("{text:?} is not HOST:PORT: {why}"));
        let (host, port) = text.rsplit_once(':').ok_or_else(|| bad("it has no port"))?;
        let host = match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
            Some(host) => host,
            None if host.contains(':') => return Err(bad("put an IPv6 address in [brackets]")),
            None => host,
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
        if host.is_empty() || !host.chars().all(allowed) {
            return Err(bad("the host is missing or malformed"));
        }
        Ok(Self {
            host: host.into(),
            port: (port.parse()).map_err(|_| bad("the port must be a number up to 65535"))?,
        })
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        let host = match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        let port = address.port();
        Self { host, port }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_were_written() {
        for text in ["studio:80", "10.0.0.1:0", "[::1]:81", "[fe80::1%eth0]:7440"] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), text);
        }
        for text in ["", "a", "a:", ":80", "a:99999", "::1:80", "a/b:1", "a\n:1"] {
            assert!(text.parse::<HostPort>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_link_local_address_keeps_its_interface() {
        let found = "[fe80::1%lo]:9".parse::<HostPort>().unwrap().look_up();
        let found = found.unwrap()[0];
        assert_eq!(found.to_string(), "[fe80::1%1]:9");
        assert_eq!(HostPort::from(found).look_up().unwrap(), [found]);
    }
}
