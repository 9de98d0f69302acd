//! libfabric under a link: finding an interface, connecting lanes, and moving bytes on them.

mod connect;
mod interface;
mod lane;
mod lanes;
mod network;
mod secret;
mod shm;
mod worker;

pub(crate) use connect::{Connection, Location};
pub(crate) use interface::{interfaces, ip_of};
pub(crate) use lane::LaneEvent;
pub(crate) use lanes::Lanes;
pub(crate) use network::Network;
pub(crate) use secret::Secret;
pub(crate) use worker::sleep;
