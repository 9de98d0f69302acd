//! Turns what a link says of its flows into a status whose counts outlast the link.

use std::time::Duration;

use grainline_fabric::{End, FlowState, FlowStatus};

use crate::text::printable;
use crate::{LinkStatus, Totals, TransferState, TransferStatus};

/// How far one transfer has come since it was set up.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub stage: Stage,
    pub totals: Totals,
    pub head: Option<u64>,
    /// Since media last travelled.
    pub idle: Option<Duration>,
    pub path: Option<&'static str>,
    pub peer_path: Option<&'static str>,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Starting,
    Running,
    /// The source flow was deleted, or the other end let go.
    Over,
    Failed(String),
}

impl From<FlowStatus> for Progress {
    fn from(flow: FlowStatus) -> Self {
        Self {
            stage: match flow.state {
                FlowState::Flowing => Stage::Running,
                FlowState::Ended(End::Refused(why) | End::Failed(why)) => {
                    Stage::Failed(printable(&why))
                }
                FlowState::Ended(_) => Stage::Over,
                _ => Stage::Starting,
            },
            totals: Totals {
                bytes: flow.bytes,
                grains: flow.grains,
                lost: flow.lost,
                latency: flow.latency,
            },
            head: flow.head,
            idle: flow.idle,
            path: flow.path.map(|path| path.as_str()),
            peer_path: flow.peer_path.map(|path| path.as_str()),
        }
    }
}

pub(crate) fn describe_link(from: &grainline_fabric::LinkStatus, link: &mut LinkStatus) {
    link.provider = Some(from.provider.to_string());
    link.lanes = from.lanes;
    link.round_trip_ns = from.round_trip.map(|time| time.as_nanos() as u64);
    link.clock_offset_ns = from.clock_offset_ns;
}

/// The status of one flow over a series of transfers.
#[derive(Debug)]
pub(crate) struct Tally {
    pub status: TransferStatus,
    /// The sum of the transfers that have ended.
    earlier: Totals,
}

impl Tally {
    pub fn continuing(status: TransferStatus) -> Self {
        Self {
            earlier: status.totals.clone(),
            status,
        }
    }

    /// Takes in the state of the current transfer, which is idle after `quiet` without media.
    pub fn observe(&mut self, progress: &Progress, quiet: Duration) {
        let status = &mut self.status;
        status.totals = self.earlier.plus(&progress.totals);
        status.head = progress.head.or(status.head);
        for (shown, path) in [
            (&mut status.path, progress.path),
            (&mut status.peer_path, progress.peer_path),
        ] {
            if shown.as_deref() != path {
                *shown = path.map(Into::into);
            }
        }
        match &progress.stage {
            // A flow that was refused stays so while it is tried again.
            Stage::Starting if status.state == TransferState::Refused => {}
            Stage::Starting | Stage::Over => self.set(TransferState::Waiting, None),
            Stage::Running if progress.idle.is_some_and(|idle| idle < quiet) => {
                self.set(TransferState::Flowing, None);
            }
            Stage::Running => self.set(TransferState::Idle, None),
            Stage::Failed(why) => self.set(TransferState::Refused, Some(why)),
        }
    }

    /// Closes the books on the current transfer, as last observed.
    pub fn settle(&mut self) {
        self.earlier = self.status.totals.clone();
    }

    pub fn set(&mut self, state: TransferState, reason: Option<&str>) {
        self.status.state = state;
        if self.status.reason.as_deref() != reason {
            self.status.reason = reason.map(Into::into);
        }
    }
}
