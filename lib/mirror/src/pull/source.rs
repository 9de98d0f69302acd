//! Where a puller takes its flows from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use grainline_session::{Dialer, HostPort, TlsTrust, Token};

use crate::{DEFAULT_PORT, Error, Result};

/// A server, or a domain on this host.
///
/// Parsed from `HOST:PORT`, `http://HOST[:PORT]`, `https://HOST[:PORT]`, or a directory's path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source(pub(super) Location);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Location {
    Server {
        address: HostPort,
        /// Whether its certificate must come from an authority that is trusted.
        is_https: bool,
    },
    Domain(PathBuf),
}

impl Source {
    /// A domain on this host, copied from directly.
    pub fn domain(path: impl Into<PathBuf>) -> Self {
        Self(Location::Domain(path.into()))
    }

    pub(crate) fn dialer(&self, token: Option<Token>, trust: Option<TlsTrust>) -> Result<Dialer> {
        let Location::Server { address, is_https } = &self.0 else {
            return Err(Error::Config(format!("{self} is not a server's HOST:PORT")));
        };
        let trust = match trust {
            None if *is_https => Some(TlsTrust::system()?),
            trust => trust,
        };
        Ok(Dialer::new(address.clone()).token(token).trust(trust))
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
        let (is_https, authority) = match text.split_once("://") {
            Some(("http", rest)) => (false, rest.trim_end_matches('/')),
            Some(("https", rest)) => (true, rest.trim_end_matches('/')),
            Some(_) => return Err(bad("unknown scheme")),
            None if text.contains('/') => return Ok(Self::domain(text)),
            None if text.contains(':') => (false, text),
            None if Path::new(text).is_dir() => return Ok(Self::domain(text)),
            None => return Err(bad("it has no port and is no directory")),
        };
        let address = match authority.ends_with(']') || !authority.contains(':') {
            true => format!("{authority}:{DEFAULT_PORT}").parse(),
            false => authority.parse(),
        };
        match address {
            Ok(HostPort { port: 0, .. }) => Err(bad("the port must be 1 to 65535")),
            Ok(address) => Ok(Self(Location::Server { address, is_https })),
            Err(cause) => Err(bad(&cause.to_string())),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Location::Server { address, .. } => address.fmt(f),
            Location::Domain(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_and_domains_are_told_apart() {
        let server = |host: &str, port, is_https| {
            let host = host.into();
            let address = HostPort { host, port };
            Source(Location::Server { address, is_https })
        };
        for (text, source) in [
            ("node:80", server("node", 80, false)),
            ("[::1]:81", server("::1", 81, false)),
            ("[fe80::1%eth0]:81", server("fe80::1%eth0", 81, false)),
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
