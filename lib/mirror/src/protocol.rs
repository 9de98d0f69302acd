//! The messages of a session, which is one control connection and one link.
//!
//! The puller subscribes; the server welcomes it with its offer of providers, lists the selected
//! flows and then reports every change. The puller invites the server to its end of a link, and
//! asks for flows on that link. Either end answers any fault by closing both, and the puller
//! starts over. Unknown messages and keys are ignored, so a version can grow.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use grainline::FlowId;
use grainline_fabric::{Invitation, Offer};
use serde::{Deserialize, Serialize};

use crate::Selection;
use crate::catalog::SourceFlow;

/// The version of the control protocol, which is in every path of the API and in the `Upgrade`
/// header that starts a session.
pub(crate) const VERSION: u32 = 1;
/// The port of a server that is given none.
pub const DEFAULT_PORT: u16 = 7440;
pub(crate) const SESSION_PATH: &str = "/v1/session";
pub(crate) const UPGRADE: &str = "grainline/1";

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(250);
/// How long a peer may be silent before the link counts as broken.
pub(crate) const TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(500)..=Duration::from_secs(600);

/// How long a link may take to connect, given how long it may be silent afterwards.
pub(crate) fn connect_timeout(timeout: Duration) -> Duration {
    timeout + Duration::from_secs(2)
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromPuller {
    Subscribe(Subscription),
    Invite {
        invitation: Invitation,
    },
    Ping,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub selection: Selection,
    /// Tells apart pullers behind one address, and is the same after a restart.
    pub tag: u32,
    pub timeout_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromServer {
    Welcome {
        offer: Offer,
        /// The identity of the served domain.
        domain: String,
    },
    /// A selected flow is new or has changed.
    Flow {
        flow: Arc<SourceFlow>,
    },
    Gone {
        id: FlowId,
    },
    /// Every selected flow has been listed.
    Listed,
    /// The server's end of the link has failed, or cannot be made.
    LinkFailed {
        reason: String,
    },
    Pong,
    #[serde(other)]
    Unknown,
}
