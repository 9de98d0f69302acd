//! A source flow in this process, and its replica in another.

use std::time::{Duration, Instant};

use crate::harness::{Scratch, Worker};
use anyhow::{Result, ensure};
use grainline::{Domain, GrainReader, GrainWriter};
use grainline_fabric::{Offer, Outgoing, SendOptions, Sender, Transport};

use crate::fabric::ring::{
    AHEAD, PATIENCE, Payloads, SLOTS, definition, link_options, writer_options,
};
use crate::fabric::target::{self, Job, Setup};

pub struct Pair {
    pub target: Worker,
    pub source: GrainWriter,
    /// Only watched, to learn what has arrived.
    pub replica: GrainReader,
    pub domain: Domain,
    next_index: u64,
    _directories: [Scratch; 2],
}

/// The sending end of a link between the pair.
pub struct Link {
    outgoing: Outgoing,
    _sender: Sender,
}

impl Pair {
    pub fn new(picture: (u32, u32)) -> Result<Self> {
        let (directories, definition) = ([Scratch::new()?, Scratch::new()?], definition(picture)?);
        let domain = Domain::open(directories[0].path())?;
        let source = domain.grain_writer(&definition, &writer_options())?;
        Payloads(&source).fill();

        let mut target = Worker::spawn(target::ROLE)?;
        target.send(&Setup {
            domain: directories[1].path().into(),
            definition: definition.json().into(),
        })?;
        target.receive::<()>()?;
        let replica = Domain::open(directories[1].path())?.grain_reader(definition.id())?;
        Ok(Self {
            target,
            source,
            replica,
            domain,
            next_index: 1,
            _directories: directories,
        })
    }

    /// Makes a link, and sends one lap over it.
    pub fn link(&mut self, provider: impl Into<Transport>, lanes: usize) -> Result<Link> {
        let provider = provider.into();
        let options = link_options(provider, lanes);
        self.target.send(&Job::Link {
            provider,
            lanes,
            offer: Offer::new(&options)?,
        })?;
        let sender = Sender::connect(&options, &self.target.receive()?)?;
        let outgoing = sender.add(self.domain.reader(self.source.id())?, SendOptions::new())?;
        // One grain first: an empty replica starts at whatever is the head by then.
        self.stream(1)?;
        self.stream(SLOTS.into())?;
        Ok(Link {
            outgoing,
            _sender: sender,
        })
    }

    pub fn take_index(&mut self) -> u64 {
        self.next_index += 1;
        self.next_index - 1
    }

    pub fn next_index(&self) -> u64 {
        self.next_index
    }

    /// Commits grains as fast as the link takes them, and gives the time until the last is readable
    /// at the replica. The payloads are in the ring already, as they are for the other contenders.
    pub fn stream(&mut self, grains: u64) -> Result<Duration> {
        let (first, started) = (self.next_index, Instant::now());
        for _ in 0..grains {
            let index = self.take_index();
            if index >= first + AHEAD {
                self.replica.get(index - AHEAD, PATIENCE)?;
            }
            self.source.open(index)?.commit()?;
        }
        self.replica.get(self.next_index - 1, PATIENCE)?;
        Ok(started.elapsed())
    }

    /// Ends a contender's turn. It fails if a grain was lost or a byte is wrong.
    pub fn finish(&mut self, link: Option<Link>) -> Result<()> {
        let lost = link.map_or(0, |link| link.outgoing.status().lost);
        ensure!(lost == 0, "the link lost {lost} grains");
        self.target.send(&Job::Finish)?;
        self.target.receive()
    }
}
