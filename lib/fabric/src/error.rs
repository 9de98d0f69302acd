use grainline::FlowId;

use crate::end_reason::End;

/// The result of a fabric operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`.
    pub(crate) fn system<E: Into<std::io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |source| Self::System {
            action,
            source: source.into(),
        }
    }
}

/// Why a fabric operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libfabric is missing, or one of its calls failed.
    #[error(transparent)]
    Libfabric(#[from] grainline_ofi::Error),
    /// An argument or option is out of range.
    #[error("{0}")]
    Invalid(String),
    /// This host, or the pair of hosts, lacks the provider, interface, port or memory needed.
    #[error("{0}")]
    Unavailable(String),
    /// `FI_HMEM` is required for a device flow, and does not work.
    #[error(
        "flow {flow} cannot cross the network from device memory: {reason}; the HMEM policy `prefer` would stage it through the host"
    )]
    #[non_exhaustive]
    HmemUnavailable {
        /// Which flow.
        flow: FlowId,
        /// Why not.
        reason: String,
    },
    /// The link has stopped for good.
    #[error("the link broke: {0}")]
    Broken(String),
    /// A flow has stopped crossing its link.
    #[error("flow {flow} has ended: {reason}")]
    #[non_exhaustive]
    Ended {
        /// Which flow.
        flow: FlowId,
        /// Why.
        reason: End,
    },
    /// The time ran out. The call can be repeated.
    #[error("timed out")]
    TimedOut,
    /// A flow could not be used.
    #[error(transparent)]
    Flow(#[from] grainline::Error),
    /// The operating system refused a resource.
    #[error("cannot {action}: {source}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: &'static str,
        /// The system's answer.
        source: std::io::Error,
    },
}
