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
use std::time::{Duration, Instant};

use grainline::FlowId;

pub(crate) use self::channel::Source;
use self::channel::{Channel, Media};
use self::queue::Destination;
use super::record::{Shape, Start, end_code};
use super::schedule::Schedule;
use super::{Counters, HEARTBEAT, MAX_FLOWS, Now, Output, Piece, Record, Violation};
use crate::{End, Event, Path, Transport};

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
        !matches!(self.transport, Transport::Provider(_))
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

/// What the receiver has asked for; see [`Record::Open`].
struct Request {
    channel: u32,
    shape: Shape,
    start: Start,
    window: u32,
    slots: u32,
    eager: bool,
    path: Option<Path>,
}

/// The protocol at the sending end.
pub(crate) struct Sending {
    pub conditions: Conditions,
    sources: HashMap<FlowId, Source>,
    requests: HashMap<FlowId, Request>,
    channels: HashMap<u32, Channel>,
    /// The channel of each flow that is not ending.
    numbers: HashMap<FlowId, u32>,
    last_number: u32,
    schedule: Schedule,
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
            channels: HashMap::new(),
            numbers: HashMap::new(),
            last_number: 0,
            schedule: Schedule::default(),
            ready: Default::default(),
            next_ticket: 0,
            ticks: 0,
        }
    }

    pub fn add(&mut self, source: Source, output: &mut Output) {
        let flow = source.counters.flow;
        match self.requests.remove(&flow) {
            Some(request) => self.pair(source, &request, output),
            None => drop(self.sources.insert(flow, source)),
        }
    }

    pub fn remove(&mut self, counters: &Arc<Counters>) {
        let flow = counters.flow;
        if self
            .sources
            .get(&flow)
            .is_some_and(|source| Arc::ptr_eq(&source.counters, counters))
        {
            self.sources.remove(&flow);
        } else if let Some(&number) = self.numbers.get(&flow)
            && Arc::ptr_eq(&self.channels[&number].counters, counters)
        {
            self.end(number, End::Closed, None);
        }
    }

    pub fn refuse(&mut self, flow: FlowId, reason: String, output: &mut Output) {
        if let Some(request) = self.requests.remove(&flow) {
            send_end(request.channel, &End::Refused(reason), output);
        }
    }

    /// Notes that a flow's source has committed, or its owner has given an order.
    pub fn touch(&mut self, flow: FlowId) {
        if let Some(&number) = self.numbers.get(&flow) {
            self.wake(number);
        }
    }

    /// With each heartbeat, looks at quiet sources: not every writer announces a commit or a
    /// deletion. Gives the bits a second that the live ones need, and whether any gets too little.
    pub fn tick(&mut self, now: Now) -> (u64, bool) {
        self.ticks = self.ticks.wrapping_add(1);
        let (mut needed, mut is_too_slow) = (0u64, false);
        for (&number, channel) in &mut self.channels {
            let quiet_for = now.instant.saturating_duration_since(channel.moved.1);
            let is_idle = quiet_for >= IDLE.max(2 * channel.reader.info().rate.period());
            // Each look costs a system call, and hundreds of flows may be idle.
            let every = if is_idle { 10 } else { 2 };
            if quiet_for >= HEARTBEAT && self.ticks.is_multiple_of(every) {
                channel.is_suspect = true;
                self.schedule.add(number, &mut channel.scheduled);
            }
            if !is_idle {
                needed = needed.saturating_add(channel.rate_needed());
                is_too_slow |= channel.is_too_slow();
            }
        }
        (needed, is_too_slow)
    }

    pub fn handle_record(
        &mut self,
        record: &Record<'_>,
        output: &mut Output,
    ) -> Result<(), Violation> {
        match *record {
            Record::Open {
                channel,
                flow,
                shape,
                start,
                window,
                slots,
                eager,
                path,
            } => {
                if channel <= self.last_number
                    || self.requests.contains_key(&flow)
                    || self.numbers.contains_key(&flow)
                {
                    return Err(Violation("a second request for a flow or channel"));
                }
                self.last_number = channel;
                let request = Request {
                    channel,
                    shape,
                    start,
                    window,
                    slots,
                    eager,
                    path,
                };
                if let Some(source) = self.sources.remove(&flow) {
                    self.pair(source, &request, output);
                } else if self.requests.len() + self.numbers.len() >= MAX_FLOWS {
                    send_end(
                        channel,
                        &End::Refused(format!("a link carries at most {MAX_FLOWS} flows")),
                        output,
                    );
                } else {
                    self.requests.insert(flow, request);
                    output.events.push_back(Event::Requested { flow });
                }
            }
            Record::Close { channel } => match self
                .requests
                .extract_if(|_, request| request.channel == channel)
                .next()
            {
                Some((flow, _)) => {
                    send_end(channel, &End::Closed, output);
                    output.events.push_back(Event::Ended {
                        flow,
                        reason: End::Closed,
                    });
                }
                None => self.end(channel, End::Closed, Some(output)),
            },
            // A channel may have ended while these were on their way.
            Record::Credit {
                channel,
                seek,
                index,
                address,
                key,
            } => {
                if self.conditions.implies_credit() {
                    return Err(Violation("a credit, which this carrier has no use for"));
                }
                if let Some(Channel {
                    media: Media::Grains(grains),
                    ending: None,
                    ..
                }) = self.wake(channel)
                {
                    grains.handle_credit(seek, index, Destination { address, key })?;
                }
            }
            Record::Progress {
                channel,
                delivered,
                released,
            } => {
                if let Some(Channel {
                    counters, options, ..
                }) = self.wake(channel)
                {
                    let before = counters.update(|counts| {
                        counts.released = released;
                        std::mem::replace(&mut counts.delivered, delivered)
                    });
                    if let Some(on_delivered) = options
                        .on_delivered
                        .0
                        .as_ref()
                        .filter(|_| delivered > before)
                    {
                        on_delivered(delivered);
                    }
                }
            }
            _ => return Err(Violation("a record that only a sender may send")),
        }
        Ok(())
    }

    /// Notes that the carrier no longer reads a piece's source.
    pub fn handle_sent(&mut self, piece: &Piece) {
        if let Some(queue) = self.wake(piece.channel).and_then(Channel::queue) {
            queue.handle_sent(piece.ticket);
        }
    }

    pub fn advance(&mut self, output: &mut Output, now: Now) {
        while let Some(number) = self.schedule.next(now.instant) {
            let Some(channel) = self.channels.get_mut(&number) else {
                continue;
            };
            channel.scheduled.begin_turn(now.instant);
            match channel.advance(&self.conditions, output, now) {
                Ok(Some(delay)) => {
                    (self.schedule).add_at(number, &mut channel.scheduled, now.instant + delay)
                }
                Ok(None) => {}
                Err(reason) => {
                    self.end(number, reason, Some(output));
                    continue;
                }
            }
            if !channel.is_ready && channel.can_post() {
                channel.is_ready = true;
                self.ready[usize::from(channel.is_video())].push_back(number);
            }
            if channel.queue().is_none_or(|queue| queue.is_empty())
                && let Some(reason) = &channel.ending
            {
                send_end(number, reason, output);
                self.channels.remove(&number);
            }
        }
    }

    pub fn has_piece(&self) -> bool {
        self.ready.iter().any(|ready| !ready.is_empty())
    }

    /// The next write to post.
    pub fn next_piece(&mut self, output: &mut Output) -> Option<Piece> {
        for ready in &mut self.ready {
            while let Some(number) = ready.pop_front() {
                let Some(channel) = self.channels.get_mut(&number) else {
                    continue;
                };
                let piece = match channel.can_post() {
                    true => channel.queue()?.post(number, self.next_ticket, output),
                    false => None,
                };
                channel.is_ready = channel.can_post();
                if channel.is_ready {
                    ready.push_back(number);
                }
                self.schedule.add(number, &mut channel.scheduled);
                if piece.is_some() {
                    self.next_ticket = self.next_ticket.wrapping_add(1);
                    return piece;
                }
            }
        }
        None
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.schedule.deadline()
    }

    fn wake(&mut self, number: u32) -> Option<&mut Channel> {
        let channel = self.channels.get_mut(&number)?;
        self.schedule.add(number, &mut channel.scheduled);
        Some(channel)
    }

    fn pair(&mut self, source: Source, request: &Request, output: &mut Output) {
        let (counters, shape) = (source.counters.clone(), Shape::of(source.reader.info()));
        let (flow, number, start) = (counters.flow, request.channel, request.start);
        let objection = if shape != request.shape {
            Some(format!(
                "flow {flow} is {shape} at the source, but {} at the target",
                request.shape
            ))
        } else if source.options.lossless != matches!(start, Start::Lossless(_)) {
            Some(format!("flow {flow} is lossless at one end only"))
        } else {
            None
        };
        if let Some(reason) = objection.map(End::Refused) {
            send_end(number, &reason, output);
            counters.end(reason.clone());
            output.events.push_back(Event::Ended { flow, reason });
            return;
        }

        output.send(&Record::Accept {
            channel: number,
            path: counters.status().path,
        });
        if let Start::Lossless(first) = start {
            counters.update(|counts| {
                (counts.sent, counts.delivered, counts.released) = (first, first, first)
            });
        }
        counters.start(request.path);
        let channel = Channel::new(source, request, &self.conditions);
        let is_video = channel.is_video();
        self.channels.insert(number, channel);
        self.numbers.insert(flow, number);
        self.schedule.reserve(self.channels.len());
        self.ready[usize::from(is_video)].reserve(self.channels.len());
        self.wake(number);
    }

    /// Stops a channel. Its `End` follows once its posted writes have left. The owner hears of it
    /// through `output`, unless it was the owner's own doing.
    fn end(&mut self, number: u32, reason: End, output: Option<&mut Output>) {
        let Some(channel) = self.wake(number).filter(|channel| channel.ending.is_none()) else {
            return;
        };
        let flow = channel.counters.flow;
        channel.counters.end(reason.clone());
        channel.ending = Some(reason.clone());
        self.numbers.remove(&flow);
        if let Some(output) = output {
            output.events.push_back(Event::Ended { flow, reason });
        }
    }
}

fn send_end(channel: u32, reason: &End, output: &mut Output) {
    let (code, text) = match reason {
        End::SourceGone => (end_code::SOURCE_GONE, ""),
        End::Closed => (end_code::CLOSED, ""),
        End::Refused(text) => (end_code::REFUSED, text.as_str()),
        End::Failed(text) => (end_code::FAILED, text.as_str()),
    };
    output.send(&Record::End {
        channel,
        code,
        text: &text.as_bytes()[..text.floor_char_boundary(MAX_REASON)],
    });
}
