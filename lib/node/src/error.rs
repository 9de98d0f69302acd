//! Why a node did not start, or did not do as it was asked.

use serde::{Deserialize, Serialize};

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each holds the cause and the remedy. The text may quote labels, so escape it where it is shown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Error {
    /// A setting or a request is malformed, or a name is ambiguous.
    #[error("{0}")]
    Invalid(String),
    /// There is no such flow, route, host or service.
    #[error("{0}")]
    NotFound(String),
    /// It does not fit what is there: another format, a loop, or a limit.
    #[error("{0}")]
    Conflict(String),
    /// The caller may look, but not change this.
    #[error("{0}")]
    Forbidden(String),
    /// The node cannot be reached, or cannot do it at present.
    #[error("{0}")]
    Unavailable(String),
}

impl From<grainline::Error> for Error {
    fn from(cause: grainline::Error) -> Self {
        match cause {
            grainline::Error::Definition { .. } => Self::Invalid(cause.to_string()),
            _ => Self::Conflict(cause.to_string()),
        }
    }
}

impl From<grainline_mirror::Error> for Error {
    fn from(cause: grainline_mirror::Error) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<grainline_session::Error> for Error {
    fn from(cause: grainline_session::Error) -> Self {
        Self::Unavailable(cause.to_string())
    }
}
