//! What can stop a server or a puller. Faults of single links are not errors: they are retried,
//! and shown in the status.

use std::io;
use std::net::SocketAddr;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server or puller could not start, or gave up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is malformed or contradicts another.
    #[error("{0}")]
    Config(String),
    /// The control API would be open to the network without that having been asked for.
    #[error(
        "refusing to listen on {0} without a token, since anyone who can reach it could use it; \
         give --token-file FILE, or --no-auth to accept that"
    )]
    Unguarded(SocketAddr),
    /// The server turned the puller away, and trying again would not help.
    #[error("cannot pull from {server}: {reason}")]
    #[non_exhaustive]
    Rejected {
        /// The server's address.
        server: String,
        /// What is wrong, and how to mend it.
        reason: String,
    },
    /// The operating system refused something.
    #[error("{action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// The system's error.
        cause: io::Error,
    },
    /// A domain or flow could not be used.
    #[error(transparent)]
    Flow(#[from] grainline::Error),
    /// libfabric, or the provider asked for, could not be used.
    #[error(transparent)]
    Fabric(#[from] grainline_fabric::Error),
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action: action.into(),
            cause,
        }
    }
}

impl From<grainline_session::Error> for Error {
    fn from(error: grainline_session::Error) -> Self {
        match error {
            grainline_session::Error::Unguarded(address) => Self::Unguarded(address),
            other => Self::Config(other.to_string()),
        }
    }
}
