//! libfabric under a link: finding an interface, connecting lanes, and moving bytes on them.

mod carrier;
mod connect;
mod interface;
mod lane;
mod lanes;
mod negotiate;
mod network;
mod secret;
mod shm;
mod worker;

pub(crate) use interface::{interfaces, ip_of};
pub(crate) use negotiate::{Invitation, Offer, connect, listen};
