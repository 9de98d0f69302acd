//! The receiver's flows: holds each one's records back until the writes before them have landed.

mod grains;
mod replica;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::replica::Replica;
use super::channels::Channels;
use super::record::Queue;
use super::{Counters, Now, Outbox, Record, Violation};
use crate::End;
use crate::staging::{Capabilities, TargetRegistration, Targets};

/// Limits on what a sender can make us remember: writes that have landed or been named but not
/// both, and bytes of records that wait behind a write.
const MAX_UNMATCHED: usize = 1 << 18;
const MAX_HELD_BYTES: usize = 64 << 20;

pub(crate) struct Channel {
    replica: Replica,
    held: Queue,
    /// We have asked the sender to stop. If it does the writing, its slots stay lent until it has.
    is_closing: bool,
    _discarding: Option<TargetRegistration>,
}

/// How soon to come back unprompted, or why the flow must end.
type Outcome = Result<Option<Duration>, End>;

/// A write that we know one half of.
#[derive(PartialEq)]
enum Ticket {
    Landed,
    AwaitedBy(u32),
}

/// The protocol at the receiving end.
pub(crate) struct Receiving {
    targets: Option<Arc<Targets>>,
    pub channels: Channels<Channel>,
    last_number: u32,
    tickets: HashMap<u32, Ticket>,
    held_bytes: usize,
    /// The peer's clock minus ours.
    pub clock_offset_ns: i64,
}

impl Receiving {
    pub fn new(carrier: &Capabilities) -> Self {
        Self {
            targets: carrier.targets().cloned(),
            channels: Channels::new(),
            last_number: 0,
            tickets: HashMap::with_capacity(1024),
            held_bytes: 0,
            clock_offset_ns: 0,
        }
    }

    pub fn add(&mut self, replica: Replica, outbox: &mut Outbox) {
        self.last_number += 1;
        let request = replica.request();
        outbox.send(self.last_number, Record::Open(request));
        let channel = Channel {
            replica,
            held: Queue::default(),
            is_closing: false,
            _discarding: None,
        };
        (self.channels).insert(self.last_number, request.flow, channel);
    }

    pub fn remove(&mut self, counters: &Arc<Counters>, outbox: &mut Outbox) {
        if let Some((number, channel)) = self.channels.touch(counters.flow)
            && Arc::ptr_eq(&channel.replica.counters, counters)
        {
            self.close(number, outbox);
        }
    }

    pub fn handle_record(&mut self, number: u32, record: &Record<'_>) -> Result<(), Violation> {
        if let Record::Settings(_)
        | Record::Open(_)
        | Record::Credit { .. }
        | Record::Progress { .. }
        | Record::Close = record
        {
            return Err(Violation("a record that only a receiver may send"));
        }
        let Some(Channel { held, .. }) = self.channels.wake(number) else {
            return Err(Violation("a record for a channel that is not open"));
        };
        self.held_bytes -= held.len();
        held.push(number, record);
        self.held_bytes += held.len();
        if self.held_bytes > MAX_HELD_BYTES {
            return Err(Violation("too many records ahead of their writes"));
        }
        Ok(())
    }

    pub fn handle_landed(&mut self, ticket: u32) -> Result<(), Violation> {
        match self.tickets.insert(ticket, Ticket::Landed) {
            Some(Ticket::Landed) => return Err(Violation("the same write twice")),
            Some(Ticket::AwaitedBy(number)) => drop(self.channels.wake(number)),
            None if self.tickets.len() > MAX_UNMATCHED => {
                return Err(Violation("too many writes ahead of their records"));
            }
            None => {}
        }
        Ok(())
    }

    pub fn advance(&mut self, outbox: &mut Outbox, now: Now) {
        while let Some((number, _)) = self.channels.next(now.instant) {
            match self.advance_channel(number, outbox, now) {
                Ok(Some(delay)) => self.channels.wake_at(number, now.instant + delay),
                Ok(None) => {}
                Err(reason) => {
                    if let Some(channel) = self.channels.wake(number) {
                        announce_end(&channel.replica.counters, reason, outbox);
                    }
                    self.close(number, outbox);
                }
            }
        }
    }

    /// Does all that can be done now.
    fn advance_channel(&mut self, number: u32, outbox: &mut Outbox, now: Now) -> Outcome {
        let Some(channel) = self.channels.get(number) else {
            return Ok(None);
        };
        let (peer_time, mut delay) = (now.tai.saturating_add_signed(self.clock_offset_ns), None);
        while let Some((_, record, len)) = channel.held.front() {
            match record {
                Record::Wrote { ticket, .. }
                    if self.tickets.get(&ticket) != Some(&Ticket::Landed) =>
                {
                    self.tickets.insert(ticket, Ticket::AwaitedBy(number));
                    break;
                }
                Record::End(reason) => {
                    self.finish(number, peer_reason(reason), outbox);
                    return Ok(None);
                }
                _ if channel.is_closing => {}
                _ => delay = channel.replica.apply(number, &record, peer_time, now)?,
            }
            if delay.is_some() {
                break;
            }
            if let Record::Wrote { ticket, .. } = record {
                self.tickets.remove(&ticket);
            }
            channel.held.consume(len);
            self.held_bytes -= len;
        }
        if channel.is_closing {
            return Ok(None);
        }
        let lending = channel.replica.give_credit(number, outbox, now)?;
        Ok(delay.into_iter().chain(lending).min())
    }

    fn close(&mut self, number: u32, outbox: &mut Outbox) {
        let Some(channel) = self.channels.get(number).filter(|it| !it.is_closing) else {
            return;
        };
        channel.is_closing = true;
        if let Some(targets) = &self.targets {
            channel._discarding = Some(targets.discard(number));
            channel.replica.grains = None;
        }
        let flow = channel.replica.counters.flow;
        self.channels.numbers.remove(&flow);
        outbox.send(number, Record::Close);
    }

    /// Forgets a channel whose writes have all landed. Its slots are free before its owner hears.
    fn finish(&mut self, number: u32, reason: End, outbox: &mut Outbox) {
        let Some(channel) = self.channels.remove(number) else {
            return;
        };
        self.held_bytes -= channel.held.len();
        let counters = channel.replica.counters.clone();
        drop(channel.replica);
        if !channel.is_closing {
            self.channels.numbers.remove(&counters.flow);
            announce_end(&counters, reason, outbox);
        }
    }
}

fn bad_record(what: &str) -> End {
    End::Failed(format!("the sender named {what}"))
}

fn failed(error: grainline::Error) -> End {
    End::Failed(error.to_string())
}

fn announce_end(counters: &Counters, reason: End, outbox: &mut Outbox) {
    counters.end(reason.clone());
    outbox.report_end(counters.flow, reason);
}

/// The text is the peer's, and may end up on a terminal.
fn peer_reason(reason: End) -> End {
    const LONGEST: usize = 512;
    let printable = |text: String| {
        let start = &text[..text.floor_char_boundary(LONGEST)];
        start.replace(grainline::text::acts_on_terminal, "\u{fffd}")
    };
    match reason {
        End::Refused(text) => End::Refused(printable(text)),
        End::Failed(text) => End::Failed(format!("at the sender: {}", printable(text))),
        reason => reason,
    }
}

#[test]
fn a_peers_reason_is_cut_short_and_cannot_steer_a_terminal() {
    let text = format!("\x1b\u{202e}{}", "x".repeat(10_000));
    let shown = format!("\u{fffd}\u{fffd}{}", "x".repeat(508));
    assert_eq!(peer_reason(End::Refused(text)), End::Refused(shown));
}
