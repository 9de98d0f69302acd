//! The messages of a session between a puller and a server. Each session has one link.
//!
//! The puller subscribes. The server welcomes it with the way to make the link, lists the selected
//! flows and then reports every change. The puller asks for flows on the link itself. Either end
//! answers any fault by closing both, and the puller starts over. Unknown messages and keys are
//! ignored, so a version can grow.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use grainline::FlowId;
use grainline_fabric::{Invitation, LinkOptions, Offer, Transport};
use serde::{Deserialize, Serialize};

use crate::catalog::SourceFlow;
use crate::{MediaOptions, Selection};

pub(crate) const VERSION: u32 = 2;
/// What a puller asks a listener for.
pub(crate) const SERVICE: &str = "replication/2";
/// The port of a server that is given none.
pub const DEFAULT_PORT: u16 = 7440;

/// How long a peer may be silent before the link counts as broken.
pub(crate) const TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(500)..=Duration::from_secs(600);
/// How much longer than its link a session may be silent. The link has heartbeats of its own,
/// which go ahead of its media; a session's queue behind that media on a saturated path.
pub(crate) const SESSION_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromPuller {
    Subscribe(Subscription),
    /// The answer to [`Carrier::Libfabric`].
    Invite {
        invitation: Invitation,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub selection: Selection,
    /// Tells apart pullers behind one address, and is the same after a restart.
    pub tag: u32,
    /// What the server is to call the puller, in place of its address.
    #[serde(default)]
    pub name: Option<String>,
    pub timeout: Duration,
    pub media: MediaOptions,
    /// The providers that have lately failed to connect, which `auto` passes over.
    #[serde(default)]
    pub failed: Vec<Transport>,
    /// Asks for a test flow with this payload, in place of the domain's flows.
    pub probe: Option<String>,
}

impl Subscription {
    pub fn can_be_served(&self) -> bool {
        TIMEOUTS.contains(&self.timeout) && self.selection.fault().or(self.media.fault()).is_none()
    }

    /// A stream takes eight round trips to connect. A provider takes fewer, and its failure is to
    /// be known soon, since another may be tried next.
    pub fn with_timeouts(&self, options: LinkOptions, is_stream: bool) -> LinkOptions {
        let margin = Duration::from_secs(if is_stream { 10 } else { 2 });
        options
            .timeout(self.timeout)
            .connect_timeout(self.timeout + margin)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromServer {
    Welcome {
        carrier: Carrier,
        /// The identity of the served domain.
        domain: String,
        has_rdma: bool,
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
    /// In place of a welcome: the server has no room now.
    Busy {
        reason: String,
    },
    /// The server's end of the link has failed, or cannot be made.
    LinkFailed {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

/// How the puller is to make the link.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Carrier {
    /// By dialling this service of the server's.
    Stream(String),
    /// By listening on one of these providers, and inviting the server.
    Libfabric { choice: Transport, offer: Offer },
}
