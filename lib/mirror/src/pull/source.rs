//! Where a puller takes its flows from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use hyper::http::uri::Authority;

use crate::{DEFAULT_PORT, Error, Result};

/// A server, or a domain on this host.
///
/// Parsed from `HOST:PORT`, `http://HOST[:PORT]`, `https://HOST[:PORT]`, or a directory's path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source(pub(super) Place);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    Server(ServerAddress),
    Domain(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ServerAddress {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Source {
    /// A domain on this host, copied from directly.
    pub fn domain(path: impl Into<PathBuf>) -> Self {
        Self(Place::Domain(path.into()))
    }
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |why: &str| {
            Error::Config(format!(
                "cannot pull from {text:?}: {why}; give HOST:PORT, https://HOST:PORT or a domain's path"
            ))
        };
        if text.contains('@') && !text.starts_with(['/', '.']) {
            // Not quoted, since what precedes the @ is probably a secret.
            return Err(Error::Config(
                "a source takes no credentials; use --token-file".into(),
            ));
        }
        let (tls, authority) = match text.split_once("://") {
            Some(("http", rest)) => (false, rest.trim_end_matches('/')),
            Some(("https", rest)) => (true, rest.trim_end_matches('/')),
            Some(_) => return Err(bad("unknown scheme")),
            None if text.contains('/') => return Ok(Self::domain(text)),
            None if text.contains(':') => (false, text),
            None if Path::new(text).is_dir() => return Ok(Self::domain(text)),
            None => return Err(bad("it has no port and is no directory")),
        };
        let authority: Authority = authority.parse().map_err(|_| bad("malformed address"))?;
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => DEFAULT_PORT,
            None | Some(0) => return Err(bad("the port must be 1 to 65535")),
            Some(port) => port,
        };
        match authority.host().trim_matches(['[', ']']) {
            "" => Err(bad("the host is missing")),
            host => Ok(Self(Place::Server(ServerAddress {
                host: host.into(),
                port,
                tls,
            }))),
        }
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Server(address) => address.fmt(f),
            Place::Domain(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_and_domains_are_told_apart() {
        let server = |host: &str, port, tls| {
            Source(Place::Server(ServerAddress {
                host: host.into(),
                port,
                tls,
            }))
        };
        for (text, source) in [
            ("node:80", server("node", 80, false)),
            ("[::1]:81", server("::1", 81, false)),
            ("http://127.0.0.1:82/", server("127.0.0.1", 82, false)),
            ("https://node", server("node", DEFAULT_PORT, true)),
            ("/dev/shm/a:b@c", Source::domain("/dev/shm/a:b@c")),
            (".", Source::domain(".")),
        ] {
            assert_eq!(text.parse::<Source>().unwrap(), source);
        }
    }

    #[test]
    fn bad_sources_are_refused() {
        for text in [
            "",
            "node",
            "node:",
            ":80",
            "node:0",
            "node:99999",
            "ftp://a:1",
            "http://a:1/b",
        ] {
            assert!(text.parse::<Source>().is_err(), "{text:?}");
        }
        let error = "http://me:s3cret@node:1".parse::<Source>().unwrap_err();
        assert!(!error.to_string().contains("s3cret"));
    }
}
