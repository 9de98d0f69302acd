//! libfabric, for links and for MXL's fabrics API.
//!
//! Both find their interfaces, register memory ([`Network`]) and transfer ([`Lane`]) with the same
//! code. The other modules make a link's carrier of those.

mod adapters;
mod buffer;
mod carrier;
mod connect;
mod dscp;
mod handshake;
mod interface;
mod keys;
mod lane;
mod negotiate;
mod network;
mod pieces;
mod secret;
mod topology;
mod worker;

pub(crate) use buffer::Buffer;
pub(crate) use interface::{interfaces, ip_of};
pub(crate) use lane::{Lane, LaneEvent, LaneSize};
pub(crate) use negotiate::{Invitation, Offer, connect, listen};
pub(crate) use network::Network;
