//! Everything that a rank needs to know to join.

use std::net::IpAddr;
use std::time::Duration;

use grainline::{Domain, Interrupt};
use grainline_fabric::{LinkOptions, Provider};
use grainline_session::{Address, Listener, Token};

use crate::deadline::Deadline;

#[derive(Clone)]
pub(crate) struct Settings {
    pub name: String,
    pub epoch: u64,
    pub rank: usize,
    pub size: usize,
    pub domain: Domain,
    /// Where rank 0 listens, unless all ranks share the domain.
    pub rendezvous: Option<Address>,
    /// The id of the group that this one is formed from, and this rank's listener in it.
    pub last_epoch: Option<(String, Listener)>,
    pub token: Option<Token>,
    pub no_auth: bool,
    pub timeout: Duration,
    pub interrupt: Interrupt,
    pub link: LinkOptions,
    pub provider: Option<Provider>,
    pub fabric_address: Option<IpAddr>,
}

impl Settings {
    pub fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout, &self.interrupt)
    }
}
