//! Turns what links say of a flow into a status whose counts outlast each link.

use std::time::{Duration, Instant};

use grainline_fabric::{End, FlowState, FlowStatus};

use crate::status::printable;
use crate::{Totals, TransferState, TransferStatus};

/// How long a flow counts as losing after a loss.
const LOSING_FOR: Duration = Duration::from_secs(2);

/// The status of one flow over a series of transfers.
#[derive(Debug)]
pub(crate) struct Counters {
    pub status: TransferStatus,
    /// The sum of the transfers that have ended.
    earlier: Totals,
    /// How long the current transfer may go without media before it is idle.
    quiet: Duration,
    lost_at: Option<Instant>,
}

impl Counters {
    pub fn continuing(status: TransferStatus) -> Self {
        Self {
            earlier: status.totals.clone(),
            status,
            quiet: Duration::ZERO,
            lost_at: None,
        }
    }

    /// Starts on a new transfer. The one before counts as it was last observed.
    pub fn begin(&mut self, rate: grainline::Rate) {
        self.earlier = self.status.totals.clone();
        self.quiet = crate::catalog::quiet_after(rate);
    }

    /// Takes in the state of the current transfer.
    pub fn observe(&mut self, flow: &FlowStatus) {
        let status = &mut self.status;
        let totals = self.earlier.plus(flow);
        if totals.lost > status.totals.lost {
            self.lost_at = Some(Instant::now());
        }
        status.totals = totals;
        status.head = flow.head.or(status.head);
        status.path = flow.path.map(|path| path.to_string());
        status.peer_path = flow.peer_path.map(|path| path.to_string());
        match &flow.state {
            FlowState::TooSlow => self.set(TransferState::Losing, Some("the link is too slow")),
            FlowState::Flowing if self.lost_at.is_some_and(|at| at.elapsed() < LOSING_FOR) => {
                let why = "the link was down, or an end did not keep up with the source";
                self.set(TransferState::Losing, Some(why));
            }
            FlowState::Flowing if flow.idle.is_some_and(|idle| idle < self.quiet) => {
                self.set(TransferState::Flowing, None);
            }
            FlowState::Flowing => self.set(TransferState::Idle, None),
            FlowState::Ended(End::Refused(why) | End::Failed(why)) => {
                self.set(TransferState::Refused, Some(&printable(why)));
            }
            // A flow that was refused stays so while it is tried again.
            FlowState::Waiting if status.state == TransferState::Refused => {}
            _ => self.set(TransferState::Waiting, None),
        }
    }

    pub fn set(&mut self, state: TransferState, reason: Option<&str>) {
        (self.status.state, self.status.reason) = (state, reason.map(Into::into));
    }
}
