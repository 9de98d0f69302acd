//! What can go wrong, with the rank that caused it.

use std::path::PathBuf;

use grainline::text::{Printable, clip};

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The deadline passed. The ranks are alive as far as is known, but late or frozen.
    ///
    /// A loan or a wait can be tried again. A blocking call ends the exchange.
    #[error("timed out waiting for {}", list(ranks))]
    #[non_exhaustive]
    TimedOut {
        /// The ranks that held the call up, in ascending order.
        ranks: Vec<usize>,
    },
    /// The exchange has ended because a blocking call, here or on another rank, timed out.
    #[error("a rank timed out waiting for rank {rank}, and gave up")]
    #[non_exhaustive]
    Stalled {
        /// The rank that was late.
        rank: usize,
    },
    /// A rank died, or the connection to it broke.
    #[error("rank {rank} died or was cut off; the others can carry on in a new epoch")]
    #[non_exhaustive]
    PeerLost {
        /// The rank that is gone.
        rank: usize,
    },
    /// A rank closed its end while this one still needed it.
    #[error("rank {rank} has left; every rank must run the same steps")]
    #[non_exhaustive]
    PeerLeft {
        /// The rank that left.
        rank: usize,
    },
    /// Ranks asked for different things.
    #[error("rank {rank} disagrees: {detail}")]
    #[non_exhaustive]
    Mismatch {
        /// One rank that differs from another.
        rank: usize,
        /// What differs.
        detail: String,
    },
    /// A rank gave up, on request or because of an error of its own.
    #[error("rank {rank} aborted: {reason}")]
    #[non_exhaustive]
    Aborted {
        /// The rank that gave up.
        rank: usize,
        /// What it said.
        reason: String,
    },
    /// The group's interrupt was raised.
    #[error("the wait was interrupted")]
    Interrupted,
    /// The caller still holds something that the call needs.
    #[error("{0}")]
    Busy(&'static str),
    /// An argument or a launcher's variable is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The ranks could not meet at the rendezvous.
    #[error("rendezvous at {address}: {reason}")]
    #[non_exhaustive]
    Rendezvous {
        /// The address that was listened on or connected to.
        address: String,
        /// What went wrong.
        reason: String,
    },
    /// A file could not be used.
    #[error("cannot use {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// The system would not start a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// A flow could not be made or opened.
    #[error(transparent)]
    Flow(#[from] grainline::Error),
    /// The network does not carry payloads between this rank and another.
    #[error("the link with rank {rank} failed: {reason}")]
    #[non_exhaustive]
    Link {
        /// The rank at the other end.
        rank: usize,
        /// What the link said.
        reason: String,
    },
    /// A link to another node could not be made.
    #[error(transparent)]
    Fabric(#[from] grainline_fabric::Error),
    /// The device refused a call.
    #[error(transparent)]
    Device(#[from] grainline::payload::DeviceError),
}

impl Error {
    /// The rank that this error blames, or the lowest of several.
    pub fn rank(&self) -> Option<usize> {
        match self {
            Self::TimedOut { ranks } => ranks.first().copied(),
            Self::Stalled { rank }
            | Self::PeerLost { rank }
            | Self::PeerLeft { rank }
            | Self::Mismatch { rank, .. }
            | Self::Aborted { rank, .. }
            | Self::Link { rank, .. } => Some(*rank),
            _ => None,
        }
    }

    /// The error of a group whose ranks stand for `ranks` of a larger one.
    pub(crate) fn renumbered(mut self, ranks: &[usize]) -> Self {
        let blamed = match &mut self {
            Self::TimedOut { ranks } => &mut ranks[..],
            Self::Stalled { rank }
            | Self::PeerLost { rank }
            | Self::PeerLeft { rank }
            | Self::Mismatch { rank, .. }
            | Self::Aborted { rank, .. }
            | Self::Link { rank, .. } => std::slice::from_mut(rank),
            _ => &mut [],
        };
        (blamed.iter_mut()).for_each(|rank| *rank = *ranks.get(*rank).unwrap_or(rank));
        self
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |source| Self::Io {
            path: path.into(),
            source,
        }
    }
}

impl From<grainline_session::Error> for Error {
    fn from(error: grainline_session::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Returns early with [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;

fn list(ranks: &[usize]) -> String {
    let numbers: Vec<_> = ranks.iter().map(usize::to_string).collect();
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", numbers.join(", "))
}

/// A peer's text, made safe for a terminal and cut to a sentence or two.
pub(crate) fn printable(text: impl ToString) -> String {
    Printable(clip(&text.to_string(), 400)).to_string()
}
