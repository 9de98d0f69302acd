//! Why a wait cannot end: which rank has failed, or which ranks are late.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use grainline_fabric::FlowState;

use super::state::State;
use super::waiting::Blocker;
use crate::error::{Error, Result, printable};
use crate::plan::{INPUT, Source};
use crate::stop_cause::{StopCause, StopKind};

/// Looking for deaths costs system calls, so it is done no more often than this.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
/// A link breaks when its peer leaves, which the session reports better, but maybe later.
const LINK_GRACE: Duration = Duration::from_millis(500);

/// These outlast a wait, because callers may wait in short slices.
#[derive(Default)]
pub(super) struct FailureTimers {
    next_probe: Option<Instant>,
    link_broken: Option<Instant>,
}

impl State {
    /// Why `step` can never complete, if that is so.
    pub fn fatal_cause(&self, step: u64, blocker: Blocker) -> Option<StopCause> {
        let now = Instant::now();
        let probe = self.timers.lock().next_probe < Some(now);
        if probe {
            self.timers.lock().next_probe = Some(now + PROBE_INTERVAL);
            self.peers.report_long_call();
        }
        let members = self.config.members.iter().enumerate();
        let causes = members.filter_map(|(member, &rank)| {
            // The group's cause is read first, so that the count is the rank's last.
            let of_group = self.peers.cause(rank, probe);
            let (ending, completed) = self.ending(member);
            let cause = StopCause::first(ending.into_iter().chain(of_group))?;
            let needed = completed <= step || member == self.cleared_by(blocker);
            (needed || !cause.is_departure_of(rank)).then_some(cause)
        });
        StopCause::first(causes).or_else(|| {
            let is_needed = |member| self.ending(member).1 <= step;
            let error = probe.then(|| self.check_links(is_needed))?.err()?;
            tracing::warn!("{error}");
            error.rank().map(|rank| StopKind::Lost.of(rank))
        })
    }

    /// Fails once the link with a member that `matters` has been broken for a while.
    fn check_links(&self, matters: impl Fn(usize) -> bool) -> Result<()> {
        let broken_since = || {
            *self
                .timers
                .lock()
                .link_broken
                .get_or_insert_with(Instant::now)
        };
        for (member, state) in self.transfers.states() {
            if let FlowState::Ended(end) = state
                && matters(member)
                && broken_since().elapsed() >= LINK_GRACE
            {
                let (rank, reason) = (self.config.members[member], printable(end));
                return Err(Error::Link { rank, reason });
            }
        }
        Ok(())
    }

    /// Waits until every link is up and knows its flows, so that a network that does not carry
    /// payloads is reported when the exchange is made, and with its reason.
    pub fn await_links(&self) -> Result<()> {
        let (deadline, members) = (self.peers.settings.deadline(), &self.config.members);
        // What a rank that has gone means is for the first step to say.
        let is_present = |member| {
            self.ending(member).0.is_none() && self.peers.cause(members[member], false).is_none()
        };
        loop {
            self.check_links(is_present)?;
            let late: Vec<_> = (self.transfers.states())
                .filter(|(_, state)| matches!(state, FlowState::Waiting | FlowState::Ended(_)))
                .filter_map(|(member, _)| is_present(member).then_some(members[member]))
                .collect();
            if late.is_empty() {
                return Ok(());
            }
            deadline.pause(late)?;
        }
    }

    /// Why another member stopped, if it has, and the steps that it is known to have completed.
    fn ending(&self, member: usize) -> (Option<StopCause>, u64) {
        let local = self.control.neighbour(member).map(|file| &file.end);
        let ending = local.or(self.transfers.endings[member].as_deref());
        ending.map_or((None, 0), |ending| {
            (ending.cause.get(), ending.completed.load(Ordering::Acquire))
        })
    }

    /// The ranks that hold this one up. A rank that only waits for another is not among them, as
    /// far as can be told from here.
    pub fn late_ranks(&self, blocker: Blocker) -> Vec<usize> {
        let (config, control) = (&self.config, &self.control);
        let those = |is_late: &dyn Fn(usize) -> bool| {
            let late = (0..config.members.len()).filter(|&member| is_late(member));
            Some(Vec::from_iter(late.map(|member| config.members[member])))
                .filter(|ranks| !ranks.is_empty())
        };
        let is_silent = |member: usize| {
            (self.peers.remote(config.members[member])).is_some_and(|peer| peer.is_silent())
        };
        let absent = |step: u64| {
            let started = |member| Some(control.neighbour(member)?.started.load(Ordering::Relaxed));
            let is_awaited = |rank| {
                let input = Source { rank, phase: INPUT };
                config.routes.get(input).consumers.contains(&config.me)
                    && self.stamp(input, step).is_none()
            };
            those(&|member| started(member).is_some_and(|n| n <= step) || is_silent(member))
                .or_else(|| those(&is_awaited))
        };
        let (late, direct) = match blocker {
            Blocker::Unpublished(step, source) => (absent(step), source.rank),
            Blocker::Incomplete(step) => (absent(step), config.me),
            Blocker::Unretired(_) => (absent(self.completed()), config.me),
            Blocker::Undelivered(_, receiver, _) => (those(&is_silent), receiver),
            Blocker::Unreleased(step, source, consumer) => {
                let lags = |member| {
                    let mut releases = self.releases(source);
                    releases.any(|(count, it)| it == member && count + control.depth <= step)
                };
                (those(&lags), consumer)
            }
            Blocker::Device => (None, config.me),
        };
        let mut ranks = late.unwrap_or_else(|| vec![config.members[direct]]);
        ranks.sort_unstable();
        ranks
    }
}
