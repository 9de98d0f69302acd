//! Now and then, leaves a replica's ring whole for a moment.
//!
//! Lending a slot ahead retires the ring's oldest grain. Stock MXL's `mxlsrc`, once it has fallen a
//! ring behind, asks for nothing but that grain, and would never get going again.

use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_secs(1);
/// Long enough for a reader that a commit has woken to take the oldest grain.
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
enum Phase {
    Lending,
    /// No new credits, until those given out are used.
    Draining,
    Whole,
    /// One credit only, so that the reader finds the next grain too.
    Easing,
}

pub(super) struct Respite {
    period: Duration,
    window: usize,
    phase: Phase,
    /// When the phase ends at the latest. While lending, when it may end.
    until: Option<Instant>,
}

impl Respite {
    pub fn new(period: Duration, window: usize) -> Self {
        Self {
            period,
            window,
            phase: Phase::Lending,
            until: None,
        }
    }

    /// Notes a grain that came in one commit. Flows that come in slices are never paused, since
    /// their next slices are due at once.
    pub fn note_whole_grain(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Lending) && now >= *self.until.get_or_insert(now + EVERY) {
            (self.phase, self.until) = (
                Phase::Draining,
                Some(now + self.period * (self.window as u32 + 1)),
            );
        }
    }

    /// How many grains may be lent, given how many are, and how soon that changes.
    pub fn window(&mut self, lent: usize, now: Instant) -> (usize, Option<Duration>) {
        let is_over = self.until.is_some_and(|until| now >= until);
        let next = match self.phase {
            Phase::Draining if lent == 0 => {
                Some((Phase::Whole, LONGEST_PAUSE.min(self.period / 4)))
            }
            Phase::Whole if is_over => Some((Phase::Easing, self.period / 2)),
            Phase::Draining | Phase::Easing if is_over => Some((Phase::Lending, EVERY)),
            _ => None,
        };
        if let Some((phase, duration)) = next {
            (self.phase, self.until) = (phase, Some(now + duration));
        }
        let left = self.until.map(|until| until.saturating_duration_since(now));
        match self.phase {
            Phase::Lending => (self.window, None),
            Phase::Draining | Phase::Whole => (0, left),
            Phase::Easing => (1, left),
        }
    }
}
