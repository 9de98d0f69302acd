//! Keeps the status of one link current at either end, and logs what changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline_fabric::Transport;
use grainline_session::ThrottledLog;

use crate::status::printable;
use crate::{LinkState, LinkStatus, TransferState, TransferStatus};

/// How often a status is brought up to date.
pub(crate) const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A thread that makes no progress for this long makes its process unhealthy.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(10);
/// A clock offset beyond this is worth a warning: a frame at 100 Hz.
const NOTABLE_OFFSET_NS: u64 = 10_000_000;
/// A link that has kept up for this long is reported anew when it is too slow.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct LinkReport {
    pub status: LinkStatus,
    pub broken_at: Option<Instant>,
    pub was_up: bool,
    /// When the link's threads, and the thread that reports on them, were last seen to work.
    working_at: Instant,
    too_slow_at: Option<Instant>,
    offset_reported: bool,
    log: Option<Arc<ThrottledLog>>,
}

impl LinkReport {
    pub fn new(peer: String, log: Option<Arc<ThrottledLog>>) -> Self {
        Self {
            status: LinkStatus {
                peer,
                ..LinkStatus::default()
            },
            broken_at: None,
            was_up: false,
            working_at: Instant::now(),
            too_slow_at: None,
            offset_reported: false,
            log,
        }
    }

    /// The report for the same peer's next session. This one's may linger, and logs no more.
    pub fn successor(&mut self) -> Self {
        let mut next = self.clone();
        (next.status.state, next.broken_at) = (LinkState::Connecting, None);
        self.log = None;
        next
    }

    pub fn is_stuck(&self) -> bool {
        self.status.state == LinkState::Up && self.working_at.elapsed() > STUCK_AFTER
    }

    pub fn up(&mut self, link: &grainline_fabric::LinkStatus) {
        self.describe(link);
        let status = &mut self.status;
        status.reconnects += u64::from(std::mem::replace(&mut self.was_up, true));
        (status.state, status.reason, self.broken_at) = (LinkState::Up, None, None);
        let (peer, provider) = (&status.peer, link.provider);
        let privacy = match provider {
            Transport::Local => "",
            Transport::Stream => ", encrypted",
            _ => ", not encrypted",
        };
        let adapters = match status.adapters.join(", ") {
            none if none.is_empty() => none,
            names => format!(" on {names}"),
        };
        if let Some(log) = &self.log {
            log.info(format!(
                "link to {peer} is up: {provider}{adapters}{privacy}"
            ));
        }
    }

    pub fn broken(&mut self, reason: &str) {
        let reason = printable(reason);
        if self.status.reason.as_ref() != Some(&reason) {
            let verb = match self.status.state {
                LinkState::Up => "lost the link to",
                _ => "waiting for",
            };
            self.warn(format!("{verb} {}: {reason}", self.status.peer));
        }
        let status = &mut self.status;
        (status.state, status.reason) = (LinkState::Broken, Some(reason));
        (status.round_trip_ns, status.clock_offset_ns) = (None, None);
        (status.needed_bps, status.available_bps) = (None, None);
        for flow in &mut status.flows {
            flow.state = TransferState::Broken;
        }
        self.broken_at = Some(Instant::now());
    }

    /// `link` is absent while there is none.
    pub fn update(
        &mut self,
        link: Option<grainline_fabric::LinkStatus>,
        flows: Vec<TransferStatus>,
    ) {
        self.status.flows = flows;
        if let Some(link) = link {
            self.describe(&link);
            self.warn_if_too_slow();
            self.warn_of_clock_offset();
        }
    }

    fn describe(&mut self, link: &grainline_fabric::LinkStatus) {
        let (status, now) = (&mut self.status, Instant::now());
        status.provider = Some(link.provider.to_string());
        status.lanes = link.lanes;
        status.adapters.clone_from(&link.adapters);
        status.passed_over.clone_from(&link.passed_over);
        status.round_trip_ns = link.round_trip.map(|time| time.as_nanos() as u64);
        status.clock_offset_ns = link.clock_offset_ns;
        (status.needed_bps, status.available_bps) = (Some(link.rate_needed), link.rate_available);
        self.working_at = now.checked_sub(link.stuck_for).unwrap_or(now);
    }

    fn warn_if_too_slow(&mut self) {
        let status = &self.status;
        if let Some((needed, available)) = status.needed_bps.zip(status.available_bps)
            // A link that carries nothing is cut, not slow.
            && available >= 100_000
            && (self.too_slow_at.replace(Instant::now()))
                .is_none_or(|at| at.elapsed() > RECOVERED_AFTER)
        {
            self.warn(format!(
                "the link to {} is too slow: its flows need {:.1} Mbit/s, and it carries {:.1}; \
                 audio and data go first, and video frames that do not fit are flagged invalid",
                status.peer,
                needed as f64 / 1e6,
                available as f64 / 1e6,
            ));
        }
    }

    fn warn_of_clock_offset(&mut self) {
        let status = &self.status;
        // The measurement is only as good as the round trip is short.
        if let Some((offset, round_trip)) = status.clock_offset_ns.zip(status.round_trip_ns)
            && offset.unsigned_abs() > NOTABLE_OFFSET_NS.saturating_add(round_trip)
            && !std::mem::replace(&mut self.offset_reported, true)
        {
            self.warn(format!(
                "the clock of {} differs from ours by {:+.3} s; indices are copied as they are, so \
                 the replicas' readers find grains that much early or late",
                status.peer,
                offset as f64 / 1e9
            ));
        }
    }

    fn warn(&self, line: String) {
        if let Some(log) = &self.log {
            log.warn(line);
        }
    }
}
