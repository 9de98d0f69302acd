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
mod lane;
mod negotiate;
mod network;
mod registration;
mod secret;
mod topology;
mod worker;
mod write_queue;

pub(crate) use buffer::Buffer;
pub(crate) use interface::{all_interfaces, interfaces, ip_of, open_domain};
pub(crate) use lane::{IMMEDIATE, Lane, LaneEvent, LaneSize};
pub(crate) use negotiate::{Invitation, Offer, connect, listen};
pub(crate) use network::Network;
pub(crate) use registration::register;
