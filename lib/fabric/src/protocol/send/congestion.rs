//! Whether the link is too slow for a flow, as both ends show it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::protocol::{Counters, Now, Outbox, Record};

/// How long a flow counts as too slow after it last fell behind.
const RECOVERY: Duration = Duration::from_secs(2);
/// Overruns this close together have a lasting cause.
const REPEATED: Duration = Duration::from_secs(5);

pub(super) struct Congestion {
    channel: u32,
    counters: Arc<Counters>,
    /// Whether the flow's last turn left media waiting for the link.
    was_waiting: bool,
    turn_at: Option<Instant>,
    overrun_at: Option<Instant>,
    /// How long nothing has waited, in all, since it last fell behind.
    idle_for: Duration,
    /// When it last fell behind, while it counts as too slow.
    lost_at: Option<Instant>,
}

impl Congestion {
    pub fn new(channel: u32, counters: Arc<Counters>) -> Self {
        Self {
            channel,
            counters,
            was_waiting: false,
            turn_at: None,
            overrun_at: None,
            idle_for: Duration::ZERO,
            lost_at: None,
        }
    }

    pub fn is_too_slow(&self) -> bool {
        self.lost_at.is_some()
    }

    /// Whether to send only the newest media. A link that has had time to spare is trusted with a
    /// backlog again, or else each hiccup would cost a grain and it would never recover.
    pub fn drops_backlog(&self, period: Duration) -> bool {
        self.is_too_slow() && self.idle_for < 3 * period
    }

    /// Notes that the source's ring has left the flow behind. Once may be a pause of this process,
    /// or a burst of the writer's.
    pub fn note_overrun(&mut self, lost: u64, outbox: &mut Outbox, now: Now) {
        let before = self.overrun_at.replace(now.instant);
        if self.is_too_slow() || before.is_some_and(|at| now.instant - at < REPEATED) {
            self.note_loss(lost, outbox, now);
        }
    }

    pub fn note_loss(&mut self, lost: u64, outbox: &mut Outbox, now: Now) {
        // A sender that was paused, or a flow that resumes, says nothing about the link.
        if lost > 0 && self.was_waiting {
            self.idle_for = Duration::ZERO;
            if self.lost_at.replace(now.instant).is_none() {
                self.announce(outbox);
            }
        }
    }

    pub fn end_turn(&mut self, is_waiting: bool, outbox: &mut Outbox, now: Now) {
        if let (Some(last), false) = (self.turn_at.replace(now.instant), self.was_waiting) {
            self.idle_for += now.instant - last;
        }
        self.was_waiting = is_waiting;
        let has_recovered = |at: &mut Instant| !is_waiting && now.instant - *at > RECOVERY;
        if self.lost_at.take_if(has_recovered).is_some() {
            self.announce(outbox);
        }
    }

    fn announce(&self, outbox: &mut Outbox) {
        self.counters.set_too_slow(self.is_too_slow());
        outbox.send(self.channel, Record::Congested(self.is_too_slow()));
    }
}
