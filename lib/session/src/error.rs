//! Why there is no connection.

use std::io;
use std::net::SocketAddr;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No message holds a token, or any text of the peer's.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, token or certificate cannot be used.
    #[error("{0}")]
    Config(String),
    /// Listening beyond loopback needs a token, or leave to do without.
    #[error("{0} is open to other hosts; give --token-file, or --no-auth to let anyone in")]
    Unguarded(SocketAddr),
    /// The two ends are set up in ways that do not fit, so trying again will not help.
    #[error("{0}")]
    Rejected(String),
    /// The peer is away, busy or silent, or the connection has ended.
    #[error("{0}")]
    Unavailable(String),
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Unavailable(match cause.kind() {
            io::ErrorKind::UnexpectedEof => "the connection was closed".into(),
            _ => cause.to_string(),
        })
    }
}
