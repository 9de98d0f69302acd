//! The receiving end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use grainline::{FlowInfo, GrainWriter, SampleWriter};
use grainline_ofi::{Completion, random_key, sys};

use super::buffer::Buffer;
use super::config::Config;
use super::door::{Door, Step};
use super::error::{Error, Result};
use super::grain_sink::GrainSink;
use super::guard::{self, NOTE, NOTE_MARK, Note, Reply};
use super::limits;
use super::payloads::Payloads;
use super::port::Port;
use super::sample_sink::SampleSink;
use super::sink::{Arrival, Sink};
use super::target_info::{Document, Extension, Mailbox, TargetInfo};
use crate::{LinkOptions, Path};

const BATCH: usize = 64;

/// The guarded initiator that we last heard from.
struct Session {
    reply: Reply,
    /// How many of its notes have been dealt with, and how many it has been told of.
    seen: u64,
    credited: u64,
    /// Notes that enclose their media wait for no slot, so their credits are sent in batches.
    batch: u64,
}

/// Lets one initiator write into a flow's ring, and reports what has arrived.
///
/// It commits nothing: open and commit each arrival through the flow's writer before the next call
/// to [`receive`](Self::receive). It has no thread, so on `tcp` and `shm` nothing arrives between calls.
pub struct Target {
    // In the order of closing: endpoints, then the memory that they write, then the interface.
    door: Door,
    sink: Sink,
    mailbox: Option<(Mailbox, Buffer)>,
    port: Port,
    info: TargetInfo,
    session: Option<Session>,
    /// The immediate data of writes that have landed and not been reported.
    landed: VecDeque<u32>,
    /// Whether the initiator has gone, which takes effect once `landed` is empty.
    deserted: bool,
    /// Whether anything has landed since the connection's events were last read.
    busy: bool,
}

impl Target {
    /// Registers a video or data flow's ring and starts to listen. The target keeps the flow alive.
    pub fn for_grains(writer: &GrainWriter, config: &Config) -> Result<Self> {
        Self::open(writer.info(), config, |port| {
            Ok(Sink::Grains(GrainSink::new(writer.share(), port)?))
        })
    }

    /// The same for an audio flow, whose sync batch size is the most samples that a transfer may have.
    pub fn for_samples(writer: &SampleWriter, config: &Config) -> Result<Self> {
        Self::open(writer.info(), config, |port| {
            Ok(Sink::Samples(SampleSink::new(writer.share(), port)?))
        })
    }

    fn open(
        flow: &FlowInfo,
        config: &Config,
        sink: impl FnOnce(&Port) -> Result<Sink>,
    ) -> Result<Self> {
        limits::check(flow)?;
        let link = config
            .lanes
            .into_iter()
            .fold(LinkOptions::new(), LinkOptions::lanes);
        let lanes = link
            .lane_count()
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let port = Port::open(
            config,
            config.service.as_deref(),
            flow.device_index.is_some(),
        )?;
        let sink = sink(&port)?;
        let regions = sink.regions();
        let mailbox = (config.guard && regions.len() <= NOTE_MARK as usize)
            .then(|| open_mailbox(&port, sink.enclosure(), lanes))
            .transpose()?;
        let door = Door::open(&port, config.service.is_some())?;
        let info = TargetInfo(Document {
            address_format: port.info().address_format(),
            bounce_buffer: sink.bounce_buffer(),
            address: door.address()?,
            extension: Some(Extension::new(
                sink.canary(),
                flow.layout.into(),
                mailbox.as_ref().map(|(mailbox, _)| *mailbox),
            )),
            id: random_key(),
            provider: Some(config.provider),
            regions,
        });
        let landed = VecDeque::with_capacity(BATCH);
        Ok(Self {
            door,
            sink,
            mailbox,
            port,
            info,
            session: None,
            landed,
            deserted: false,
            busy: false,
        })
    }

    /// What an initiator needs. It stays true when initiators come and go.
    pub fn info(&self) -> &TargetInfo {
        &self.info
    }

    /// How media gets from the wire into the ring.
    pub fn path(&self) -> Path {
        self.sink.path()
    }

    /// The next arrival, or `None` after `timeout` or a connection step. Zero does not block.
    ///
    /// An error concerns one transfer or one wait, and the target carries on.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Arrival>> {
        let deadline = (!timeout.is_zero()).then(|| limits::deadline(timeout));
        let _context = self.sink.payloads().and_then(Payloads::enter);
        loop {
            self.give_credit();
            if self.landed.is_empty() {
                self.reap()?;
            }
            if let Some(data) = self.landed.pop_front() {
                self.busy = true;
                match self.deliver(data)? {
                    Some(arrival) => return Ok(Some(arrival)),
                    None if !self.landed.is_empty() => continue,
                    None => self.give_credit(),
                }
            }
            if self.tend_connection()? {
                return Ok(None);
            }
            match deadline {
                Some(deadline) if Instant::now() < deadline => self.port.wait(deadline)?,
                _ => return Ok(None),
            }
        }
    }

    /// Reads completions until one announces something or none is left; says whether any did.
    fn reap(&mut self) -> Result<bool> {
        let mut completions = [Completion::default(); BATCH];
        let before = self.landed.len();
        while self.landed.len() == before {
            let count = self.port.completions.read(&mut completions)?;
            if count == 0 {
                return Ok(false);
            }
            self.port.progressed();
            for completion in &completions[..count] {
                // Our own credits have FI_WRITE. A failed connection has its own event.
                if completion.error.is_none() && completion.flags & sys::FI_WRITE == 0 {
                    self.door.replace_receive(&self.port, completion.context);
                    if completion.flags & sys::FI_REMOTE_CQ_DATA != 0 {
                        self.landed.push_back(completion.data as u32);
                    }
                }
            }
        }
        Ok(true)
    }

    /// Takes one connection step, and says whether there was one.
    fn tend_connection(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.deserted) {
            self.session = None;
            self.sink.forget_sender();
        }
        if self.busy && !self.port.events_are_due() {
            return Ok(false);
        }
        self.busy = false;
        let lanes = self
            .mailbox
            .as_ref()
            .map_or(0, |(mailbox, _)| mailbox.lanes);
        match self.door.step(&self.port, self.info.id(), lanes)? {
            None => return Ok(false),
            Some(Step::Left) => {
                // Closing an endpoint may take its completions with it.
                while self.reap()? {}
                self.door.close();
                self.deserted = true;
            }
            // The connection may be dead without our knowing. Writing to it finds out.
            Some(Step::Refused) => {
                if let Some(session) = &self.session {
                    self.door
                        .send_credit(&self.port, &session.reply, session.seen);
                }
            }
            Some(Step::Other) => {}
        }
        Ok(true)
    }

    /// By calling again, the program has shown that it is done with all earlier arrivals.
    fn give_credit(&mut self) {
        if let Some(session) = &mut self.session
            && session.seen >= session.credited + session.batch
            && self
                .door
                .send_credit(&self.port, &session.reply, session.seen)
        {
            session.credited = session.seen;
        }
    }

    fn deliver(&mut self, data: u32) -> Result<Option<Arrival>> {
        let (Some((mailbox, buffer)), Some(entry)) = (&self.mailbox, guard::announced(data)) else {
            return self.sink.land_plain(data);
        };
        if entry >= mailbox.entries.into() {
            return Ok(None);
        }
        let at = entry * mailbox.stride as usize;
        let bytes = buffer.load(at);
        let Some((note, name)) = Note::decode(&bytes) else {
            return Ok(None);
        };
        match &mut self.session {
            Some(session) if session.reply == note.reply && note.sequence < session.seen => {
                return Ok(None);
            }
            Some(session) if session.reply == note.reply => {
                session.seen = note.sequence.saturating_add(1)
            }
            session => {
                self.door.meet(name);
                let batch = if note.enclosed {
                    u64::from(mailbox.entries / 4)
                } else {
                    1
                };
                *session = Some(Session {
                    reply: note.reply,
                    seen: note.sequence.saturating_add(1),
                    credited: 0,
                    batch,
                });
            }
        }
        self.sink.land_noted(&note, buffer, at + NOTE)
    }
}

/// `enclosure` is the most media that a note may carry.
fn open_mailbox(port: &Port, enclosure: usize, lanes: usize) -> Result<(Mailbox, Buffer)> {
    let stride = (NOTE + enclosure).next_multiple_of(64);
    let entries = guard::entries(stride);
    let buffer = Buffer::new(&port.domain, entries * stride, sys::FI_REMOTE_WRITE)?;
    let mailbox = Mailbox {
        base: buffer.region.remote_address(),
        entries: entries as u16,
        key: buffer.region.key(),
        // Only grains that are written in place, over connections, have anything to stripe.
        lanes: if port.events.is_some() && enclosure == 0 {
            lanes as u8
        } else {
            1
        },
        stride: stride as u32,
    };
    Ok((mailbox, buffer))
}
