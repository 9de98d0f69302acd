//! Why a rank stopped, in one word that can be shared and passed on.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Left = 1,
    Lost = 2,
    TimedOut = 3,
    Mismatch = 4,
    Aborted = 5,
}

/// What happened, and the rank of the group that it happened to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub kind: Kind,
    pub rank: usize,
}

impl Kind {
    pub fn of(self, rank: usize) -> Cause {
        Cause { kind: self, rank }
    }
}

impl Cause {
    /// What to tell the others when `own_rank` stops because of `error`.
    pub fn of_error(error: &Error, own_rank: usize) -> Self {
        let kind = match error {
            Error::TimedOut { .. } | Error::Stalled { .. } => Kind::TimedOut,
            Error::PeerLost { .. } | Error::Link { .. } => Kind::Lost,
            Error::PeerLeft { .. } => Kind::Left,
            Error::Mismatch { .. } => Kind::Mismatch,
            _ => Kind::Aborted,
        };
        kind.of(error.rank().unwrap_or(own_rank))
    }

    /// Whether this only says that `rank` is no longer there, which is harmless to steps that it
    /// has completed.
    pub fn is_departure_of(self, rank: usize) -> bool {
        self.rank == rank && matches!(self.kind, Kind::Left | Kind::Lost)
    }

    /// The likeliest first cause: ranks leave because others failed, not the other way round.
    pub fn first(causes: impl Iterator<Item = Self>) -> Option<Self> {
        causes.min_by_key(|cause| cause.kind == Kind::Left)
    }
}

impl From<Cause> for Error {
    fn from(Cause { kind, rank }: Cause) -> Self {
        match kind {
            Kind::Left => Self::PeerLeft { rank },
            Kind::Lost => Self::PeerLost { rank },
            Kind::TimedOut => Self::Stalled { rank },
            Kind::Mismatch => Self::Mismatch {
                rank,
                detail: "the ranks have made different calls, or given different counts".into(),
            },
            Kind::Aborted => Self::Aborted {
                rank,
                reason: "it gave up; its own error says why".into(),
            },
        }
    }
}

/// Holds the first cause that it is given.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct CauseCell(AtomicU64);

impl CauseCell {
    /// Returns whether this was the first.
    pub fn set(&self, cause: Cause) -> bool {
        let word = (cause.rank as u64) << 8 | cause.kind as u64;
        // Pairs with the acquire in `get`: who sees the cause sees the rank's last cursors.
        self.0
            .compare_exchange(0, word, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    pub fn get(&self) -> Option<Cause> {
        let word = self.0.load(Ordering::Acquire);
        let kinds = [Kind::Left, Kind::Lost, Kind::TimedOut, Kind::Mismatch];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == word as u8);
        (word != 0).then(|| kind.unwrap_or(Kind::Aborted).of((word >> 8) as usize))
    }
}

/// How a rank stopped running one exchange.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Ending {
    pub cause: CauseCell,
    /// The steps that it has completed. Set before the cause.
    pub completed: AtomicU64,
}
