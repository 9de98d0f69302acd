//! The sender's flows: pairs them with the receiver's requests, and takes turns among them.

mod channel;
mod congestion;
mod grains;
mod overrun;
mod queue;
mod samples;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use grainline::FlowId;

pub(crate) use self::channel::Source;
use self::channel::{Channel, Media};
pub(crate) use self::queue::Piece;
use super::channels::Channels;
use super::record::{Request, Shape, Start};
use super::{Counters, HEARTBEAT, MAX_FLOWS, Now, Outbox, Record, Violation};
use crate::{End, Event, Transport};

const MAX_REASON: usize = 1024;
/// Comes back after the other flows and the carrier have had a turn.
const AT_ONCE: Duration = Duration::from_micros(1);
/// A source that has not committed for this long is idle.
const IDLE: Duration = Duration::from_secs(1);

/// What flows need to know of their link.
pub(crate) struct Conditions {
    transport: Transport,
    pub lanes: usize,
    pub max_piece: usize,
    pub round_trip: Duration,
    /// How long the oldest record has waited for the carrier.
    pub record_delay: Duration,
    /// How long the next piece must wait for the link's pace.
    pub pacing_delay: Duration,
    /// How much has been copied out of source rings and waits to be sent.
    saved_bytes: Arc<AtomicUsize>,
}

impl Conditions {
    fn new(transport: Transport, lanes: usize) -> Self {
        Self {
            transport,
            lanes,
            max_piece: usize::MAX,
            round_trip: Duration::ZERO,
            record_delay: Duration::ZERO,
            pacing_delay: Duration::ZERO,
            saved_bytes: Arc::default(),
        }
    }

    fn implies_credit(&self) -> bool {
        self.transport.is_written_by_receiver()
    }

    fn is_stream(&self) -> bool {
        self.transport == Transport::Stream
    }

    /// Whether small grains may travel in records, where they would otherwise hold up audio.
    fn takes_inline(&self) -> bool {
        self.implies_credit()
            && self.record_delay.max(self.pacing_delay) < Duration::from_millis(10)
    }

    /// How long media may wait for the link. It outlasts TCP's slow start and a few timeouts.
    fn max_delay(&self) -> Duration {
        Duration::from_secs(1) + 16 * self.round_trip.min(Duration::from_millis(500))
    }

    /// From 256 MiB nearby to 1 GiB, beyond the grain that each flow is sending.
    fn has_saved_too_much(&self) -> bool {
        let mebibytes = 256 + 6 * self.round_trip.as_millis().min(128) as usize;
        self.saved_bytes.load(Relaxed) > mebibytes << 20
    }
}

/// The protocol at the sending end.
pub(crate) struct Sending {
    pub conditions: Conditions,
    sources: HashMap<FlowId, Source>,
    /// Those that wait for their source, each with its channel.
    requests: HashMap<FlowId, (u32, Request)>,
    pub channels: Channels<Channel>,
    last_number: u32,
    /// The channels with a write to post: data, and then video. Taking one write from each in turn
    /// keeps a large grain from holding up small ones.
    ready: [VecDeque<u32>; 2],
    next_ticket: u32,
    ticks: u32,
}

impl Sending {
    pub fn new(transport: Transport, lanes: usize) -> Self {
        Self {
            conditions: Conditions::new(transport, lanes),
            sources: HashMap::new(),
            requests: HashMap::new(),
            channels: Channels::new(),
            last_number: 0,
            ready: Default::default(),
            next_ticket: 0,
            ticks: 0,
        }
    }

    pub fn add(&mut self, source: Source, outbox: &mut Outbox) {
        let flow = source.counters.flow;
        match self.requests.remove(&flow) {
            Some((number, request)) => self.pair(number, source, &request, outbox),
            None => drop(self.sources.insert(flow, source)),
        }
    }

    pub fn remove(&mut self, counters: &Arc<Counters>) {
        let is_it = |source: &Source| Arc::ptr_eq(&source.counters, counters);
        if self.sources.get(&counters.flow).is_some_and(is_it) {
            self.sources.remove(&counters.flow);
        } else if let Some((number, channel)) = self.channels.touch(counters.flow)
            && is_it(&channel.source)
        {
            self.end(number, End::Closed, None);
        }
    }

    pub fn refuse(&mut self, flow: FlowId, reason: String, outbox: &mut Outbox) {
        if let Some((number, _)) = self.requests.remove(&flow) {
            send_end(number, End::Refused(reason), outbox);
        }
    }

    /// With each heartbeat, looks at quiet sources: not every writer announces a commit or a
    /// deletion. Gives the bits a second that the live ones need, and whether any gets too little.
    pub fn tick(&mut self, now: Now) -> (u64, bool) {
        self.ticks = self.ticks.wrapping_add(1);
        let (mut needed, mut is_too_slow) = (0u64, false);
        self.channels.wake_if(|channel| {
            let quiet_for = now.instant.saturating_duration_since(channel.moved.1);
            let is_idle = quiet_for >= IDLE.max(2 * channel.source.reader.info().rate.period());
            // Each look costs a system call, and hundreds of flows may be idle.
            let every = if is_idle { 10 } else { 2 };
            channel.is_suspect |= quiet_for >= HEARTBEAT && self.ticks.is_multiple_of(every);
            if !is_idle {
                needed = needed.saturating_add(channel.rate_needed());
                is_too_slow |= channel.is_too_slow();
            }
            channel.is_suspect
        });
        (needed, is_too_slow)
    }

    pub fn handle_record(
        &mut self,
        number: u32,
        record: &Record<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        match *record {
            Record::Open(request) => self.open(number, request, outbox)?,
            Record::Close => {
                let is_it = |_: &_, request: &mut (u32, _)| request.0 == number;
                let Some((flow, _)) = self.requests.extract_if(is_it).next() else {
                    self.end(number, End::Closed, Some(outbox));
                    return Ok(());
                };
                send_end(number, End::Closed, outbox);
                outbox.report_end(flow, End::Closed);
            }
            Record::Credit { .. } if self.conditions.implies_credit() => {
                return Err(Violation("a credit, which this carrier has no use for"));
            }
            // A channel may have ended while these were on their way.
            Record::Credit { seek, index, to } => {
                if let Some(channel) = self.channels.wake(number)
                    && let (Media::Grains(grains), None) = (&mut channel.media, &channel.ending)
                {
                    grains.handle_credit(seek, index, to)?;
                }
            }
            Record::Progress {
                delivered,
                released,
            } => {
                if let Some(Channel { source, .. }) = self.channels.wake(number) {
                    let before = source.counters.update(|counts| {
                        counts.released = released;
                        std::mem::replace(&mut counts.delivered, delivered)
                    });
                    let handler = source.options.on_delivered.0.iter();
                    (handler.filter(|_| delivered > before)).for_each(|call| call(delivered));
                }
            }
            _ => return Err(Violation("a record that only a sender may send")),
        }
        Ok(())
    }

    fn open(
        &mut self,
        number: u32,
        request: Request,
        outbox: &mut Outbox,
    ) -> Result<(), Violation> {
        let (flow, open) = (request.flow, &self.channels.numbers);
        if number <= self.last_number
            || self.requests.contains_key(&flow)
            || open.contains_key(&flow)
        {
            return Err(Violation("a second request for a flow or channel"));
        }
        self.last_number = number;
        if let Some(source) = self.sources.remove(&flow) {
            self.pair(number, source, &request, outbox);
        } else if self.requests.len() + open.len() >= MAX_FLOWS {
            let reason = format!("a link carries at most {MAX_FLOWS} flows");
            send_end(number, End::Refused(reason), outbox);
        } else {
            self.requests.insert(flow, (number, request));
            outbox.events.push_back(Event::Requested { flow });
        }
        Ok(())
    }

    /// Notes that the carrier no longer reads a piece's source.
    pub fn handle_sent(&mut self, piece: &Piece) {
        if let Some(queue) = self.channels.wake(piece.channel).and_then(Channel::queue) {
            queue.handle_sent(piece.ticket);
        }
    }

    pub fn advance(&mut self, outbox: &mut Outbox, now: Now) {
        while let Some((number, channel)) = self.channels.next(now.instant) {
            let outcome = channel.advance(&self.conditions, outbox, now);
            if outcome.is_ok() && !channel.is_ready && channel.can_post() {
                channel.is_ready = true;
                self.ready[usize::from(channel.is_video())].push_back(number);
            }
            let is_drained = channel.queue().is_none_or(|queue| queue.is_empty());
            match (outcome, channel.ending.take_if(|_| is_drained)) {
                (_, Some(reason)) => {
                    send_end(number, reason, outbox);
                    self.channels.remove(number);
                }
                (Ok(Some(delay)), _) => self.channels.wake_at(number, now.instant + delay),
                (Ok(None), _) => {}
                (Err(reason), _) => self.end(number, reason, Some(outbox)),
            }
        }
    }

    pub fn has_piece(&self) -> bool {
        self.ready.iter().any(|ready| !ready.is_empty())
    }

    /// The next write to post, with the keys of `lane`.
    pub fn next_piece(&mut self, lane: usize, outbox: &mut Outbox) -> Option<Piece> {
        for ready in &mut self.ready {
            while let Some(number) = ready.pop_front() {
                let Some(channel) = self.channels.wake(number) else {
                    continue;
                };
                let piece = match channel.can_post() {
                    true => (channel.queue()?).post(number, self.next_ticket, lane, outbox),
                    false => None,
                };
                channel.is_ready = channel.can_post();
                if channel.is_ready {
                    ready.push_back(number);
                }
                if piece.is_some() {
                    self.next_ticket = self.next_ticket.wrapping_add(1);
                    return piece;
                }
            }
        }
        None
    }

    fn pair(&mut self, number: u32, source: Source, request: &Request, outbox: &mut Outbox) {
        let (counters, shape) = (source.counters.clone(), Shape::of(source.reader.info()));
        let (flow, start, theirs) = (counters.flow, request.start, request.shape);
        let is_lossless = matches!(start, Start::Lossless(_));
        if shape != theirs || source.options.lossless != is_lossless {
            let reason = End::Refused(match shape == theirs {
                true => format!("flow {flow} is lossless at one end only"),
                false => {
                    format!("flow {flow} is {shape} at the source, but {theirs} at the target")
                }
            });
            send_end(number, reason.clone(), outbox);
            counters.end(reason.clone());
            return outbox.report_end(flow, reason);
        }

        outbox.send(number, Record::Accept(counters.status().path));
        if let Start::Lossless(first) = start {
            counters.update(|counts| {
                (counts.sent, counts.delivered, counts.released) = (first, first, first)
            });
        }
        counters.start(request.path);
        let channel = Channel::new(number, source, request, &self.conditions);
        self.ready[usize::from(channel.is_video())].reserve(self.channels.numbers.len() + 1);
        self.channels.insert(number, flow, channel);
        self.channels.wake(number);
    }

    /// Stops a channel. Its `End` follows once its posted writes have left. The owner hears of it
    /// through `outbox`, unless it was the owner's own doing.
    fn end(&mut self, number: u32, reason: End, outbox: Option<&mut Outbox>) {
        let Some(channel @ Channel { ending: None, .. }) = self.channels.wake(number) else {
            return;
        };
        let flow = channel.source.counters.flow;
        channel.source.counters.end(reason.clone());
        channel.ending = Some(reason.clone());
        self.channels.numbers.remove(&flow);
        if let Some(outbox) = outbox {
            outbox.report_end(flow, reason);
        }
    }
}

fn send_end(channel: u32, mut reason: End, outbox: &mut Outbox) {
    if let End::Refused(text) | End::Failed(text) = &mut reason {
        text.truncate(text.floor_char_boundary(MAX_REASON));
    }
    outbox.send(channel, Record::End(reason));
}
