//! Joins the protocol to a connected carrier. Any thread may take a turn at it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::FlowId;

use crate::carrier::{Carrier, Completion};
use crate::protocol::{
    Counters, Heartbeat, LINK, Load, MAX_CHOSEN_LANES, Now, Outbox, RateControl, Receiving, Record,
    Replica, Sending, Source, Violation,
};
use crate::staging::{Capabilities, Role};
use crate::{Error, Event, LinkOptions, LinkStatus, Result};

/// A peer that lets this much pile up is asking for answers that it does not read.
const MAX_UNSENT_BYTES: usize = 64 << 20;

/// What a link's owner asks of it.
pub(crate) enum Command {
    Send(Box<Source>),
    Receive(Box<Replica>),
    Remove(Arc<Counters>),
    Refuse(FlowId, String),
    /// The flow has something new: a commit, an order or a release.
    Touch(FlowId),
}

pub(crate) struct Connection {
    // Fields drop in this order: the carrier closes before any flow's memory is let go.
    carrier: Box<dyn Carrier>,
    protocol: Protocol,
    rate: RateControl,
    /// When the next write may go, while one is held back.
    paced_until: Option<Instant>,
    /// The last `Load` record.
    announced: Option<Load>,
    status: LinkStatus,
    is_status_new: bool,
}

/// What records from the peer act on.
struct Protocol {
    /// Which of the next two has the flows. The other stays empty.
    role: Role,
    sending: Sending,
    receiving: Receiving,
    outbox: Outbox,
    heartbeat: Heartbeat,
    load: Load,
}

impl Protocol {
    fn handle(&mut self, completion: Completion<'_>) -> Result<()> {
        if !matches!(completion, Completion::Sent(_)) {
            self.heartbeat.note_life();
        }
        match completion {
            Completion::Sent(piece) => self.sending.handle_sent(&piece),
            Completion::Landed(_) if self.role == Role::Source => {
                Err(Violation("a write to the sender"))?
            }
            Completion::Landed(ticket) => self.receiving.handle_landed(ticket)?,
            Completion::Message(mut records) => {
                while !records.is_empty() {
                    let (channel, record) = Record::split_from(&mut records)?;
                    self.handle_record(channel, &record)?;
                }
            }
        }
        Ok(())
    }

    fn handle_record(&mut self, channel: u32, record: &Record<'_>) -> Result<()> {
        let lanes = |load: &Load| load.lanes.map(|lanes| lanes.clamp(1, MAX_CHOSEN_LANES));
        let load = &mut self.load;
        match (record, self.role) {
            (&Record::Heartbeat(theirs), _) => self.heartbeat.handle(theirs, Now::read()),
            (Record::Goodbye, _) => return Err(Error::Broken("the peer closed the link".into())),
            (Record::Settings(theirs), Role::Source) => {
                load.max_rate = load.max_rate.into_iter().chain(theirs.max_rate).min();
                (load.lanes, load.dscp) = (lanes(theirs).or(load.lanes), load.dscp.or(theirs.dscp));
                self.heartbeat.bring_forward();
            }
            (Record::Load(theirs), Role::Target) => {
                if lanes(theirs) > load.lanes {
                    self.heartbeat.bring_forward();
                }
                (load.needed, load.available) = (theirs.needed, theirs.available);
                (load.lanes, load.dscp) = (lanes(theirs).or(load.lanes), theirs.dscp.or(load.dscp));
            }
            (Record::Unknown, _) => {}
            (_, Role::Source) => (self.sending).handle_record(channel, record, &mut self.outbox)?,
            (_, Role::Target) => self.receiving.handle_record(channel, record)?,
        }
        Ok(())
    }
}

impl Connection {
    pub fn new(
        carrier: Box<dyn Carrier>,
        role: Role,
        capabilities: &Capabilities,
        options: &LinkOptions,
        status: LinkStatus,
    ) -> Result<Self> {
        let mut outbox = Outbox::default();
        let mut load = Load {
            max_rate: options.max_rate,
            lanes: options.fixed_lanes()?,
            dscp: options.dscp,
            ..Load::default()
        };
        if role == Role::Target {
            outbox.send(LINK, Record::Settings(load));
            load.lanes.get_or_insert(1);
        }
        Ok(Self {
            carrier,
            protocol: Protocol {
                role,
                sending: Sending::new(capabilities.transport, capabilities.lanes),
                receiving: Receiving::new(capabilities),
                outbox,
                heartbeat: Heartbeat::new(options.timeout, Now::read()),
                load,
            },
            rate: RateControl::default(),
            paced_until: None,
            announced: None,
            status,
            is_status_new: false,
        })
    }

    pub fn apply(&mut self, command: Command) {
        let (sending, receiving) = (&mut self.protocol.sending, &mut self.protocol.receiving);
        let outbox = &mut self.protocol.outbox;
        match command {
            Command::Send(source) => sending.add(*source, outbox),
            Command::Receive(replica) => receiving.add(*replica, outbox),
            Command::Refuse(flow, reason) => sending.refuse(flow, reason, outbox),
            Command::Remove(counters) => {
                sending.remove(&counters);
                receiving.remove(&counters, outbox);
            }
            Command::Touch(flow) => {
                sending.channels.touch(flow);
                receiving.channels.touch(flow);
            }
        }
    }

    /// Takes in what has happened, acts on it, and says whether there was anything.
    pub fn turn(&mut self) -> Result<bool> {
        let polled = self.poll();
        let now = Now::read();
        // Even if the link has just broken, what arrived before that is good.
        self.advance(now);
        let has_news = polled?;
        if let Some(heartbeat) = self.protocol.heartbeat.poll(now) {
            self.protocol
                .outbox
                .send(LINK, Record::Heartbeat(heartbeat));
            self.tick(now)?;
        }
        Ok(self.post(now.instant)? || has_news)
    }

    /// Acts on the commands given so far without first asking the carrier for news.
    pub fn hurry(&mut self) -> Result<bool> {
        let now = Now::read();
        self.advance(now);
        self.post(now.instant)
    }

    fn poll(&mut self) -> Result<bool> {
        (self.carrier).poll(&mut |completion| self.protocol.handle(completion))
    }

    fn advance(&mut self, now: Now) {
        let (link, outbox) = (
            &mut self.protocol.sending.conditions,
            &mut self.protocol.outbox,
        );
        link.record_delay = outbox.delay(now.instant);
        link.pacing_delay = self.rate.wait(now.instant).unwrap_or_default();
        self.protocol.sending.advance(outbox, now);
        self.protocol.receiving.advance(outbox, now);
    }

    /// Does what is done with each heartbeat: sizes the link, and looks whether it is alive.
    fn tick(&mut self, now: Now) -> Result<()> {
        let (outbox, load) = (&mut self.protocol.outbox, &mut self.protocol.load);
        let (heartbeat, clock) = (&self.protocol.heartbeat, self.protocol.heartbeat.clock());
        if self.protocol.role == Role::Source {
            let is_too_slow;
            (load.needed, is_too_slow) = self.protocol.sending.tick(now);
            let (link, delivery) = (
                &mut self.protocol.sending.conditions,
                self.carrier.measure(),
            );
            (self.rate).update(load, is_too_slow, delivery, link.record_delay, now.instant);
            (link.lanes, link.max_piece) = (self.carrier.adapt(load), self.rate.max_piece());
            link.round_trip = clock.map_or(Duration::ZERO, |clock| clock.round_trip);
            let lanes = Some(link.lanes);
            let load = Load { lanes, ..*load };
            if self.announced.replace(load) != Some(load) {
                outbox.send(LINK, Record::Load(load));
            }
        } else {
            self.protocol.receiving.clock_offset_ns = clock.map_or(0, |clock| clock.offset_ns);
            self.carrier.adapt(load);
        }
        let status = &mut self.status;
        if let (None, Some(available)) = (status.rate_available, load.available) {
            let needed = load.needed;
            (outbox.events).push_back(Event::TooSlow { needed, available });
        }
        (status.rate_needed, status.rate_available) = (load.needed, load.available);
        (status.round_trip, status.clock_offset_ns) =
            clock.map(|it| (it.round_trip, it.offset_ns)).unzip();
        (status.silent_for, self.is_status_new) = (heartbeat.silent_for(), true);

        let has_timed_out = heartbeat.has_timed_out();
        let checked = self.carrier.check(status);
        while checked.is_err() && self.poll().unwrap_or(false) {}
        self.advance(now);
        if has_timed_out {
            checked.and(Err(Error::Broken("the peer has gone silent".into())))
        } else {
            checked
        }
    }

    /// Records go first, so that a commit does not wait behind the next grain's writes.
    fn post(&mut self, now: Instant) -> Result<bool> {
        let has_sent = self.flush(now)?;
        if self.protocol.role == Role::Target {
            return Ok(has_sent);
        }
        let (sending, outbox) = (&mut self.protocol.sending, &mut self.protocol.outbox);
        self.paced_until = None;
        let mut next = |lane| {
            if let Some(wait) = self.rate.wait(now) {
                self.paced_until = sending.has_piece().then(|| now + wait);
                return None;
            }
            let piece = sending.next_piece(lane, outbox);
            piece.inspect(|piece| self.rate.charge(piece.source.len(), now))
        };
        // SAFETY: a flow keeps its memory until its pieces are sent, or the carrier is dropped.
        let has_written = unsafe { self.carrier.write(&mut next) }?;
        self.rate.has_backlog = sending.has_piece();
        Ok((has_written && self.flush(now)?) | has_written | has_sent)
    }

    fn flush(&mut self, now: Instant) -> Result<bool> {
        let outbox = &mut self.protocol.outbox;
        let sent = outbox.flush(now, |records, more| self.carrier.send(records, more))?;
        self.rate.charge(sent, now);
        if outbox.records.len() > MAX_UNSENT_BYTES {
            return Err(Violation("requests faster than it read the answers").into());
        }
        Ok(sent > 0)
    }

    /// Sends what can be sent without waiting, so that the peer need not wait for silence.
    pub fn say_goodbye(&mut self) {
        let now = Now::read();
        self.advance(now);
        self.protocol.outbox.send(LINK, Record::Goodbye);
        let _ = self.flush(now.instant);
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.protocol.outbox.events.pop_front()
    }

    /// The link's status, once after each heartbeat of ours.
    pub fn take_status(&mut self) -> Option<&LinkStatus> {
        std::mem::take(&mut self.is_status_new).then_some(&self.status)
    }

    /// Whether it has begun something that needs further turns before the next heartbeat.
    pub fn is_busy(&self) -> bool {
        self.carrier.is_busy() || self.carrier.retry_after().is_some() || self.deadline().is_some()
    }

    fn deadline(&self) -> Option<Instant> {
        let (sending, receiving) = (
            &self.protocol.sending.channels,
            &self.protocol.receiving.channels,
        );
        let deadlines = [sending.deadline(), receiving.deadline(), self.paced_until];
        deadlines.into_iter().flatten().min()
    }

    /// How long it can do without a turn if the carrier reports nothing.
    pub fn idle_time(&self) -> Duration {
        let due = (self.deadline().into_iter()).fold(self.protocol.heartbeat.due(), Instant::min);
        let idle_time = due.saturating_duration_since(Instant::now());
        idle_time.min(self.carrier.retry_after().unwrap_or(idle_time))
    }
}

impl From<Violation> for Error {
    fn from(Violation(what): Violation) -> Self {
        Self::Broken(format!("the peer sent {what}"))
    }
}
