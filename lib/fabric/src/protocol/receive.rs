//! The receiver's flows: holds each one's records back until the writes before them have landed.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowId, GrainWriter, Writer};

use super::output::{Agenda, COPY_POLL, Listed, Output};
use super::pulse::Now;
use super::receive_grains::{GrainReceiver, window};
use super::receive_samples::SampleReceiver;
use super::record::{Queue, Record, Shape, Start, Violation, end_code};
use crate::link::options::ReceiveOptions;
use crate::link::status::{End, Event, Path};
use crate::link::tally::Tally;
use crate::staging::{Registrar, Ring};
use crate::{Error, Result};

/// Limits on what a sender can make us remember: writes that have landed or been named but not
/// both, and bytes of records that wait behind a write.
const MAX_UNMATCHED: usize = 1 << 18;
const MAX_HELD_BYTES: usize = 64 << 20;

/// A flow that is ready to be filled.
pub(crate) struct Replica {
    pub tally: Arc<Tally>,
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
                let window = window(grains.layout(), options.lossless_from.is_some());
                Some(Ring::for_target(grains, window as usize, registrar)?)
            }
            Writer::Samples(_) if options.lossless_from.is_some() => {
                return Err(Error::Invalid(format!(
                    "flow {id} is audio, and only grains can be received losslessly"
                )));
            }
            Writer::Samples(_) => None,
        };
        let tally = Tally::new(
            options.channel.unwrap_or(id),
            ring.as_ref().map_or(Path::HostBounce, Ring::path),
        );
        tally.update(|counts| counts.released = options.lossless_from.unwrap_or(0));
        Ok(Self {
            tally: Arc::new(tally),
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

#[expect(
    clippy::large_enum_variant,
    reason = "most flows are of the larger kind"
)]
enum Stream {
    Grains(GrainReceiver),
    Samples(SampleReceiver),
}

struct Channel {
    stream: Stream,
    writer: Arc<Writer>,
    tally: Arc<Tally>,
    held: Queue,
    listed: Listed,
    /// We have asked the sender to stop, and keep the slots lent until it has.
    is_closing: bool,
}

/// A write that we know one half of.
enum Ticket {
    Landed,
    AwaitedBy(u32),
}

/// The protocol at the receiving end.
pub(crate) struct Receiving {
    channels: HashMap<u32, Channel>,
    /// The channel of each flow that is not closing.
    numbers: HashMap<FlowId, u32>,
    last_number: u32,
    agenda: Agenda,
    tickets: HashMap<u32, Ticket>,
    held_bytes: usize,
    /// The peer's clock minus ours.
    pub clock_offset_ns: i64,
}

impl Receiving {
    pub fn new() -> Self {
        Self {
            channels: HashMap::new(),
            numbers: HashMap::new(),
            last_number: 0,
            agenda: Agenda::default(),
            tickets: HashMap::with_capacity(1024),
            held_bytes: 0,
            clock_offset_ns: 0,
        }
    }

    pub fn add(&mut self, replica: Replica, output: &mut Output) {
        let start = replica.start();
        let Replica {
            tally,
            ring,
            writer,
            options,
        } = replica;
        self.last_number += 1;
        let number = self.last_number;
        let eager = ring.as_ref().is_some_and(Ring::is_staged);
        let (window, stream) = match (&*writer, ring) {
            (Writer::Grains(grains), Some(ring)) => (
                window(grains.layout(), options.lossless_from.is_some()),
                Stream::Grains(GrainReceiver::new(
                    number,
                    ring,
                    grains,
                    tally.clone(),
                    options,
                )),
            ),
            (Writer::Samples(samples), _) => (
                samples.layout().max_window() as u32,
                Stream::Samples(SampleReceiver::new(number, tally.clone())),
            ),
            (Writer::Grains(_), None) => unreachable!("a replica of grains has a ring"),
        };
        let (flow, shape, path) = (tally.flow, Shape::of(writer.info()), tally.status().path);
        output.send(&Record::Open {
            channel: number,
            flow,
            shape,
            start,
            window,
            eager,
            path,
        });
        self.numbers.insert(flow, number);
        self.agenda.reserve(self.numbers.len());
        self.channels.insert(
            number,
            Channel {
                stream,
                writer,
                tally,
                held: Queue::default(),
                listed: Listed::default(),
                is_closing: false,
            },
        );
    }

    pub fn remove(&mut self, tally: &Arc<Tally>, output: &mut Output) {
        if let Some(&number) = self.numbers.get(&tally.flow)
            && Arc::ptr_eq(&self.channels[&number].tally, tally)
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
        while let Some(number) = self.agenda.next(now.instant) {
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
        channel.listed.attend(now.instant);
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
            let latency = match record {
                Record::Commit { committed_at, .. } | Record::Samples { committed_at, .. } => {
                    Duration::from_nanos(
                        now.tai
                            .saturating_add_signed(self.clock_offset_ns)
                            .saturating_sub(committed_at),
                    )
                }
                _ => Duration::ZERO,
            };
            match (record, &mut channel.stream, &*channel.writer) {
                (Record::End { code, text, .. }, ..) => {
                    let reason = peer_reason(code, text);
                    self.held_bytes -= channel.held.len();
                    self.finish(number, reason, output);
                    return Ok(());
                }
                _ if channel.is_closing => {}
                (Record::Accept { path, .. }, ..) => channel.tally.start(path),
                (_, Stream::Grains(grains), Writer::Grains(writer)) => {
                    if !grains.apply(writer, &record, latency, now)? {
                        delay = Some(COPY_POLL);
                        break;
                    }
                }
                (_, Stream::Samples(samples), Writer::Samples(writer)) => {
                    samples.apply(writer, &record, latency, now)?
                }
                _ => unreachable!("a channel's stream is of its writer's kind"),
            }
            if let Record::Wrote { ticket, .. } = record {
                self.tickets.remove(&ticket);
            }
            channel.held.consume(len);
            self.held_bytes -= len;
        }
        match (&mut channel.stream, &*channel.writer) {
            _ if channel.is_closing => {}
            (Stream::Grains(grains), Writer::Grains(writer)) => {
                delay = delay.or(grains.lend(writer, output, now)?)
            }
            (Stream::Samples(samples), _) => samples.offer_room(output),
            _ => unreachable!("a channel's stream is of its writer's kind"),
        }
        if let Some(delay) = delay {
            self.agenda
                .add_at(number, &mut channel.listed, now.instant + delay);
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.agenda.deadline()
    }

    fn wake(&mut self, number: u32) -> Option<&mut Channel> {
        let channel = self.channels.get_mut(&number)?;
        self.agenda.add(number, &mut channel.listed);
        Some(channel)
    }

    fn close(&mut self, number: u32, output: &mut Output) {
        if let Some(channel) = self
            .channels
            .get_mut(&number)
            .filter(|channel| !channel.is_closing)
        {
            channel.is_closing = true;
            self.numbers.remove(&channel.tally.flow);
            output.send(&Record::Close { channel: number });
        }
    }

    fn report_end(&self, number: u32, reason: End, output: &mut Output) {
        if let Some(channel) = self.channels.get(&number) {
            announce_end(&channel.tally, reason, output);
        }
    }

    /// Forgets a channel whose writes have all landed. Its slots are free before its owner hears.
    fn finish(&mut self, number: u32, reason: End, output: &mut Output) {
        let Some(Channel {
            stream,
            writer,
            tally,
            is_closing,
            ..
        }) = self.channels.remove(&number)
        else {
            return;
        };
        drop((stream, writer));
        if !is_closing {
            self.numbers.remove(&tally.flow);
            announce_end(&tally, reason, output);
        }
    }
}

fn announce_end(tally: &Tally, reason: End, output: &mut Output) {
    tally.end(reason.clone());
    output.events.push_back(Event::Ended {
        flow: tally.flow,
        reason,
    });
}

/// The text is the peer's, and may end up on a terminal.
fn peer_reason(code: u8, text: &[u8]) -> End {
    const LONGEST: usize = 512;
    let text = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    let text = text.replace(grainline::raw::acts_on_terminal, "\u{fffd}");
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
