//! libfabric under a link: finding an interface, connecting lanes, and moving bytes on them.

mod connect;
mod doorbell;
mod interface;
mod lane;
mod lanes;
mod network;
mod secret;
mod shm;
mod worker;

pub(super) use connect::{Connection, Location};
pub(super) use doorbell::Doorbell;
pub(crate) use interface::{interfaces, ip_of};
pub(super) use lane::LaneEvent;
pub(super) use lanes::Lanes;
pub(super) use network::Network;
pub(super) use secret::Secret;
pub(super) use worker::sleep;
