//! Why the NMOS node cannot start, and why it refuses a request.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::{Value, json};

/// Why the NMOS node cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It was to listen beyond loopback, and nothing says for whom.
    #[error(
        "NMOS has no authentication, so anyone who reaches {0} could change routes; \
         name the controllers' network with --nmos-allow, or give --no-auth"
    )]
    Unguarded(SocketAddr),
    /// A file that holds an id cannot be read or written. It is left as it is.
    #[error("cannot use {path:?}: {reason}")]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        reason: String,
    },
    /// The system refused something.
    #[error("cannot serve NMOS on {address:?}: {cause}")]
    Io {
        /// The address as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
}

/// An HTTP status from 400 up, and the reason for it.
#[derive(Debug)]
pub(crate) struct Refusal(pub u16, pub String);

impl From<grainline_node::Error> for Refusal {
    fn from(cause: grainline_node::Error) -> Self {
        use grainline_node::Error::{Conflict, Invalid};
        match cause {
            Conflict(_) | Invalid(_) => Self::invalid(cause),
            _ => Self::new(500, cause),
        }
    }
}

impl Refusal {
    pub fn new(status: u16, reason: impl ToString) -> Self {
        Self(status, reason.to_string())
    }

    pub fn invalid(reason: impl ToString) -> Self {
        Self::new(400, reason)
    }

    pub fn not_found() -> Self {
        Self::new(404, "there is no such resource")
    }

    pub fn json(&self) -> Value {
        json!({ "code": self.0, "error": grainline::text::clip(&self.1, 500), "debug": null })
    }
}
