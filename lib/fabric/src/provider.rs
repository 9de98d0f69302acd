//! The choices that a user makes by name: the provider, and the use of device memory.

use std::fmt;
use std::str::FromStr;

use grainline_ofi::EndpointType;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A libfabric provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Provider {
    /// Kernel sockets. Works everywhere.
    Tcp,
    /// InfiniBand, RoCE and iWARP.
    Verbs,
    /// The AWS Elastic Fabric Adapter.
    Efa,
    /// Shared memory between the processes of one host.
    Shm,
}

impl Provider {
    /// Every provider, in order of preference. `shm` comes last because it can only be polled,
    /// and because a peer that is killed can leave it locked.
    pub const ALL: &[Self] = &[Self::Efa, Self::Verbs, Self::Tcp, Self::Shm];

    /// libfabric's name for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Verbs => "verbs",
            Self::Efa => "efa",
            Self::Shm => "shm",
        }
    }

    /// Whether it has no connections.
    pub(crate) fn is_datagram(self) -> bool {
        self.endpoint_type() == EndpointType::Rdm
    }

    /// The kind of endpoint that we use on it.
    pub(crate) fn endpoint_type(self) -> EndpointType {
        match self {
            Self::Tcp | Self::Verbs => EndpointType::Msg,
            Self::Efa | Self::Shm => EndpointType::Rdm,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Provider {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL
            .iter()
            .copied()
            .find(|provider| provider.as_str() == name);
        found.ok_or_else(|| {
            Error::Invalid(format!(
                "unknown provider {name:?}; use tcp, verbs, efa or shm"
            ))
        })
    }
}

/// Whether the network reads and writes device memory itself (libfabric's `FI_HMEM`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Hmem {
    /// Refuse a device flow that would have to pass through host memory.
    Require,
    /// Use it where registering the memory succeeds, and stage through host memory otherwise.
    #[default]
    Prefer,
    /// Always stage through host memory.
    Off,
}

impl Hmem {
    /// The name that [`FromStr`] reads.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Require => "require",
            Self::Prefer => "prefer",
            Self::Off => "off",
        }
    }
}

impl fmt::Display for Hmem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Hmem {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = [Self::Require, Self::Prefer, Self::Off]
            .into_iter()
            .find(|hmem| hmem.as_str() == name);
        found.ok_or_else(|| {
            Error::Invalid(format!(
                "unknown HMEM policy {name:?}; use require, prefer or off"
            ))
        })
    }
}
