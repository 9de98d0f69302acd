//! Why a rank stopped, in one word that can be shared and passed on.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopKind {
    Left = 1,
    Lost = 2,
    TimedOut = 3,
    Mismatch = 4,
    Aborted = 5,
}

/// What happened, and the rank of the group that it happened to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StopCause {
    pub kind: StopKind,
    pub rank: usize,
}

impl StopKind {
    pub fn of(self, rank: usize) -> StopCause {
        StopCause { kind: self, rank }
    }
}

impl StopCause {
    /// What to tell the others when `own_rank` stops because of `error`.
    pub fn of_error(error: &Error, own_rank: usize) -> Self {
        let kind = match error {
            Error::TimedOut { .. } | Error::Stalled { .. } => StopKind::TimedOut,
            Error::PeerLost { .. } | Error::Link { .. } => StopKind::Lost,
            Error::PeerLeft { .. } => StopKind::Left,
            Error::Mismatch { .. } => StopKind::Mismatch,
            _ => StopKind::Aborted,
        };
        kind.of(error.rank().unwrap_or(own_rank))
    }

    /// Whether this only says that `rank` is no longer there, which is harmless to steps that it
    /// has completed.
    pub fn is_departure_of(self, rank: usize) -> bool {
        self.rank == rank && matches!(self.kind, StopKind::Left | StopKind::Lost)
    }

    /// The likeliest first cause: ranks leave because others failed, not the other way round.
    pub fn first(causes: impl Iterator<Item = Self>) -> Option<Self> {
        causes.min_by_key(|cause| cause.kind == StopKind::Left)
    }
}

impl From<StopCause> for Error {
    fn from(StopCause { kind, rank }: StopCause) -> Self {
        match kind {
            StopKind::Left => Self::PeerLeft { rank },
            StopKind::Lost => Self::PeerLost { rank },
            StopKind::TimedOut => Self::Stalled { rank },
            StopKind::Mismatch => Self::Mismatch {
                rank,
                detail: "the ranks have made different calls, or given different counts".into(),
            },
            StopKind::Aborted => Self::Aborted {
                rank,
                reason: "it gave up; its own error says why".into(),
            },
        }
    }
}

/// Holds the first cause that it is given.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct FirstCause(AtomicU64);

impl FirstCause {
    /// Returns whether this was the first.
    pub fn set(&self, cause: StopCause) -> bool {
        let word = (cause.rank as u64) << 8 | cause.kind as u64;
        // Pairs with the acquire in `get`: who sees the cause sees the rank's last cursors.
        self.0
            .compare_exchange(0, word, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    pub fn get(&self) -> Option<StopCause> {
        let word = self.0.load(Ordering::Acquire);
        let kinds = [
            StopKind::Left,
            StopKind::Lost,
            StopKind::TimedOut,
            StopKind::Mismatch,
        ];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == word as u8);
        (word != 0).then(|| kind.unwrap_or(StopKind::Aborted).of((word >> 8) as usize))
    }
}

/// How a rank stopped running one exchange.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ExchangeEnd {
    pub cause: FirstCause,
    /// The steps that it has completed. Set before the cause.
    pub completed: AtomicU64,
}
