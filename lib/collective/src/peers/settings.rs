//! Everything that a rank needs to know to join.

use std::net::IpAddr;
use std::time::Duration;

use grainline::{Domain, Interrupt};
use grainline_fabric::{LinkOptions, Transport};
use grainline_session::{HostPort, Listener, Token};

use crate::deadline::Deadline;

#[derive(Clone)]
pub(crate) struct Settings {
    pub name: String,
    pub epoch: u64,
    pub rank: usize,
    pub size: usize,
    pub domain: Domain,
    /// Where rank 0 listens, unless all ranks share the domain.
    pub rendezvous: Option<HostPort>,
    /// The id of the group that this one is formed from, if any.
    pub parent: String,
    /// This rank's listener, if it has one already.
    pub listener: Option<Listener>,
    pub token: Option<Token>,
    pub no_auth: bool,
    pub timeout: Duration,
    pub interrupt: Interrupt,
    /// Ends the waits of setting up, as `interrupt` does, for a thread of the library's own.
    pub closing: Interrupt,
    pub link: LinkOptions,
    pub fabric_address: Option<IpAddr>,
}

impl Settings {
    pub fn deadline(&self) -> Deadline {
        self.deadline_after(self.timeout)
    }

    pub fn deadline_after(&self, timeout: Duration) -> Deadline {
        Deadline::after(timeout, [self.interrupt.clone(), self.closing.clone()])
    }

    /// Whether payloads go over encrypted streams, because no provider is named.
    pub fn uses_streams(&self) -> bool {
        self.link.transport() == Transport::Stream
    }
}
