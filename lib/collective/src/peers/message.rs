//! The control messages between nodes.

use std::net::{IpAddr, SocketAddr};

use grainline_fabric::{Invitation, Offer};
use serde::{Deserialize, Serialize};

use crate::stop_cause::StopCause;

/// Ranks must agree on this. It also covers the plans and the values of the rounds.
pub(super) const VERSION: u32 = 2;

/// Where a rank is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Member {
    /// Equal for ranks that share a domain.
    pub node: u64,
    /// Of the rank's listener.
    pub address: SocketAddr,
    pub fabric_address: Option<IpAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    pub version: u32,
    pub rank: usize,
    pub size: usize,
    pub encrypts_payloads: bool,
    pub member: Member,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    Hello(Hello),
    Refused(String),
    /// The ranks that rank 0 has not heard from.
    Absent(Vec<usize>),
    /// The group's id, which is secret, and every rank.
    Members(String, Vec<Member>),
    /// The sender's value in its next round.
    Round(String),
    Offer(Offer),
    Invitation(Invitation),
    /// The latest entry of the sender's call log.
    Call(u64),
    /// The sender has stopped running this exchange, after this many steps.
    Ended(u64, StopCause, u64),
    /// The sender is out of the group.
    Stopped(StopCause),
}

impl Message {
    /// Whether the ranks that it names are those of a group of `size`. A `Hello` is answered instead.
    pub fn fits(&self, size: usize) -> bool {
        match self {
            Self::Absent(ranks) => ranks.iter().all(|&rank| rank < size),
            Self::Members(_, members) => members.len() == size,
            Self::Ended(_, cause, _) | Self::Stopped(cause) => cause.rank < size,
            _ => true,
        }
    }
}
