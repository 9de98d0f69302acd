//! The sender's flows: pairs them with the receiver's requests, and takes turns among them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use grainline::FlowId;

use super::output::{Agenda, Listed, MAX_FLOWS, Output, Piece};
use super::pulse::Now;
use super::record::{Record, Shape, Start, Violation, end_code};
use super::send_channel::{Channel, Stream};
use super::send_grains::GrainSender;
use super::send_samples::SampleSender;
use super::source::{Media, Source};
use super::steps::{Destination, Steps};
use crate::link::status::{End, Event, Path};
use crate::link::tally::Tally;

const MAX_REASON: usize = 1024;

struct Request {
    channel: u32,
    shape: Shape,
    start: Start,
    window: u32,
    eager: bool,
    path: Option<Path>,
}

/// The protocol at the sending end.
pub(crate) struct Sending {
    lanes: usize,
    sources: HashMap<FlowId, Source>,
    requests: HashMap<FlowId, Request>,
    channels: HashMap<u32, Channel>,
    /// The channel of each flow that is not ending.
    numbers: HashMap<FlowId, u32>,
    last_number: u32,
    agenda: Agenda,
    /// The channels with a write to post. Taking one write from each in turn keeps a large grain
    /// from holding up small ones.
    ready: VecDeque<u32>,
    next_ticket: u32,
    patrols: u32,
}

impl Sending {
    pub fn new(lanes: usize) -> Self {
        Self {
            lanes,
            sources: HashMap::new(),
            requests: HashMap::new(),
            channels: HashMap::new(),
            numbers: HashMap::new(),
            last_number: 0,
            agenda: Agenda::default(),
            ready: VecDeque::new(),
            next_ticket: 0,
            patrols: 0,
        }
    }

    pub fn add(&mut self, source: Source, output: &mut Output) {
        let flow = source.tally.flow;
        match self.requests.remove(&flow) {
            Some(request) => self.pair(source, &request, output),
            None => drop(self.sources.insert(flow, source)),
        }
    }

    pub fn remove(&mut self, tally: &Arc<Tally>) {
        let flow = tally.flow;
        if self
            .sources
            .get(&flow)
            .is_some_and(|source| Arc::ptr_eq(&source.tally, tally))
        {
            self.sources.remove(&flow);
        } else if let Some(&number) = self.numbers.get(&flow)
            && Arc::ptr_eq(&self.channels[&number].tally, tally)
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

    /// Looks at the sources. Not every writer announces a commit or a deletion.
    pub fn patrol(&mut self, now: Now) {
        /// A source that has been quiet for this many patrols is looked at only that often, since
        /// each look costs a system call and hundreds may be idle.
        const QUIET: u32 = 5;
        self.patrols = self.patrols.wrapping_add(1);
        for (&number, channel) in &mut self.channels {
            let last_media = channel.tally.read().last_media;
            let quiet_for = |time| last_media.is_none_or(|at| now.instant - at >= time);
            if quiet_for(super::pulse::INTERVAL * QUIET) && !self.patrols.is_multiple_of(QUIET) {
                continue;
            }
            channel.is_suspect = quiet_for(super::pulse::INTERVAL / 2);
            self.agenda.add(number, &mut channel.listed);
        }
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
                if let Some(Channel {
                    stream: Stream::Grains(grains),
                    ending: None,
                    ..
                }) = self.wake(channel)
                {
                    grains.handle_credit(seek, index, Destination { address, key })?;
                }
            }
            Record::Room { channel, records } => {
                if let Some(Channel {
                    stream: Stream::Samples(samples),
                    ..
                }) = self.wake(channel)
                {
                    samples.handle_room(records);
                }
            }
            Record::Progress {
                channel,
                delivered,
                released,
            } => {
                if let Some(Channel { tally, options, .. }) = self.channels.get(&channel) {
                    let before = tally.update(|counts| {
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

    /// Notes that the network no longer reads a piece's local bytes.
    pub fn handle_left(&mut self, piece: &Piece) {
        if let Some(steps) = self.wake(piece.channel).and_then(Channel::steps) {
            steps.handle_left(piece.ticket);
        }
    }

    pub fn advance(&mut self, output: &mut Output, now: Now) {
        while let Some(number) = self.agenda.next(now.instant) {
            let Some(channel) = self.channels.get_mut(&number) else {
                continue;
            };
            channel.listed.attend(now.instant);
            match channel.advance(output, now) {
                Ok(Some(delay)) => {
                    self.agenda
                        .add_at(number, &mut channel.listed, now.instant + delay)
                }
                Ok(None) => {}
                Err(reason) => {
                    self.end(number, reason, Some(output));
                    continue;
                }
            }
            if !channel.is_ready && channel.can_post() {
                channel.is_ready = true;
                self.ready.push_back(number);
            }
            if channel.steps().is_none_or(|steps| steps.is_empty())
                && let Some(reason) = &channel.ending
            {
                send_end(number, reason, output);
                self.channels.remove(&number);
            }
        }
    }

    /// The next write to post.
    pub fn poll_piece(&mut self) -> Option<Piece> {
        while let Some(number) = self.ready.pop_front() {
            let Some(channel) = self.channels.get_mut(&number) else {
                continue;
            };
            let piece = if channel.can_post() {
                channel.steps()?.post(number, self.next_ticket)
            } else {
                None
            };
            channel.is_ready = channel.can_post();
            if channel.is_ready {
                self.ready.push_back(number);
            }
            self.agenda.add(number, &mut channel.listed);
            if piece.is_some() {
                self.next_ticket = self.next_ticket.wrapping_add(1);
                return piece;
            }
        }
        None
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.agenda.deadline()
    }

    fn wake(&mut self, number: u32) -> Option<&mut Channel> {
        let channel = self.channels.get_mut(&number)?;
        self.agenda.add(number, &mut channel.listed);
        Some(channel)
    }

    fn pair(&mut self, source: Source, request: &Request, output: &mut Output) {
        let Source {
            tally,
            shape,
            media,
            options,
        } = source;
        let &Request {
            channel: number,
            start,
            window,
            eager,
            ..
        } = request;
        let flow = tally.flow;
        let objection = if shape != request.shape {
            Some(format!(
                "flow {flow} is {shape} at the source, but {} at the target",
                request.shape
            ))
        } else if options.lossless != matches!(start, Start::Lossless(_)) {
            Some(format!("flow {flow} is lossless at one end only"))
        } else {
            None
        };
        if let Some(reason) = objection.map(End::Refused) {
            send_end(number, &reason, output);
            tally.end(reason.clone());
            output.events.push_back(Event::Ended { flow, reason });
            return;
        }

        output.send(&Record::Accept {
            channel: number,
            path: tally.status().path,
        });
        if let Start::Lossless(first) = start {
            tally.update(|counts| {
                (counts.sent, counts.delivered, counts.released) = (first, first, first)
            });
        }
        tally.start(request.path);
        let stream = match media {
            Media::Grains(ring, reader) => {
                let steps = Steps::new(ring, self.lanes);
                Stream::Grains(GrainSender::new(
                    number,
                    reader,
                    steps,
                    tally.clone(),
                    start,
                    window,
                    eager,
                ))
            }
            Media::Samples(reader) => Stream::Samples(SampleSender::new(
                number,
                reader,
                tally.clone(),
                start,
                window,
            )),
        };
        let channel = Channel {
            stream,
            tally,
            options,
            listed: Listed::default(),
            is_ready: false,
            is_suspect: false,
            ending: None,
        };
        self.channels.insert(number, channel);
        self.numbers.insert(flow, number);
        self.agenda.reserve(self.channels.len());
        self.ready.reserve(self.channels.len());
        self.wake(number);
    }

    /// Stops a channel. Its `End` follows once its posted writes have left. The owner hears of it
    /// through `output`, unless it was the owner's own doing.
    fn end(&mut self, number: u32, reason: End, output: Option<&mut Output>) {
        let Some(channel) = self.wake(number).filter(|channel| channel.ending.is_none()) else {
            return;
        };
        let flow = channel.tally.flow;
        channel.steps().map(Steps::cancel);
        channel.tally.end(reason.clone());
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
