//! The choice of what carries a link.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Provider};

/// What carries a link's media.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// TLS over TCP.
    #[default]
    Stream,
    /// The best libfabric provider that both hosts have, or else the stream.
    Auto,
    /// A copy within this process; see [`local_link`](crate::local_link).
    Local,
    /// This libfabric provider, which does not encrypt.
    #[serde(untagged)]
    Provider(Provider),
}

impl Transport {
    /// Whether the receiver's own threads put the bytes into a replica, so that credit is implied.
    pub(crate) fn is_written_by_receiver(self) -> bool {
        !matches!(self, Self::Provider(_))
    }

    /// Its name in options, status and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Auto => "auto",
            Self::Local => "local",
            Self::Provider(provider) => provider.as_str(),
        }
    }
}

impl From<Provider> for Transport {
    fn from(provider: Provider) -> Self {
        Self::Provider(provider)
    }
}

impl PartialEq<Provider> for Transport {
    fn eq(&self, provider: &Provider) -> bool {
        *self == Self::Provider(*provider)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "stream" => Ok(Self::Stream),
            "auto" => Ok(Self::Auto),
            _ => name.parse().map(Self::Provider).map_err(|_| {
                Error::Invalid(format!(
                    "unknown provider {name:?}; use stream, auto, tcp, verbs, efa or shm"
                ))
            }),
        }
    }
}
