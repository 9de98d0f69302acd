//! Turns what links say of a flow into a status whose counts outlast each link.

use std::time::{Duration, Instant};

use grainline_fabric::{End, FlowState, FlowStatus};

use crate::status::printable;
use crate::{Totals, TransferState, TransferStatus};

/// How long a flow counts as losing after a loss.
const LOSING_FOR: Duration = Duration::from_secs(2);

/// The status of one flow over a series of transfers.
#[derive(Debug)]
pub(crate) struct TransferCounters {
    pub status: TransferStatus,
    /// The sum of the transfers that have ended.
    earlier: Totals,
    /// How long the current transfer may go without media before it is idle.
    quiet: Duration,
    lost_at: Option<Instant>,
    /// Counted as lost after the last transfer ended, and before the current one began. A transfer
    /// resumes at the replica's head, and so may report the same media as lost once more.
    abandoned: u64,
    counted_before: u64,
}

impl TransferCounters {
    pub fn continuing(status: TransferStatus) -> Self {
        Self {
            earlier: status.totals.clone(),
            status,
            quiet: Duration::ZERO,
            lost_at: None,
            abandoned: 0,
            counted_before: 0,
        }
    }

    /// Starts on a new transfer. The one before counts as it was last observed.
    pub fn begin(&mut self, rate: grainline::Rate) {
        self.earlier = self.status.totals.clone();
        self.quiet = crate::catalog::quiet_after(rate);
        self.counted_before = std::mem::take(&mut self.abandoned);
    }

    /// Counts media that a transfer, now ended, had yet to deliver.
    pub fn abandon(&mut self, count: u64) {
        self.abandoned = count;
        self.status.totals.lost = self.status.totals.lost.saturating_add(count);
    }

    /// Takes in the state of the current transfer.
    pub fn observe(&mut self, flow: &FlowStatus) {
        let status = &mut self.status;
        let mut totals = self.earlier.plus(flow);
        let repeated = self.counted_before.min(flow.lost);
        totals.lost -= repeated;
        if flow.head.is_some() {
            self.counted_before = repeated;
        }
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

#[test]
fn abandoned_media_is_counted_once_and_hides_no_later_loss() {
    let mut counters =
        TransferCounters::continuing(TransferStatus::new(grainline::FlowId::random()));
    counters.abandon(5);
    counters.begin(grainline::Rate::hz(50));
    let mut flow = FlowStatus::default();
    for (lost, head, total) in [(0, None, 5), (3, Some(10), 5), (4, Some(20), 6)] {
        (flow.lost, flow.head) = (lost, head);
        counters.observe(&flow);
        assert_eq!(counters.status.totals.lost, total);
    }
}
