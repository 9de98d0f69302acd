//! Joins the protocol to a connected carrier. Any thread may take a turn at it.

use std::time::{Duration, Instant};

use super::side::{Command, Side};
use crate::carrier::{Carrier, Completion};
use crate::protocol::{
    Heartbeat, Load, MAX_CHOSEN_LANES, Now, Output, RateControl, Record, Violation,
};
use crate::{Error, Event, LinkOptions, LinkStatus, Result};

/// A peer that lets this much pile up is asking for answers that it does not read.
const MAX_UNSENT_BYTES: usize = 64 << 20;

pub(crate) struct Engine {
    // Fields drop in this order: the carrier closes before any flow's memory is let go.
    carrier: Box<dyn Carrier>,
    peer: Protocol,
    rate: RateControl,
    /// When the next write may go, while one is held back.
    paced_until: Option<Instant>,
    /// The last `Load` record.
    announced: Option<Record<'static>>,
    status: LinkStatus,
    is_status_new: bool,
}

/// What records from the peer act on.
struct Protocol {
    side: Side,
    output: Output,
    heartbeat: Heartbeat,
    load: Load,
}

impl Protocol {
    fn handle(&mut self, completion: Completion<'_>) -> Result<()> {
        match completion {
            Completion::Sent(piece) => self.side.handle_sent(&piece),
            Completion::Landed(ticket) => {
                self.heartbeat.note_life();
                self.side.handle_landed(ticket)?;
            }
            Completion::Message(mut records) => {
                self.heartbeat.note_life();
                while !records.is_empty() {
                    self.handle_record(Record::split_from(&mut records)?)?;
                }
            }
        }
        Ok(())
    }

    fn handle_record(&mut self, record: Record<'_>) -> Result<()> {
        let lane_count = |lanes: u8| usize::from(lanes).clamp(1, MAX_CHOSEN_LANES);
        let load = &mut self.load;
        match (record, &self.side) {
            (
                Record::Heartbeat {
                    sent_at,
                    echo,
                    held,
                },
                _,
            ) => {
                self.heartbeat.handle(sent_at, echo, held, Now::read());
            }
            (Record::Goodbye {}, _) => {
                return Err(Error::Broken("the peer closed the link".into()));
            }
            (
                Record::Settings {
                    max_rate,
                    lanes,
                    dscp,
                },
                Side::Sending(_),
            ) => {
                load.max_rate = load.max_rate.into_iter().chain(max_rate).min();
                (load.lanes, load.dscp) =
                    (lanes.map(lane_count).or(load.lanes), load.dscp.or(dscp));
                self.heartbeat.bring_forward();
            }
            (
                Record::Load {
                    needed,
                    available,
                    lanes,
                    dscp,
                },
                Side::Receiving(_),
            ) => {
                (load.needed, load.available, load.dscp) = (needed, available, dscp.or(load.dscp));
                if load.lanes.replace(lane_count(lanes)) < load.lanes {
                    self.heartbeat.bring_forward();
                }
            }
            (Record::Unknown, _) => {}
            _ => self.side.handle_record(&record, &mut self.output)?,
        }
        Ok(())
    }
}

impl Engine {
    pub fn new(
        carrier: Box<dyn Carrier>,
        side: Side,
        options: &LinkOptions,
        status: LinkStatus,
    ) -> Result<Self> {
        let (max_rate, lanes, dscp) = (options.max_rate, options.fixed_lanes()?, options.dscp);
        let (mut output, now) = (Output::default(), Now::read());
        let mut load = Load {
            max_rate,
            lanes,
            dscp,
            ..Load::default()
        };
        if let Side::Receiving(_) = side {
            output.send(&Record::Settings {
                max_rate,
                lanes: lanes.map(|lanes| lanes as u8),
                dscp,
            });
            load.lanes.get_or_insert(1);
        }
        Ok(Self {
            carrier,
            peer: Protocol {
                side,
                output,
                heartbeat: Heartbeat::new(options.timeout, now),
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
        self.peer.side.apply(command, &mut self.peer.output);
    }

    /// Takes in what has happened, acts on it, and says whether there was anything.
    pub fn turn(&mut self) -> Result<bool> {
        let polled = self.poll();
        let now = Now::read();
        // Even if the link has just broken, what arrived before that is good.
        self.advance(now);
        let has_news = polled?;
        if let Some(heartbeat) = self.peer.heartbeat.poll(now) {
            self.peer.output.send(&heartbeat);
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
        (self.carrier).poll(&mut |completion| self.peer.handle(completion))
    }

    fn advance(&mut self, now: Now) {
        if let Side::Sending(sending) = &mut self.peer.side {
            let link = &mut sending.conditions;
            link.record_delay = self.peer.output.delay(now.instant);
            link.pacing_delay = self.rate.wait(now.instant).unwrap_or_default();
        }
        self.peer.side.advance(&mut self.peer.output, now);
    }

    /// Does what is done with each heartbeat: sizes the link, and looks whether it is alive.
    fn tick(&mut self, now: Now) -> Result<()> {
        let Protocol {
            side,
            output,
            heartbeat,
            load,
        } = &mut self.peer;
        let clock = heartbeat.clock();
        match side {
            Side::Sending(sending) => {
                let is_too_slow;
                (load.needed, is_too_slow) = sending.tick(now);
                let (link, delivery) = (&mut sending.conditions, self.carrier.measure());
                (self.rate).update(load, is_too_slow, delivery, link.record_delay, now.instant);
                (link.lanes, link.max_piece) = (self.carrier.adapt(load), self.rate.max_piece());
                link.round_trip = clock.map_or(Duration::ZERO, |clock| clock.round_trip);
                let Load {
                    needed,
                    available,
                    dscp,
                    ..
                } = *load;
                let record = Record::Load {
                    needed,
                    available,
                    lanes: link.lanes as u8,
                    dscp,
                };
                if self.announced.replace(record) != Some(record) {
                    output.send(&record);
                }
            }
            Side::Receiving(receiving) => {
                receiving.clock_offset_ns = clock.map_or(0, |clock| clock.offset_ns);
                self.carrier.adapt(load);
            }
        }
        let status = &mut self.status;
        if let (None, Some(available)) = (status.rate_available, load.available) {
            output.events.push_back(Event::TooSlow {
                needed: load.needed,
                available,
            });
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
        let Protocol {
            side: Side::Sending(sending),
            output,
            ..
        } = &mut self.peer
        else {
            return Ok(has_sent);
        };
        self.paced_until = None;
        let mut next = || {
            if let Some(wait) = self.rate.wait(now) {
                self.paced_until = sending.has_piece().then(|| now + wait);
                return None;
            }
            (sending.next_piece(output)).inspect(|piece| self.rate.charge(piece.source.len(), now))
        };
        // SAFETY: a flow keeps its memory until its pieces are sent, or the carrier is dropped.
        let has_written = unsafe { self.carrier.write(&mut next) }?;
        self.rate.has_backlog = sending.has_piece();
        Ok((has_written && self.flush(now)?) | has_written | has_sent)
    }

    fn flush(&mut self, now: Instant) -> Result<bool> {
        let output = &mut self.peer.output;
        let sent = output.flush(now, |records, more| self.carrier.send(records, more))?;
        self.rate.charge(sent, now);
        if output.records.len() > MAX_UNSENT_BYTES {
            return Err(Violation("requests faster than it read the answers").into());
        }
        Ok(sent > 0)
    }

    /// Sends what can be sent without waiting, so that the peer need not wait for silence.
    pub fn say_goodbye(&mut self) {
        let now = Now::read();
        self.advance(now);
        self.peer.output.send(&Record::Goodbye {});
        let _ = self.flush(now.instant);
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.peer.output.events.pop_front()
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
        self.peer
            .side
            .deadline()
            .into_iter()
            .chain(self.paced_until)
            .min()
    }

    /// How long it can do without a turn if the carrier reports nothing.
    pub fn patience(&self) -> Duration {
        let due = self
            .deadline()
            .into_iter()
            .fold(self.peer.heartbeat.due(), Instant::min);
        let patience = due.saturating_duration_since(Instant::now());
        self.carrier
            .retry_after()
            .map_or(patience, |retry| retry.min(patience))
    }
}

impl From<Violation> for Error {
    fn from(Violation(what): Violation) -> Self {
        Self::Broken(format!("the peer sent {what}"))
    }
}
