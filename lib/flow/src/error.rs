//! The crate's one error type.

use std::io;
use std::path::{Path, PathBuf};

use crate::device_error::DeviceError;
use crate::id::FlowId;

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The errors of a read carry no heap data, so a miss allocates nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Error {
    /// The writer has not committed this yet.
    #[error("flow {flow}: index {index} is not committed yet (the head is {head}); wait longer")]
    #[non_exhaustive]
    TooEarly { flow: FlowId, index: u64, head: u64 },

    /// The ring no longer holds this.
    #[error(
        "flow {flow}: index {index} has left the ring (the head is {head}); read sooner or keep more history"
    )]
    #[non_exhaustive]
    TooLate { flow: FlowId, index: u64, head: u64 },

    /// The flow was deleted or replaced after it was opened.
    #[error("flow {flow} was deleted or replaced; open it again")]
    #[non_exhaustive]
    Gone { flow: FlowId },

    /// A writer reused the memory while it was being read or filled.
    #[error(
        "flow {flow}: index {index} was overwritten while in use; finish sooner or keep more history"
    )]
    #[non_exhaustive]
    Overwritten { flow: FlowId, index: u64 },

    /// The grain was skipped or flagged invalid, so it has no bytes to give.
    #[error("flow {flow}: grain {index} was skipped or flagged invalid and holds no media")]
    #[non_exhaustive]
    InvalidGrain { flow: FlowId, index: u64 },

    /// An [`Interrupt`](crate::Interrupt) ended the wait.
    #[error("the wait was interrupted")]
    Interrupted,

    /// The domain has no such flow.
    #[error("flow {flow} is not in {domain:?}{}", remedy_for_absence(refusal.as_deref()))]
    #[non_exhaustive]
    NotFound {
        flow: FlowId,
        domain: PathBuf,
        /// Why the host's node has not fetched it from another host.
        refusal: Option<Box<str>>,
    },

    /// The path is not a usable domain.
    #[error(
        "cannot use {path:?} as a domain: {cause}; a domain is an existing directory, best on a tmpfs such as /dev/shm"
    )]
    #[non_exhaustive]
    Domain { path: PathBuf, cause: io::Error },

    /// The flow definition breaks a rule.
    #[error("bad flow definition: {reason}")]
    #[non_exhaustive]
    Definition { reason: String },

    /// The flow options break a rule.
    #[error("bad flow options: {reason}")]
    #[non_exhaustive]
    Options { reason: String },

    /// An argument is out of range or malformed.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidArgument { reason: String },

    /// Grains were asked of an audio flow, or samples of a video or data flow.
    #[error("flow {flow} holds {holds}, not {wanted}")]
    #[non_exhaustive]
    WrongKind {
        flow: FlowId,
        holds: &'static str,
        wanted: &'static str,
    },

    /// Another writer has the flow with another layout, or is filling the slot or the samples.
    #[error("flow {flow} is being written {difference}; stop the other writer or use another id")]
    #[non_exhaustive]
    Conflict { flow: FlowId, difference: String },

    /// The flow has a writer already, and that one is exclusive or this one does not share.
    #[error(
        "flow {flow} already has a writer; stop it, use another id, stand by for it, or share the flow if neither writer is exclusive"
    )]
    #[non_exhaustive]
    Exclusive { flow: FlowId },

    /// This writer has already lent out the memory that the index needs.
    #[error(
        "flow {flow}: index {index} needs memory that is on loan for index {lent}; commit or drop that loan first"
    )]
    #[non_exhaustive]
    Busy { flow: FlowId, index: u64, lent: u64 },

    /// The flow's files are missing, cut short or inconsistent.
    #[error("flow {flow} is damaged: {reason}; restart its writer to replace it")]
    #[non_exhaustive]
    Damaged { flow: FlowId, reason: String },

    /// The domain's file system cannot hold the ring.
    #[error(
        "flow {flow} needs {needed} bytes but {domain:?} has {available} free; enlarge the file system or keep less history"
    )]
    #[non_exhaustive]
    NoSpace {
        flow: FlowId,
        domain: PathBuf,
        needed: u64,
        available: u64,
    },

    /// This process may not create flows in the domain.
    #[error(
        "flow {flow}: cannot write to the domain {domain:?}: {cause}; writers need a writable mount and permission"
    )]
    #[non_exhaustive]
    ReadOnlyDomain {
        flow: FlowId,
        domain: PathBuf,
        cause: io::Error,
    },

    /// A host pointer was asked of a flow whose payloads are on a device.
    #[error(
        "flow {flow} keeps its payloads on a device; use its device address or the copying calls"
    )]
    #[non_exhaustive]
    NotHostMemory { flow: FlowId },

    /// The payload backend failed.
    #[error("flow {flow}: {cause}")]
    #[non_exhaustive]
    Payload {
        flow: FlowId,
        cause: Box<dyn std::error::Error + Send + Sync>,
    },

    /// A device failed, in work that belongs to no flow.
    #[error(transparent)]
    Device(#[from] DeviceError),

    /// A system call failed.
    #[error("cannot {action} {path:?}: {cause}{}", limit_behind(action, cause))]
    #[non_exhaustive]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

impl Error {
    #[cold]
    pub(crate) fn argument(reason: impl Into<String>) -> Self {
        Self::InvalidArgument {
            reason: reason.into(),
        }
    }

    #[cold]
    pub(crate) fn damaged(flow: FlowId, reason: impl Into<String>) -> Self {
        Self::Damaged {
            flow,
            reason: reason.into(),
        }
    }

    pub(crate) fn domain(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        Self::Domain { path, cause }
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::Io {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn payload(
        flow: FlowId,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Payload {
            flow,
            cause: cause.into(),
        }
    }
}

pub(crate) fn not_grains(flow: FlowId) -> Error {
    Error::WrongKind {
        flow,
        holds: "audio samples",
        wanted: "grains",
    }
}

pub(crate) fn not_samples(flow: FlowId) -> Error {
    Error::WrongKind {
        flow,
        holds: "grains",
        wanted: "audio samples",
    }
}

fn remedy_for_absence(refusal: Option<&str>) -> String {
    match refusal {
        Some(reason) => format!(", and the node has not fetched it: {reason}"),
        None => "; check the id, or start its writer".into(),
    }
}

/// The limit that thousands of flows in one process run into, which the system's own words do not name.
fn limit_behind(action: &str, cause: &io::Error) -> &'static str {
    match (cause.raw_os_error(), action) {
        (Some(libc::EMFILE), _) => "; each writer holds a descriptor, so raise `ulimit -n`",
        (Some(libc::ENOMEM), "map" | "create") => {
            "; each reader and writer maps every slot, so see whether `vm.max_map_count` is reached"
        }
        _ => "",
    }
}

/// Quotes a user's text for a message: escaped, and cut to a length that a terminal can show.
pub(crate) fn quoted(text: &str) -> String {
    let start = crate::text::clip(text, 64);
    format!("{start:?}{}", if start == text { "" } else { "..." })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_of_the_process_is_named() {
        let message = |action, code| {
            Error::io(
                action,
                Path::new("flow"),
                io::Error::from_raw_os_error(code),
            )
            .to_string()
        };
        assert!(message("open", libc::EMFILE).contains("ulimit -n"));
        assert!(message("map", libc::ENOMEM).contains("vm.max_map_count"));
        assert!(message("map", libc::EACCES).ends_with("(os error 13)"));
    }
}
