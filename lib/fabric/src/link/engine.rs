//! Joins the protocol to the lanes of a connected link. Any thread may take a turn at it.

use std::time::{Duration, Instant};

use super::side::{Command, Side};
use super::status::Event;
use crate::carrier::ofi::{Connection, LaneEvent, Lanes};
use crate::protocol::{Clock, Now, Output, Pulse, Record, Violation};
use crate::{Error, Result};

/// A peer that lets this much pile up is asking for answers that it does not read.
const MAX_UNSENT_BYTES: usize = 64 << 20;

pub(crate) struct Engine {
    // Fields drop in this order: the endpoints close before any flow's memory is let go.
    lanes: Lanes,
    connection: Connection,
    side: Side,
    output: Output,
    pulse: Pulse,
    new_clock: Option<Clock>,
}

impl Engine {
    pub fn new(lanes: Lanes, connection: Connection, side: Side, timeout: Duration) -> Self {
        Self {
            lanes,
            connection,
            side,
            output: Output::default(),
            pulse: Pulse::new(timeout, Now::read()),
            new_clock: None,
        }
    }

    pub fn obey(&mut self, command: Command) {
        self.side.obey(command, &mut self.output);
    }

    /// Takes in what has happened, acts on it, and says whether there was anything.
    pub fn turn(&mut self) -> Result<bool> {
        let _context = self.connection.network.enter_device();
        let polled = self.poll();
        let now = Now::read();
        // Even if the link has just broken, what arrived before that is good.
        self.side.advance(&mut self.output, now);
        let has_news = polled?;

        if let Some(pulse) = self.pulse.poll(now) {
            self.output.send(&pulse);
            if let Err(error) = self.connection.check() {
                while self.poll().unwrap_or(false) {}
                self.side.advance(&mut self.output, now);
                return Err(error);
            }
            if self.pulse.has_timed_out() {
                return Err(Error::Broken("the peer has gone silent".into()));
            }
            self.new_clock = self.pulse.clock();
            self.side
                .tick(self.new_clock.map_or(0, |clock| clock.offset_ns), now);
            self.side.advance(&mut self.output, now);
        }
        Ok(self.post()? || has_news)
    }

    /// Acts on the commands given so far without first asking the network for news.
    pub fn hurry(&mut self) -> Result<bool> {
        let _context = self.connection.network.enter_device();
        self.side.advance(&mut self.output, Now::read());
        self.post()
    }

    fn poll(&mut self) -> Result<bool> {
        let Self {
            lanes,
            connection,
            side,
            output,
            pulse,
            ..
        } = self;
        lanes.poll(|event| {
            match event {
                LaneEvent::Left(piece) => side.handle_left(&piece),
                LaneEvent::Landed(ticket) => {
                    pulse.hear();
                    side.handle_landed(ticket).map_err(broken)?;
                }
                LaneEvent::Message(mut records) => {
                    pulse.hear();
                    connection.settle();
                    while !records.is_empty() {
                        match Record::split_from(&mut records).map_err(broken)? {
                            Record::Pulse {
                                sent_at,
                                echo,
                                held,
                            } => pulse.handle(sent_at, echo, held, Now::read()),
                            Record::Goodbye {} => {
                                return Err(Error::Broken("the peer closed the link".into()));
                            }
                            Record::Unknown => {}
                            record => side.handle_record(&record, output).map_err(broken)?,
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Records go first, so that a commit does not wait behind the next grain's writes.
    fn post(&mut self) -> Result<bool> {
        let has_sent = self.flush()?;
        // SAFETY: a flow keeps its memory until its writes have left, or until the lanes are dropped.
        Ok(unsafe { self.lanes.write_round(|| self.side.poll_piece()) }? || has_sent)
    }

    fn flush(&mut self) -> Result<bool> {
        let (records, mut has_sent) = (&mut self.output.records, false);
        while self.output.is_urgent && self.lanes.send(records.batch())? {
            records.consume(records.batch().len());
            self.output.is_urgent = !records.is_empty();
            has_sent = true;
        }
        if records.len() > MAX_UNSENT_BYTES {
            Err(broken(Violation(
                "requests faster than it read the answers",
            )))
        } else {
            Ok(has_sent)
        }
    }

    /// Sends what can be sent without waiting, so that the peer need not wait for silence.
    pub fn say_goodbye(&mut self) {
        self.side.advance(&mut self.output, Now::read());
        self.output.send(&Record::Goodbye {});
        let _ = self.flush();
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.output.events.pop_front()
    }

    /// The estimate of the peer's clock, once after each pulse of ours.
    pub fn take_new_clock(&mut self) -> Option<Clock> {
        self.new_clock.take()
    }

    /// Whether it has begun something that needs further turns before the next pulse.
    pub fn is_busy(&self) -> bool {
        self.lanes.is_busy() || self.lanes.retry_after().is_some() || self.side.deadline().is_some()
    }

    /// How long it can do without a turn if the lanes report nothing.
    pub fn patience(&self) -> Duration {
        let deadline = self
            .side
            .deadline()
            .map_or(self.pulse.due(), |deadline| deadline.min(self.pulse.due()));
        deadline
            .saturating_duration_since(Instant::now())
            .min(self.lanes.retry_after().unwrap_or(Duration::MAX))
    }
}

fn broken(Violation(what): Violation) -> Error {
    Error::Broken(format!("the peer sent {what}"))
}
