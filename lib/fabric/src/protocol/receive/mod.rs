//! The receiver's flows: holds each one's records back until the writes before them have landed.

mod grains;
mod samples;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowId, GrainWriter, Layout, Writer};

use self::grains::{GrainReceiver, window};
use super::record::{Queue, Shape, Start, end_code};
use super::schedule::{Schedule, Scheduled};
use super::{Counters, Now, Output, Pacer, Record, Violation};
use crate::staging::{Registrar, Ring, TargetRegistration, Targets};
use crate::{End, Error, Event, Path, ReceiveOptions, Result, Transport};

/// After a stall, media is published at most this many times faster than it plays, so that readers
/// are not lapped by what the sender kept for them.
const CATCH_UP: u32 = 4;
/// Limits on what a sender can make us remember: writes that have landed or been named but not
/// both, and bytes of records that wait behind a write.
const MAX_UNMATCHED: usize = 1 << 18;
const MAX_HELD_BYTES: usize = 64 << 20;

/// A flow that is ready to be filled.
pub(crate) struct Replica {
    pub counters: Arc<Counters>,
    ring: Option<Ring>,
    writer: Arc<Writer>,
    options: ReceiveOptions,
}

impl Replica {
    /// Chooses the flow's path and registers its memory.
    pub fn new(
        writer: Arc<Writer>,
        options: ReceiveOptions,
        registrar: &dyn Registrar,
    ) -> Result<Self> {
        let id = writer.id();
        let ring = match &*writer {
            Writer::Grains(grains) => {
                let window = window(grains, &options, registrar.targets().is_some());
                Some(Ring::for_target(grains, window as usize, registrar)?)
            }
            Writer::Samples(_) if options.lossless_from.is_some() => {
                return Err(Error::Invalid(format!(
                    "flow {id} is audio, and only grains can be received losslessly"
                )));
            }
            Writer::Samples(_) => None,
        };
        let counters = Counters::new(
            options.channel.unwrap_or(id),
            ring.as_ref()
                .map_or(Path::of_audio(registrar.transport()), Ring::path),
        );
        counters.update(|counts| counts.released = options.lossless_from.unwrap_or(0));
        Ok(Self {
            counters: Arc::new(counters),
            ring,
            writer,
            options,
        })
    }

    fn start(&self) -> Start {
        match (
            self.options.lossless_from,
            self.writer.head(),
            &*self.writer,
        ) {
            (Some(first), ..) => Start::Lossless(first),
            (None, Some(head), Writer::Grains(writer)) => {
                Start::Resume(first_missing(writer, head))
            }
            (None, Some(head), Writer::Samples(_)) => Start::Resume(head),
            (None, None, _) if self.options.from_oldest => Start::Oldest,
            (None, None, _) => Start::Head,
        }
    }
}

/// The head itself, if an earlier link left it unfinished.
fn first_missing(writer: &GrainWriter, head: u64) -> u64 {
    head.saturating_add(writer.is_finished(head).into())
}

struct Channel {
    /// `None` for audio. Declared before the writer, whose memory it uses.
    grains: Option<GrainReceiver>,
    writer: Arc<Writer>,
    counters: Arc<Counters>,
    held: Queue,
    scheduled: Scheduled,
    /// Half of the ring's history, and the pace of media that is later than that.
    catch_up: Option<(Duration, Pacer)>,
    /// We have asked the sender to stop. If it does the writing, its slots stay lent until it has.
    is_closing: bool,
    _discarding: Option<TargetRegistration>,
}

/// How soon to come back unprompted, or why the flow must end.
type Outcome = std::result::Result<Option<Duration>, End>;

/// A write that we know one half of.
enum Ticket {
    Landed,
    AwaitedBy(u32),
}

/// The protocol at the receiving end.
pub(crate) struct Receiving {
    transport: Transport,
    targets: Option<Arc<Targets>>,
    channels: HashMap<u32, Channel>,
    /// The channel of each flow that is not closing.
    numbers: HashMap<FlowId, u32>,
    last_number: u32,
    schedule: Schedule,
    tickets: HashMap<u32, Ticket>,
    held_bytes: usize,
    /// The peer's clock minus ours.
    pub clock_offset_ns: i64,
}

impl Receiving {
    pub fn new(registrar: &dyn Registrar) -> Self {
        Self {
            transport: registrar.transport(),
            targets: registrar.targets().cloned(),
            channels: HashMap::new(),
            numbers: HashMap::new(),
            last_number: 0,
            schedule: Schedule::default(),
            tickets: HashMap::with_capacity(1024),
            held_bytes: 0,
            clock_offset_ns: 0,
        }
    }

    pub fn add(&mut self, replica: Replica, output: &mut Output) {
        let start = replica.start();
        let Replica {
            counters,
            ring,
            writer,
            options,
        } = replica;
        self.last_number += 1;
        let number = self.last_number;
        let eager = ring.as_ref().is_some_and(Ring::is_staged);
        let (info, is_live) = (*writer.info(), options.lossless_from.is_none());
        let slots = match info.layout {
            Layout::Grains(layout) => layout.slots,
            Layout::Samples(layout) => layout.max_window() as u32,
        };
        let grains = match (&*writer, ring) {
            (Writer::Grains(writer), Some(ring)) => {
                let (counters, targets) = (counters.clone(), self.targets.clone());
                Some(GrainReceiver::new(
                    number, ring, writer, counters, options, targets,
                ))
            }
            _ => None,
        };
        output.send(&Record::Open {
            channel: number,
            flow: counters.flow,
            shape: Shape::of(&info),
            start,
            window: grains.as_ref().map_or(slots, |grains| grains.window),
            slots,
            eager,
            path: counters.status().path,
        });
        self.numbers.insert(counters.flow, number);
        self.schedule.reserve(self.numbers.len());
        let half_history = info.rate.period() * slots / 2;
        let channel = Channel {
            grains,
            writer,
            counters,
            held: Queue::default(),
            scheduled: Scheduled::default(),
            catch_up: (is_live && self.transport == Transport::Stream)
                .then(|| (half_history, Pacer::new(half_history / CATCH_UP))),
            is_closing: false,
            _discarding: None,
        };
        self.channels.insert(number, channel);
    }

    pub fn remove(&mut self, counters: &Arc<Counters>, output: &mut Output) {
        if let Some(&number) = self.numbers.get(&counters.flow)
            && Arc::ptr_eq(&self.channels[&number].counters, counters)
        {
            self.close(number, output);
        }
    }

    /// Notes that the owner of a lossless flow has released grains.
    pub fn touch(&mut self, flow: FlowId) {
        if let Some(&number) = self.numbers.get(&flow) {
            self.wake(number);
        }
    }

    pub fn handle_record(&mut self, record: &Record<'_>) -> std::result::Result<(), Violation> {
        let (Record::Accept { channel, .. }
        | Record::Seek { channel, .. }
        | Record::Wrote { channel, .. }
        | Record::Commit { channel, .. }
        | Record::Abandon { channel, .. }
        | Record::Samples { channel, .. }
        | Record::Begin { channel, .. }
        | Record::Bytes { channel, .. }
        | Record::Congested { channel, .. }
        | Record::End { channel, .. }) = *record
        else {
            return Err(Violation("a record that only a receiver may send"));
        };
        let held = &mut self
            .wake(channel)
            .ok_or(Violation("a record for a channel that is not open"))?
            .held;
        let before = held.len();
        held.push(record);
        let added = held.len() - before;
        self.held_bytes += added;
        if self.held_bytes > MAX_HELD_BYTES {
            Err(Violation("too many records ahead of their writes"))
        } else {
            Ok(())
        }
    }

    pub fn handle_landed(&mut self, ticket: u32) -> std::result::Result<(), Violation> {
        match self.tickets.insert(ticket, Ticket::Landed) {
            Some(Ticket::Landed) => return Err(Violation("the same write twice")),
            Some(Ticket::AwaitedBy(number)) => drop(self.wake(number)),
            None if self.tickets.len() > MAX_UNMATCHED => {
                return Err(Violation("too many writes ahead of their records"));
            }
            None => {}
        }
        Ok(())
    }

    pub fn advance(&mut self, output: &mut Output, now: Now) {
        while let Some(number) = self.schedule.next(now.instant) {
            if let Err(reason) = self.advance_channel(number, output, now) {
                self.report_end(number, reason, output);
                self.close(number, output);
                self.wake(number);
            }
        }
    }

    /// Does all that can be done now.
    fn advance_channel(
        &mut self,
        number: u32,
        output: &mut Output,
        now: Now,
    ) -> std::result::Result<(), End> {
        let Some(channel) = self.channels.get_mut(&number) else {
            return Ok(());
        };
        channel.scheduled.begin_turn(now.instant);
        let mut delay = None;
        while let Some((record, len)) = channel.held.front() {
            if let Record::Wrote { ticket, .. } = record {
                let entry = self.tickets.entry(ticket);
                if !matches!(&entry, Entry::Occupied(known) if matches!(known.get(), Ticket::Landed))
                {
                    entry.insert_entry(Ticket::AwaitedBy(number));
                    break;
                }
            }
            let (committed_at, count) = match record {
                Record::Commit { committed_at, .. } => (committed_at, 1),
                Record::Samples {
                    committed_at,
                    count,
                    ..
                } => (committed_at, count),
                _ => (u64::MAX, 0),
            };
            let peer_time = now.tai.saturating_add_signed(self.clock_offset_ns);
            let latency = Duration::from_nanos(peer_time.saturating_sub(committed_at));
            let catch_up = (channel.catch_up.as_mut()).filter(|(late, _)| latency > *late);
            let pause = catch_up
                .as_ref()
                .and_then(|(_, pacer)| pacer.wait(now.instant));
            delay = match (record, &mut channel.grains, &*channel.writer) {
                (Record::End { code, text, .. }, ..) => {
                    let reason = peer_reason(code, text);
                    self.held_bytes -= channel.held.len();
                    self.finish(number, reason, output);
                    return Ok(());
                }
                _ if channel.is_closing => None,
                _ if pause.is_some() => pause,
                (Record::Accept { path, .. }, ..) => {
                    channel.counters.start(path);
                    None
                }
                (Record::Congested { is_too_slow, .. }, ..) => {
                    channel.counters.set_too_slow(is_too_slow);
                    None
                }
                (_, Some(grains), Writer::Grains(writer)) => {
                    grains.apply(writer, &record, latency, now)?
                }
                (_, _, Writer::Samples(writer)) => {
                    samples::apply(writer, &record, &channel.counters, latency, now)
                        .map(|()| None)?
                }
                (_, None, Writer::Grains(_)) => unreachable!("a replica of grains has a ring"),
            };
            if delay.is_some() {
                break;
            }
            let info = channel.writer.info();
            let is_partial = matches!((record, info.layout), (Record::Commit { slices, .. }, Layout::Grains(layout)) if slices < layout.total_slices);
            if let Some((_, pacer)) = catch_up.filter(|_| !is_partial && !channel.is_closing) {
                pacer.charge(info.rate.period() * count / CATCH_UP, now.instant);
            }
            if let Record::Wrote { ticket, .. } = record {
                self.tickets.remove(&ticket);
            }
            channel.held.consume(len);
            self.held_bytes -= len;
        }
        if let (Some(grains), Writer::Grains(writer)) = (&mut channel.grains, &*channel.writer)
            && !channel.is_closing
        {
            let lending = grains.give_credit(writer, output, now)?;
            delay = delay.into_iter().chain(lending).min();
        }
        if let Some(delay) = delay {
            self.schedule
                .add_at(number, &mut channel.scheduled, now.instant + delay);
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.schedule.deadline()
    }

    fn wake(&mut self, number: u32) -> Option<&mut Channel> {
        let channel = self.channels.get_mut(&number)?;
        self.schedule.add(number, &mut channel.scheduled);
        Some(channel)
    }

    fn close(&mut self, number: u32, output: &mut Output) {
        if let Some(channel) = self
            .channels
            .get_mut(&number)
            .filter(|channel| !channel.is_closing)
        {
            channel.is_closing = true;
            if let Some(targets) = &self.targets {
                channel._discarding = Some(targets.discard(number));
                channel.grains = None;
            }
            self.numbers.remove(&channel.counters.flow);
            output.send(&Record::Close { channel: number });
        }
    }

    fn report_end(&self, number: u32, reason: End, output: &mut Output) {
        if let Some(channel) = self.channels.get(&number) {
            announce_end(&channel.counters, reason, output);
        }
    }

    /// Forgets a channel whose writes have all landed. Its slots are free before its owner hears.
    fn finish(&mut self, number: u32, reason: End, output: &mut Output) {
        let Some(Channel {
            grains,
            writer,
            counters,
            is_closing,
            ..
        }) = self.channels.remove(&number)
        else {
            return;
        };
        drop((grains, writer));
        if !is_closing {
            self.numbers.remove(&counters.flow);
            announce_end(&counters, reason, output);
        }
    }
}

fn bad_record(what: &str) -> End {
    End::Failed(format!("the sender named {what}"))
}

fn failed(error: grainline::Error) -> End {
    End::Failed(error.to_string())
}

fn announce_end(counters: &Counters, reason: End, output: &mut Output) {
    counters.end(reason.clone());
    output.events.push_back(Event::Ended {
        flow: counters.flow,
        reason,
    });
}

/// The text is the peer's, and may end up on a terminal.
fn peer_reason(code: u8, text: &[u8]) -> End {
    const LONGEST: usize = 512;
    let text = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    let text = text.replace(grainline::text::acts_on_terminal, "\u{fffd}");
    match code {
        end_code::SOURCE_GONE => End::SourceGone,
        end_code::CLOSED => End::Closed,
        end_code::REFUSED => End::Refused(text),
        _ => End::Failed(format!("at the sender: {text}")),
    }
}

#[test]
fn a_peers_reason_is_cut_short_and_cannot_steer_a_terminal() {
    let text = format!("\x1b\u{202e}{}", "x".repeat(10_000));
    let shown = format!("\u{fffd}\u{fffd}{}", "x".repeat(508));
    assert_eq!(
        peer_reason(end_code::REFUSED, text.as_bytes()),
        End::Refused(shown)
    );
}
