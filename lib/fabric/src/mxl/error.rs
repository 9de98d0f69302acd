use grainline::FlowId;

/// The result of an operation on MXL's wire.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on MXL's wire failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is out of range, or a target does not fit the flow.
    #[error("{0}")]
    Invalid(String),
    /// The call does not apply to this flow.
    #[error("flow {flow}: {reason}")]
    #[non_exhaustive]
    Mismatch {
        /// Which flow.
        flow: FlowId,
        /// What it lacks.
        reason: String,
    },
    /// A target's description, or what a peer sent, breaks the format.
    #[error("{0}")]
    Malformed(String),
    /// No interface has the address asked for.
    #[error("{0}")]
    NoInterface(String),
    /// The interface cannot do what was asked of it.
    #[error("{0}")]
    Incapable(String),
    /// The wire cannot carry this flow.
    #[error("{0}")]
    Unsupported(String),
    /// The initiator already has this target.
    #[error("the initiator already has this target")]
    TargetExists,
    /// The initiator does not have this target.
    #[error("the initiator does not have this target")]
    TargetNotFound,
    /// No target has room for the transfer. Nothing was sent: make progress and try again.
    #[error("every target's queue is full; make progress and try again")]
    QueueFull,
    /// A signal handler ran during a wait. Nothing was lost.
    #[error("the wait was interrupted by a signal")]
    Interrupted,
    /// libfabric is missing, or one of its calls failed.
    #[error(transparent)]
    Libfabric(#[from] grainline_ofi::Error),
    /// The provider gave up on a transfer.
    #[error("{0}")]
    Transfer(String),
    /// The flow refused an operation.
    #[error(transparent)]
    Flow(#[from] grainline::Error),
    /// Memory could not be allocated, registered or copied.
    #[error("{0}")]
    Memory(String),
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Libfabric(error) => Self::Libfabric(error),
            crate::Error::Flow(error) => Self::Flow(error),
            crate::Error::Invalid(reason) => Self::Invalid(reason),
            crate::Error::Broken(reason) => Self::Transfer(reason),
            crate::Error::HmemUnavailable { .. } => Self::Incapable(error.to_string()),
            error => Self::Memory(error.to_string()),
        }
    }
}

/// A copy between a ring and its buffers has failed.
impl From<crate::End> for Error {
    fn from(reason: crate::End) -> Self {
        Self::Memory(reason.to_string())
    }
}
