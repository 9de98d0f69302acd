//! The receiving end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use grainline::{FlowInfo, GrainWriter, SampleWriter};
use grainline_ofi::{random_key, sys};

use super::acceptor::{Acceptor, Step};
use super::config::Config;
use super::error::Result;
use super::grain_sink::GrainSink;
use super::guard_messages::{self as guard, COMMIT, COMMIT_MARK, Commit};
use super::local_interface::{LocalInterface, deadline};

use super::sample_sink::SampleSink;
use super::sink::{Arrival, Sink};
use super::target_info::{Document, Extension, Mailbox, Notify, TargetInfo};
use crate::carrier::ofi::{Buffer, IMMEDIATE};
use crate::staging::Role;
use crate::{LinkOptions, Path};

/// The guarded initiator that we last heard from.
struct Session {
    first: Commit,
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
    sink: Box<dyn Sink>,
    path: Path,
    mailbox: Option<(Mailbox, Buffer)>,
    interface: LocalInterface,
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
        Self::open(writer.info(), config, |interface| {
            GrainSink::new(writer.slot_writer()?, interface)
        })
    }

    /// The same for an audio flow, whose sync batch size is the most samples that a transfer may have.
    pub fn for_samples(writer: &SampleWriter, config: &Config) -> Result<Self> {
        Self::open(writer.info(), config, |interface| {
            SampleSink::new(writer.clone(), interface)
        })
    }

    fn open<S: Sink + 'static>(
        flow: &FlowInfo,
        config: &Config,
        sink: impl FnOnce(&LocalInterface) -> Result<S>,
    ) -> Result<Self> {
        let link = (config.lanes.into_iter()).fold(LinkOptions::new(), LinkOptions::lanes);
        let lanes = link.lane_count()?;
        let interface = LocalInterface::open(config, flow, Role::Target)?;
        let sink = sink(&interface)?;
        let layout = sink.layout();
        let mailbox = (config.guard && layout.regions.len() <= COMMIT_MARK as usize)
            .then(|| open_mailbox(&interface, layout.inline_room, lanes))
            .transpose()?;
        let acceptor = Acceptor::open(&interface)?;
        let offered = mailbox.as_ref().map(|(mailbox, _)| *mailbox);
        let info = TargetInfo(Document {
            address_format: interface.info().address_format(),
            bounce_buffer: layout.bounce_buffer,
            address: acceptor.address()?,
            extension: Some(Extension::new(layout.canary, flow.layout, offered)),
            id: random_key(),
            notify: (interface.info().immediate_size() < IMMEDIATE).then_some(Notify::Send),
            provider: Some(config.provider),
            regions: layout.regions,
        });
        Ok(Self {
            acceptor,
            sink: Box::new(sink),
            path: layout.path,
            mailbox,
            interface,
            info,
            session: None,
            landed: VecDeque::with_capacity(64),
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
        self.path
    }

    /// The next arrival, or `None` after `timeout` or a connection step. Zero does not block.
    ///
    /// An error concerns one transfer or one wait, and the target carries on.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Arrival>> {
        let deadline = (!timeout.is_zero()).then(|| deadline(timeout));
        let _context = self.interface.network.enter_device();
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
                    self.interface.wait(self.acceptor.lanes(), deadline)?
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
            self.interface.progressed();
        }
        self.landed.len() > before
    }

    /// Takes one connection step, and says whether there was one.
    fn update_connection(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.has_left) {
            self.session = None;
            self.sink.forget_sender();
        }
        if self.busy && !self.interface.events_are_due() {
            return Ok(false);
        }
        self.busy = false;
        let lanes = self.mailbox.as_ref().map_or(0, |(it, _)| it.lanes);
        match self.acceptor.step(&self.interface, self.info.id(), lanes)? {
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
                        .send_credit(&self.interface, &session.first, session.seen);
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
                .send_credit(&self.interface, &session.first, session.seen)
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
        let Some(commit) = Commit::decode(buffer.load(at)) else {
            return Ok(None);
        };
        let seen = commit.sequence.saturating_add(1);
        match (self.session.as_mut()).filter(|session| session.first.reply == commit.reply) {
            Some(session) if commit.sequence < session.seen => return Ok(None),
            Some(session) => session.seen = seen,
            None => {
                self.acceptor.reply_to(&self.interface, commit.name());
                self.session = Some(Session {
                    first: commit,
                    seen,
                    credited: 0,
                    batch: [1, mailbox.entries / 4][usize::from(commit.inline != 0)].into(),
                });
            }
        }
        self.sink.land_commit(&commit, buffer, at + COMMIT)
    }
}

/// `inline_room` is the most media that a commit may carry.
fn open_mailbox(
    interface: &LocalInterface,
    inline_room: usize,
    lanes: usize,
) -> Result<(Mailbox, Buffer)> {
    let stride = (COMMIT + inline_room).next_multiple_of(64);
    let entries = guard::entries(stride);
    let buffer = interface.buffer(entries * stride, sys::FI_REMOTE_WRITE)?;
    let mailbox = Mailbox {
        base: buffer.region.remote_address(),
        entries: entries as u16,
        key: buffer.region.key(),
        // Only grains that are written in place, over connections, have anything to stripe.
        lanes: if !interface.provider().is_datagram() && inline_room == 0 {
            lanes as u8
        } else {
            1
        },
        stride: stride as u32,
    };
    Ok((mailbox, buffer))
}
