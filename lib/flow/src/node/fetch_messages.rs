//! A reader's request for a flow, and the node's answer.

use std::os::fd::AsFd;

use rustix::net::{SendFlags, send};

use crate::id::FlowId;
use crate::text::Printable;

/// The length of a reader's request.
pub const REQUEST_LEN: usize = MAGIC.len() + 16;

pub(super) const MAGIC: &[u8] = b"fetch/1\n";

/// What a node says to a reader that asks for a flow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A replica is on its way, and its source is being written.
    Live,
    /// A replica is on its way, and may stay empty.
    Quiet,
    /// No host has the flow.
    Unknown,
    /// A host has it, and the node will not fetch it for this reason.
    Refused(String),
}

impl Answer {
    /// Sends it without waiting. A reader may have hung up already.
    pub fn send(&self, reader: impl AsFd) {
        let text = match self {
            Self::Live => "L".into(),
            Self::Quiet => "Q".into(),
            Self::Unknown => "U".into(),
            Self::Refused(reason) => format!("R{reason}"),
        };
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let _ = send(reader, text.as_bytes(), flags);
    }

    pub(super) fn parse(bytes: &[u8]) -> Self {
        match bytes {
            b"L" => Self::Live,
            b"Q" => Self::Quiet,
            [b'R', reason @ ..] => {
                Self::Refused(Printable(String::from_utf8_lossy(reason)).to_string())
            }
            _ => Self::Unknown,
        }
    }
}

/// The flow that a reader's request names.
pub fn parse_request(bytes: &[u8]) -> Option<FlowId> {
    let id = bytes.strip_prefix(MAGIC)?.try_into().ok()?;
    Some(FlowId::from_bytes(id))
}
