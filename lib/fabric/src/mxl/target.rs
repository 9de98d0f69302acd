//! The receiving end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use grainline::{FlowInfo, GrainWriter, SampleWriter};
use grainline_ofi::{random_key, sys};

use super::acceptor::{Acceptor, Step};
use super::config::Config;
use super::error::Result;
use super::fabric::Fabric;
use super::grain_sink::GrainSink;
use super::guard::{self, COMMIT, COMMIT_MARK, Commit, Reply};
use super::limits;
use super::sample_sink::SampleSink;
use super::sink::{Arrival, Sink};
use super::target_info::{Document, Extension, Mailbox, TargetInfo};
use crate::carrier::ofi::Buffer;
use crate::{LinkOptions, Path};

/// The guarded initiator that we last heard from.
struct Session {
    reply: Reply,
    /// How many of its commits have been dealt with, and how many it has been told of.
    seen: u64,
    credited: u64,
    /// Commits that carry their media wait for no slot, so their credits are sent in batches.
    batch: u64,
}

/// Lets one initiator write into a flow's ring, and reports what has arrived.
///
/// It commits nothing: open and commit each arrival through the flow's writer before the next call
/// to [`receive`](Self::receive). It has no thread, so on `tcp` and `shm` nothing arrives between calls.
pub struct Target {
    // In the order of closing: endpoints, then the memory that they write, then the interface.
    acceptor: Acceptor,
    sink: Sink,
    mailbox: Option<(Mailbox, Buffer)>,
    fabric: Fabric,
    info: TargetInfo,
    session: Option<Session>,
    /// The immediate data of writes that have landed and not been reported.
    landed: VecDeque<u32>,
    /// Whether the initiator has gone, which takes effect once `landed` is empty.
    has_left: bool,
    /// Whether anything has landed since the connection's events were last read.
    busy: bool,
}

impl Target {
    /// Registers a video or data flow's ring and starts to listen. The target keeps the flow alive.
    /// Since a peer may now write at any time, the writer's loans lend no `&mut [u8]` while it lives.
    pub fn for_grains(writer: &GrainWriter, config: &Config) -> Result<Self> {
        Self::open(writer.info(), config, |fabric| {
            Ok(Sink::Grains(GrainSink::new(writer.slot_writer()?, fabric)?))
        })
    }

    /// The same for an audio flow, whose sync batch size is the most samples that a transfer may have.
    pub fn for_samples(writer: &SampleWriter, config: &Config) -> Result<Self> {
        Self::open(writer.info(), config, |fabric| {
            Ok(Sink::Samples(SampleSink::new(writer.clone(), fabric)?))
        })
    }

    fn open(
        flow: &FlowInfo,
        config: &Config,
        sink: impl FnOnce(&Fabric) -> Result<Sink>,
    ) -> Result<Self> {
        limits::check(flow)?;
        let link = config
            .lanes
            .into_iter()
            .fold(LinkOptions::new(), LinkOptions::lanes);
        let lanes = link.lane_count()?;
        let fabric = Fabric::open(
            config,
            config.service.as_deref(),
            flow.device_index.is_some(),
        )?;
        let sink = sink(&fabric)?;
        let regions = sink.regions();
        let mailbox = (config.guard && regions.len() <= COMMIT_MARK as usize)
            .then(|| open_mailbox(&fabric, sink.inline_room(), lanes))
            .transpose()?;
        let acceptor = Acceptor::open(&fabric)?;
        let info = TargetInfo(Document {
            address_format: fabric.info().address_format(),
            bounce_buffer: sink.bounce_buffer(),
            address: acceptor.address()?,
            extension: Some(Extension::new(
                sink.canary(),
                flow.layout.into(),
                mailbox.as_ref().map(|(mailbox, _)| *mailbox),
            )),
            id: random_key(),
            notify: None,
            provider: Some(config.provider),
            regions,
        });
        let landed = VecDeque::with_capacity(64);
        Ok(Self {
            acceptor,
            sink,
            mailbox,
            fabric,
            info,
            session: None,
            landed,
            has_left: false,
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
        let _context = self.fabric.network.enter_device();
        loop {
            self.give_credit();
            if self.landed.is_empty() {
                self.reap();
            }
            if let Some(data) = self.landed.pop_front() {
                self.busy = true;
                match self.deliver(data)? {
                    Some(arrival) => return Ok(Some(arrival)),
                    None if !self.landed.is_empty() => continue,
                    None => self.give_credit(),
                }
            }
            if self.update_connection()? {
                return Ok(None);
            }
            match deadline {
                Some(deadline) if Instant::now() < deadline => {
                    self.fabric.wait(self.acceptor.lanes(), deadline)?
                }
                _ => return Ok(None),
            }
        }
    }

    /// Reads completions until one announces something or none is left; says whether any did.
    fn reap(&mut self) -> bool {
        let before = self.landed.len();
        while self.landed.len() == before && self.acceptor.poll(|data| self.landed.push_back(data))
        {
            self.fabric.progressed();
        }
        self.landed.len() > before
    }

    /// Takes one connection step, and says whether there was one.
    fn update_connection(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.has_left) {
            self.session = None;
            self.sink.forget_sender();
        }
        if self.busy && !self.fabric.events_are_due() {
            return Ok(false);
        }
        self.busy = false;
        let lanes = self
            .mailbox
            .as_ref()
            .map_or(0, |(mailbox, _)| mailbox.lanes);
        match self.acceptor.step(&self.fabric, self.info.id(), lanes)? {
            None => return Ok(false),
            Some(Step::Left) => {
                // Closing an endpoint may take its completions with it.
                while self.reap() {}
                self.acceptor.close();
                self.has_left = true;
            }
            // The connection may be dead without our knowing. Writing to it finds out.
            Some(Step::Refused) => {
                if let Some(session) = &self.session {
                    self.acceptor
                        .send_credit(&self.fabric, &session.reply, session.seen);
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
                .acceptor
                .send_credit(&self.fabric, &session.reply, session.seen)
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
        let Some((commit, name)) = Commit::decode(&bytes) else {
            return Ok(None);
        };
        match &mut self.session {
            Some(session) if session.reply == commit.reply && commit.sequence < session.seen => {
                return Ok(None);
            }
            Some(session) if session.reply == commit.reply => {
                session.seen = commit.sequence.saturating_add(1)
            }
            session => {
                self.acceptor.reply_to(&self.fabric, name);
                let batch = if commit.is_inline {
                    u64::from(mailbox.entries / 4)
                } else {
                    1
                };
                *session = Some(Session {
                    reply: commit.reply,
                    seen: commit.sequence.saturating_add(1),
                    credited: 0,
                    batch,
                });
            }
        }
        self.sink.land_committed(&commit, buffer, at + COMMIT)
    }
}

/// `inline_room` is the most media that a commit may carry.
fn open_mailbox(fabric: &Fabric, inline_room: usize, lanes: usize) -> Result<(Mailbox, Buffer)> {
    let stride = (COMMIT + inline_room).next_multiple_of(64);
    let entries = guard::entries(stride);
    let buffer = fabric.buffer(entries * stride, sys::FI_REMOTE_WRITE)?;
    let mailbox = Mailbox {
        base: buffer.region.remote_address(),
        entries: entries as u16,
        key: buffer.region.key(),
        // Only grains that are written in place, over connections, have anything to stripe.
        lanes: if !fabric.provider().is_datagram() && inline_room == 0 {
            lanes as u8
        } else {
            1
        },
        stride: stride as u32,
    };
    Ok((mailbox, buffer))
}
