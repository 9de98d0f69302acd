//! How media travels: the settings that both ends have.

use std::os::fd::AsFd;

use grainline_fabric::{Hmem, LinkOptions, Offer, Provider, Transport};
use rustix::net::sockopt;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// One end's settings for its links.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MediaOptions {
    /// With none, the other end's choice holds, or else [`Transport::Stream`]. Only that one is
    /// encrypted.
    pub transport: Option<Transport>,
    /// Whether the network must, may or must not touch device memory at this end.
    pub hmem: Hmem,
    /// The adapters that a provider uses at this end, by name or address. With none, it chooses.
    pub interfaces: Vec<String>,
    /// The traffic class, from 0 to 63. The server's wins over the puller's.
    pub dscp: Option<u8>,
    /// The most bits a second on one link. The lower of the two ends' holds.
    pub max_rate: Option<u64>,
}

impl MediaOptions {
    /// Loads libfabric if it is named, so that its absence is reported at once.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(fault) = self.fault() {
            return Err(Error::Config(fault.into()));
        }
        if let Some(Transport::Provider(_)) = self.transport {
            Offer::new(&self.link_options())?;
        }
        Ok(())
    }

    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.transport == Some(Transport::Local) {
            Some("`local` is no provider; pull from a domain's path instead")
        } else if self.dscp > Some(63) {
            Some("--dscp must be from 0 to 63")
        } else if self.max_rate.is_some_and(|rate| rate < 100_000) {
            Some("--max-rate must be at least 100 kbit/s, such as 2.5G or 800M")
        } else {
            None
        }
    }

    /// A server's settings for the link to one puller, on which the providers `failed` have not
    /// connected.
    pub(crate) fn agree_with(&self, puller: &Self, failed: &[Transport]) -> Result<Self, String> {
        let transport = match (self.transport, puller.transport) {
            (None, only) | (only, None) => only.unwrap_or_default(),
            (Some(Transport::Auto), Some(named)) | (Some(named), Some(Transport::Auto)) => named,
            (Some(ours), Some(theirs)) if ours == theirs => ours,
            (Some(ours), Some(theirs)) => {
                return Err(format!(
                    "it has --provider {ours}, and the puller --provider {theirs}"
                ));
            }
        };
        let is_last = |one: &Transport| *one == Provider::Tcp || *one == Transport::Auto;
        Ok(Self {
            transport: Some(match transport {
                Transport::Auto if failed.iter().any(is_last) => Transport::Stream,
                other => other,
            }),
            dscp: self.dscp.or(puller.dscp),
            ..self.clone()
        })
    }

    pub(crate) fn link_options(&self) -> LinkOptions {
        let mut options = LinkOptions::new().hmem(self.hmem);
        options = self
            .transport
            .into_iter()
            .fold(options, LinkOptions::provider);
        options = (self.interfaces.iter()).fold(options, LinkOptions::interface);
        options = self.dscp.into_iter().fold(options, LinkOptions::dscp);
        self.max_rate
            .into_iter()
            .fold(options, LinkOptions::max_rate)
    }

    /// Puts a session in the media's class, so that the media cannot starve its heartbeats.
    pub(crate) fn mark(&self, socket: impl AsFd) {
        if let Some(dscp) = self.dscp {
            // One of the two fits the socket, and a dual-stack socket needs both.
            let _ = sockopt::set_ip_tos(&socket, dscp << 2);
            let _ = sockopt::set_ipv6_tclass(&socket, u32::from(dscp) << 2);
        }
    }
}

/// Whether this host has an RDMA device. It does not load libfabric.
pub(crate) fn has_rdma() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn media_is_in_the_clear_only_if_an_end_asks_and_neither_forbids() {
        let of = |name: &str| MediaOptions {
            transport: name.parse().ok(),
            ..MediaOptions::default()
        };
        for (one, other, failed, expected) in [
            ("", "", "", "stream"),
            ("", "stream", "", "stream"),
            ("auto", "stream", "", "stream"),
            ("auto", "", "verbs", "auto"),
            ("auto", "", "tcp", "stream"),
            ("auto", "verbs", "", "verbs"),
            ("tcp", "", "tcp", "tcp"),
            ("tcp", "stream", "", "refused"),
            ("tcp", "verbs", "", "refused"),
        ] {
            let failed = Vec::from_iter(of(failed).transport);
            for (server, puller) in [(one, other), (other, one)] {
                let agreed = of(server).agree_with(&of(puller), &failed);
                let name = agreed.map_or("refused", |media| media.transport.unwrap().as_str());
                assert_eq!(name, expected, "{server:?} and {puller:?}");
            }
        }
    }
}
