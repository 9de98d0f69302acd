//! Everything that a rank needs to know to join.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use grainline::{Domain, Interrupt};
use grainline_fabric::LinkOptions;

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub name: String,
    pub epoch: u64,
    pub rank: usize,
    pub size: usize,
}

/// Where the ranks of several nodes first meet.
#[derive(Clone)]
pub(crate) enum Venue {
    /// Rank 0 listens at `host:port`.
    Address(String),
    /// The new rank 0 listens where it did in the last epoch.
    LastEpoch {
        address: SocketAddr,
        listener: Arc<TcpListener>,
    },
}

/// Has no `Debug`, to keep the token out of logs.
#[derive(Clone)]
pub(crate) struct Settings {
    pub identity: Identity,
    pub domain: Domain,
    pub venue: Option<Venue>,
    pub token: Option<String>,
    pub no_auth: bool,
    pub timeout: Duration,
    pub interrupt: Interrupt,
    pub link: LinkOptions,
    pub fabric_address: Option<IpAddr>,
}
