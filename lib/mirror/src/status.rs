//! What a server or puller reports about itself. `/v1/links` and `/v1/flows` are these as JSON.

use grainline::FlowId;
use grainline::text::{Printable, clip};
use grainline_fabric::{FlowStatus, Histogram};
use serde::{Deserialize, Serialize};

/// The most flows that one server lists and one puller follows.
pub(crate) const MAX_FLOWS: usize = 4096;
/// The longest label or message kept from a peer, in characters.
pub(crate) const MAX_CHARS: usize = 512;
/// The reason that goes with [`TransferState::Damaged`].
pub(crate) const DAMAGED: &str = "the source flow's files are damaged; restart its producer";

/// A peer's text, cut short and unable to steer a terminal or forge a log line.
pub(crate) fn printable(text: &str) -> String {
    Printable(clip(text, MAX_CHARS)).to_string()
}

/// Every link of a server, or the one link of a puller. At most a quarter of a second old.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// A server also lists links that broke in the last minute.
    pub links: Vec<LinkStatus>,
}

/// The connection between one server and one puller, and the flows on it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkStatus {
    /// On a puller, its source. On a server, the puller's address and a tag for its domain.
    pub peer: String,
    /// Whether media can travel.
    pub state: LinkState,
    /// Why the link is not up.
    pub reason: Option<String>,
    /// `stream`, a libfabric provider, or `local` for a copy within the host.
    pub provider: Option<String>,
    /// Connections or endpoints in use.
    pub lanes: usize,
    /// The adapters that a provider uses at this end.
    #[serde(default)]
    pub adapters: Vec<String>,
    /// Each provider or adapter that was not taken, and why.
    #[serde(default)]
    pub passed_over: Vec<String>,
    /// The bits a second that the flows take at the source.
    pub needed_bps: Option<u64>,
    /// The bits a second that the link carries. It is known only while that is too few.
    pub available_bps: Option<u64>,
    /// How often the link has come up again after the first time.
    pub reconnects: u64,
    /// The time of a heartbeat there and back.
    pub round_trip_ns: Option<u64>,
    /// The peer's TAI clock minus ours. Reported, never corrected.
    pub clock_offset_ns: Option<i64>,
    /// The flows that the puller asks for.
    pub flows: Vec<TransferStatus>,
}

/// The state of a link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LinkState {
    /// Being set up.
    #[default]
    Connecting,
    /// The peer answers, whether or not there is media to move.
    Up,
    /// The peer is dead, frozen or cut off, or the link cannot be set up.
    Broken,
}

/// One flow on one link. Counts run on across reconnects.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TransferStatus {
    /// The flow.
    pub id: FlowId,
    /// The label from its definition; may hold any character.
    pub label: String,
    /// Whether media travels.
    pub state: TransferState,
    /// Why it does not.
    pub reason: Option<String>,
    /// The way between the ring and the wire at this end.
    pub path: Option<String>,
    /// The same at the other end.
    pub peer_path: Option<String>,
    /// The newest index that has travelled.
    pub head: Option<u64>,
    /// What has travelled.
    #[serde(flatten)]
    pub totals: Totals,
}

impl TransferStatus {
    pub(crate) fn new(id: FlowId) -> Self {
        Self {
            id,
            label: String::new(),
            state: TransferState::Waiting,
            reason: None,
            path: None,
            peer_path: None,
            head: None,
            totals: Totals::default(),
        }
    }
}

/// The state of one flow on a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TransferState {
    /// The source flow is absent or has no writer, or the transfer is being set up.
    Waiting,
    /// Media has travelled lately.
    Flowing,
    /// The link is up, and the source has nothing new.
    Idle,
    /// The link is down.
    Broken,
    /// The transfer cannot be set up; it is tried again every few seconds.
    Refused,
    /// The link is too slow for it, or media was lost in the last two seconds.
    Losing,
    /// The source flow's files are damaged.
    Damaged,
}

/// Counts for one flow on one link.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Payload bytes.
    pub bytes: u64,
    /// Grains, or samples of each channel.
    pub grains: u64,
    /// Grains or samples that the source had and the replica did not get.
    pub lost: u64,
    /// From the commit at the source to the commit at the replica. Only pullers measure it.
    #[serde(skip)]
    pub(crate) latency: Histogram,
}

impl Totals {
    pub(crate) fn plus(&self, more: &FlowStatus) -> Self {
        let mut latency = self.latency.clone();
        latency.merge(&more.latency);
        Self {
            bytes: self.bytes.saturating_add(more.bytes),
            grains: self.grains.saturating_add(more.grains),
            lost: self.lost.saturating_add(more.lost),
            latency,
        }
    }
}

/// A flow in a source domain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlowSummary {
    /// The flow.
    pub id: FlowId,
    /// The label from its definition; may hold any character.
    pub label: String,
    /// Such as `video/v210`.
    pub media_type: String,
    /// Grains or samples a second, such as `50/1`.
    pub rate: String,
    /// Each as `group:role` or `group:role:scope`.
    pub group_hints: Vec<String>,
    /// Whether it is being written.
    pub state: SourceState,
}

/// A source flow's health, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    /// It has a writer, which commits.
    Live,
    /// It has a writer, which has not committed lately.
    Stalled,
    /// It has no writer.
    Writerless,
    /// One of its files has been cut short or spoilt, so it cannot be read.
    Damaged,
    /// Its host has stopped answering. Only a node's listing has this.
    Gone,
}
