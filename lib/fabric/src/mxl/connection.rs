//! An initiator's way to one target: connecting, and connecting again.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline_ofi::{EndpointId, Info, socket_address};
use zerocopy::IntoBytes;

use super::error::Result;
use super::guard_messages::Hello;
use super::local_interface::LocalInterface;
use super::remote_target::RemoteTarget;
use super::send_queue::{Counts, SendQueue};
use super::source::Source;
use crate::carrier::ofi::{Lane, LaneEvent};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// A target with transfers waiting counts as stalled after this long without a sign of life.
const STALL: Duration = Duration::from_secs(2);

/// How an initiator stands with one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TargetState {
    /// It has not been reached yet.
    Connecting,
    /// It takes transfers.
    Ready,
    /// Transfers have been waiting for it for two seconds.
    Stalled,
    /// The connection broke, and is being made again.
    Reconnecting,
    /// It refuses our keys, so it must have been set up anew. Add its new information.
    Abandoned,
}

/// The state and the counts of one target of an initiator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetStatus {
    /// How the connection stands.
    pub state: TargetState,
    /// Whether both ends use credits and commit announces.
    pub guarded: bool,
    /// How many endpoints lead to it now.
    pub lanes: usize,
    /// Transfers that are queued or on their way.
    pub pending: u64,
    /// Transfers that it has received.
    pub delivered: u64,
    /// Transfers that met its queue full, its connection broken, or their source overwritten.
    pub lost: u64,
}

/// The lanes are dropped first, which ends the writes that read the queue.
struct Session {
    /// Even on a datagram provider they are the session's own, because `shm` completes an endpoint's
    /// writes in order, and a target that has stopped would hold up the rest.
    lanes: Vec<Lane>,
    /// How many of them have yet to connect.
    awaited: usize,
    is_datagram: bool,
    queue: SendQueue,
}

impl Session {
    /// Reading completions is a system call on `tcp`, so unless it `must_read`, it does so only while
    /// that can lead to something. Says whether there were any.
    fn drive(
        &mut self,
        interface: &LocalInterface,
        source: &Source,
        mut must_read: bool,
    ) -> Result<bool> {
        let mut has_progressed = false;
        loop {
            self.queue.pump(interface, &mut self.lanes, source)?;
            if !must_read && !self.queue.is_waiting() {
                return Ok(has_progressed);
            }
            let mut has_news = false;
            for lane in &mut self.lanes {
                has_news |= lane.poll(|event| {
                    match event {
                        LaneEvent::Written(entry) => self.queue.complete(entry),
                        LaneEvent::Landed(data) => self.queue.credit(data),
                        LaneEvent::Message(_) => {}
                    }
                    Ok(())
                })?;
            }
            if !has_news {
                return Ok(has_progressed);
            }
            (has_progressed, must_read) = (true, false);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_datagram && self.awaited == 0 {
            // The connection may be broken already, and closing ends it anyway.
            (self.lanes.iter()).for_each(|lane| drop(lane.endpoint.shutdown()));
        }
    }
}

pub(super) struct Connection {
    pub target: Arc<RemoteTarget>,
    session: Option<Session>,
    /// What to open connected endpoints with.
    info: Option<Info>,
    retry_at: Instant,
    retry_after: Duration,
    /// Of the sessions that have ended.
    counts: Counts,
    /// Whether the last word is that a connection broke.
    broken: bool,
    /// Sessions in a row that had transfers to deliver, and delivered none.
    failed_sessions: u8,
}

impl Connection {
    pub fn new(target: RemoteTarget) -> Self {
        Self {
            target: Arc::new(target),
            session: None,
            info: None,
            retry_at: Instant::now(),
            retry_after: FIRST_RETRY,
            counts: Counts::default(),
            broken: false,
            failed_sessions: 0,
        }
    }

    /// The session, once all its lanes are connected.
    fn ready(&self) -> Option<&Session> {
        self.session.as_ref().filter(|session| session.awaited == 0)
    }

    pub fn lanes(&self) -> &[Lane] {
        self.ready().map_or(&[], |session| &session.lanes)
    }

    pub fn owns(&self, endpoint: EndpointId) -> bool {
        let mut lanes = self.session.iter().flat_map(|session| &session.lanes);
        lanes.any(|lane| lane.endpoint.id() == endpoint)
    }

    /// The queue, if the target is ready.
    pub fn queue(&mut self) -> Option<&mut SendQueue> {
        let ready = self.session.as_mut().filter(|session| session.awaited == 0);
        ready.map(|session| &mut session.queue)
    }

    pub fn status(&self) -> TargetStatus {
        let queue = self.ready().map(|session| &session.queue);
        let state = match queue {
            Some(queue) if queue.backlog() > 0 && queue.last_heard.elapsed() > STALL => {
                TargetState::Stalled
            }
            Some(_) => TargetState::Ready,
            None if self.is_abandoned() => TargetState::Abandoned,
            None if self.broken => TargetState::Reconnecting,
            None => TargetState::Connecting,
        };
        let current = queue.map_or(Counts::default(), |queue| queue.counts);
        TargetStatus {
            state,
            guarded: self.target.mailbox.is_some(),
            lanes: self.lanes().len(),
            pending: queue.map_or(0, SendQueue::backlog),
            delivered: self.counts.delivered + current.delivered,
            lost: self.counts.lost + current.lost,
        }
    }

    /// A stock target that restarts accepts us, fails our writes, and meanwhile locks out the
    /// initiator that has its new keys. Ours refuses a stale connection.
    fn is_abandoned(&self) -> bool {
        self.failed_sessions >= 2
    }

    /// When to start the next attempt to connect, if one is due at all.
    pub fn next_attempt(&self) -> Option<Instant> {
        (self.session.is_none() && !self.is_abandoned()).then_some(self.retry_at)
    }

    pub fn connect(&mut self, interface: &LocalInterface, source: &Source) -> Result<()> {
        // Running out of memory is the caller's business; a target that is not there yet is ours.
        let queue = SendQueue::new(interface, source, self.target.clone())
            .inspect_err(|error| self.fail(error))?;
        match self.open_session(interface, queue) {
            Ok(session) => self.session = Some(session),
            Err(error) => self.fail(&error),
        }
        Ok(())
    }

    fn open_session(
        &mut self,
        interface: &LocalInterface,
        mut queue: SendQueue,
    ) -> Result<Session> {
        let (target, address) = (&*self.target, &self.target.address);
        let (is_datagram, mut lanes) = (interface.provider().is_datagram(), Vec::new());
        if is_datagram {
            let mut lane = interface.open_lane(interface.info())?;
            lane.set_peer(address)?;
            queue.commit.set_name(&lane.endpoint.address()?);
            lanes.push(lane);
        } else {
            if self.info.is_none() {
                self.info = interface.toward(address)?;
            }
            for number in 0..target.mailbox.map_or(1, |mailbox| mailbox.lanes) {
                let mut lane =
                    interface.open_lane(self.info.as_ref().unwrap_or(interface.info()))?;
                lane.sends_data |= target.wants_messages;
                let hello = Hello::new(target.id, queue.commit.reply.session, number);
                let data = target.mailbox.map_or(&[][..], |_| hello.as_bytes());
                lane.endpoint.connect(address, data)?;
                lanes.push(lane);
            }
        }
        Ok(Session {
            awaited: if is_datagram { 0 } else { lanes.len() },
            lanes,
            is_datagram,
            queue,
        })
    }

    pub fn lane_connected(&mut self) {
        if let Some(session) = &mut self.session {
            session.awaited = session.awaited.saturating_sub(1);
        }
        if self.ready().is_some() {
            tracing::debug!("{} is connected", self.name());
            self.retry_after = FIRST_RETRY;
        }
    }

    /// Posts and completes what it can, and says whether anything completed.
    pub fn drive(&mut self, interface: &LocalInterface, source: &Source, must_read: bool) -> bool {
        let is_lost = |lane: &Lane| lane.endpoint.has_lost_peer();
        if self.lanes().iter().any(is_lost) {
            self.failed_sessions = u8::MAX;
            self.fail(&"it was closed");
        }
        let ready = self.session.as_mut().filter(|session| session.awaited == 0);
        let driven = ready.map_or(Ok(false), |it| it.drive(interface, source, must_read));
        driven
            .inspect_err(|error| self.fail(error))
            .unwrap_or(false)
    }

    /// Counts a transfer that this target does not get.
    pub fn miss(&mut self) {
        self.counts.lost += u64::from(self.broken || self.ready().is_some());
    }

    /// Ends the session, if there is one, and sets the time of the next. Logs only a change.
    pub fn fail(&mut self, reason: &dyn Display) {
        if self.ready().is_some() {
            tracing::warn!("lost {}: {reason}", self.name());
            self.broken = true;
        } else if self.retry_after == FIRST_RETRY && !self.broken {
            tracing::warn!("cannot reach {} yet: {reason}", self.name());
        }
        if let Some(session) = self.session.take() {
            let queue = &session.queue;
            let said_hello = self.target.mailbox.is_some() && !session.is_datagram;
            if queue.counts.delivered > 0 && !self.is_abandoned() {
                self.failed_sessions = 0;
            } else if queue.backlog() > 0 && !said_hello {
                self.failed_sessions = self.failed_sessions.saturating_add(1);
            }
            self.counts.delivered += queue.counts.delivered;
            self.counts.lost += queue.counts.lost + queue.backlog();
        }
        self.retry_at = Instant::now() + self.retry_after;
        self.retry_after = (2 * self.retry_after).min(LONGEST_RETRY);
    }

    fn name(&self) -> String {
        match socket_address(&self.target.address) {
            Some(address) => format!("the target at {address}"),
            None => "a target".into(),
        }
    }
}
