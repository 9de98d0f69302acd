//! The sending end.

use std::ops::Range;
use std::time::{Duration, Instant};

use grainline::{FlowInfo, Reader};
use grainline_ofi::Event;

use super::config::Config;
use super::connection::{Connection, TargetState, TargetStatus};
use super::destination::Destination;
use super::error::{Error, Result};
use super::fabric::Fabric;
use super::payloads::Payloads;
use super::send_queue::SendQueue;
use super::source::Source;
use super::target_info::TargetInfo;
use crate::Path;

/// The longest sleep between looks at whether a target has stalled.
const WATCH: Duration = Duration::from_millis(250);

/// What [`Initiator::progress`] has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Every target is ready and has all its transfers. Broken and stalled targets do not count
    /// while another one works.
    Done,
    /// A target is still connecting, or a transfer is on its way.
    Pending,
    /// No target is left. Later calls may bring a broken one back.
    NoTargets,
}

/// How far a call goes. Each includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Post,
    Reap,
    Connect,
}

/// Sends the grains or samples that it is told to, to any number of targets.
///
/// It has no thread: nothing moves between calls.
pub struct Initiator {
    // In the order of closing: endpoints, then the memory that they read, then the interface.
    connections: Vec<Connection>,
    source: Source,
    fabric: Fabric,
    flow: FlowInfo,
    guard: bool,
}

impl Initiator {
    /// Opens an interface and registers the flow. The configuration's service is not used.
    pub fn new(reader: impl Into<Reader>, config: &Config) -> Result<Self> {
        let reader = reader.into();
        let flow = *reader.info();
        super::limits::check(&flow)?;
        let fabric = Fabric::open(config, None, flow.device_index.is_some())?;
        Ok(Self {
            connections: Vec::new(),
            source: Source::new(reader, &fabric)?,
            fabric,
            flow,
            guard: config.guard,
        })
    }

    /// How media gets from the ring to the wire.
    pub fn path(&self) -> Path {
        self.source
            .payloads()
            .map_or(Path::HostBounce, Payloads::path)
    }

    /// Adds a target, which [`progress`](Self::progress) will connect to. One whose geometry differs
    /// from the flow's is refused. Adding one twice changes nothing, and on `shm` and `efa` is an error.
    pub fn add_target(&mut self, target: &TargetInfo) -> Result<()> {
        if self.position(target).is_ok() {
            return if !self.fabric.provider().is_datagram() {
                Ok(())
            } else {
                Err(Error::TargetExists)
            };
        }
        let mut destination =
            Destination::new(target, &self.flow, self.fabric.provider(), self.guard)?;
        // Stock MXL lets a flow be its own target. The guard would take its own writes for a new lap.
        if matches!(&self.source, Source::Grains(grains) if grains.is_watched_by(destination.canary))
        {
            destination.mailbox = None;
        }
        self.connections.push(Connection::new(destination));
        Ok(())
    }

    /// Disconnects from a target, and drops the transfers that are still queued for it.
    pub fn remove_target(&mut self, target: &TargetInfo) -> Result<()> {
        self.connections.remove(self.position(target)?);
        Ok(())
    }

    /// How a target stands, as of the last call that made progress.
    pub fn target_status(&self, target: &TargetInfo) -> Result<TargetStatus> {
        Ok(self.connections[self.position(target)?].status())
    }

    fn position(&self, target: &TargetInfo) -> Result<usize> {
        self.connections
            .iter()
            .position(|connection| connection.destination.id == target.id())
            .ok_or(Error::TargetNotFound)
    }

    /// Sends `slices` of whatever grain is in the slot of `index` to every ready target; `0..0`
    /// sends the header alone, as for an invalid grain. A target that lacks earlier slices gets them too.
    /// If the writer has jumped over `index`, or the slot is between two grains, `index` goes as invalid.
    ///
    /// A target whose queue is full misses the transfer. If that is all of them, the result is
    /// [`Error::QueueFull`].
    pub fn transfer_grain(&mut self, index: u64, slices: Range<u16>) -> Result<()> {
        let Source::Grains(grains) = &self.source else {
            return Err(self.mismatch("it has samples, not grains".into()));
        };
        if slices.start > slices.end {
            return Err(Error::Invalid(format!(
                "the slices {slices:?} end before they start"
            )));
        }
        if slices.end > grains.layout.total_slices {
            return Err(self.mismatch(format!(
                "its grains have {} slices, not {}",
                grains.layout.total_slices, slices.end
            )));
        }
        self.make_room()?;
        let Source::Grains(grains) = &mut self.source else {
            unreachable!("checked above")
        };
        let slot = grains.layout.slot_of(index);
        let stamp = grains.stamp(slot);
        // The caller vouches for the slices of the grain that it names, but not for another's.
        let end = if stamp.index() == index {
            slices.end
        } else {
            slices.end.min(stamp.valid_slices())
        };
        let slices = slices.start.min(end)..end;
        let first_slice = |connection: &mut Connection| {
            Some(
                connection
                    .queue()?
                    .first_slice(index, stamp.index(), slices.start),
            )
        };
        if let Some(first) = self.connections.iter_mut().filter_map(first_slice).min() {
            grains.payloads.exchange(slot, first..slices.end)?;
        }
        offer(&mut self.connections, |queue| {
            queue.push_grain(grains, index, &stamp, slices.clone())
        });
        self.drive(Effort::Post)
    }

    /// Sends the `count` samples before `end` to every ready target, as
    /// [`transfer_grain`](Self::transfer_grain) does. Samples that have left the ring go as silence.
    pub fn transfer_samples(&mut self, end: u64, count: usize) -> Result<()> {
        let Source::Samples(samples) = &self.source else {
            return Err(self.mismatch("it has grains, not samples".into()));
        };
        let limits = self
            .connections
            .iter()
            .map(|connection| connection.destination.max_samples);
        let most = limits.fold(samples.layout.max_window(), usize::min);
        if !(1..=most).contains(&count) {
            return Err(Error::Invalid(format!(
                "flow {}: a transfer takes 1 to {most} samples, not {count}; a target's maxSyncBatchSizeHint sets its limit",
                self.flow.id
            )));
        }
        self.make_room()?;
        let Source::Samples(samples) = &self.source else {
            unreachable!("checked above")
        };
        offer(&mut self.connections, |queue| {
            queue.push_samples(samples, end, count)
        });
        self.drive(Effort::Post)
    }

    fn mismatch(&self, reason: String) -> Error {
        Error::Mismatch {
            flow: self.flow.id,
            reason,
        }
    }

    fn make_room(&mut self) -> Result<()> {
        if self
            .connections
            .iter_mut()
            .filter_map(Connection::queue)
            .any(|queue| queue.is_full())
        {
            self.drive(Effort::Reap)?;
        }
        let mut ready = self
            .connections
            .iter_mut()
            .filter_map(Connection::queue)
            .peekable();
        if ready.peek().is_some() && ready.all(|queue| queue.is_full()) {
            Err(Error::QueueFull)
        } else {
            Ok(())
        }
    }

    /// Connects and sends until all is done or `timeout` has passed. Zero does not block.
    pub fn progress(&mut self, timeout: Duration) -> Result<Progress> {
        let deadline = super::limits::deadline(timeout);
        let was_cut_off = self.state() == Progress::NoTargets;
        loop {
            self.drive(Effort::Connect)?;
            let state = self.state();
            let reconnecting = || {
                self.connections
                    .iter()
                    .any(|connection| connection.status().state == TargetState::Reconnecting)
            };
            // A caller that has been told of the loss sleeps here while we retry, instead of spinning.
            let wait = state == Progress::Pending
                || (state == Progress::NoTargets && was_cut_off && reconnecting());
            let now = Instant::now();
            if !wait || now >= deadline {
                return Ok(state);
            }
            let attempts = self.connections.iter().filter_map(Connection::next_attempt);
            let until = attempts.fold(deadline.min(now + WATCH), Instant::min);
            (self.fabric).wait(self.connections.iter().flat_map(Connection::lanes), until)?;
        }
    }

    fn state(&self) -> Progress {
        let (mut working, mut stalled, mut pending) = (false, false, false);
        for TargetStatus {
            state,
            pending: backlog,
            ..
        } in self.connections.iter().map(Connection::status)
        {
            working |= state == TargetState::Ready;
            stalled |= state == TargetState::Stalled;
            pending |=
                state == TargetState::Connecting || (state == TargetState::Ready && backlog > 0);
        }
        if pending || (stalled && !working) {
            Progress::Pending
        } else if working || (self.connections.is_empty() && self.fabric.provider().is_datagram()) {
            Progress::Done
        } else {
            Progress::NoTargets
        }
    }

    /// Does what can be done without waiting.
    fn drive(&mut self, effort: Effort) -> Result<()> {
        let _context = self.fabric.network.enter_device();
        for connection in &mut self.connections {
            if connection.drive(&self.fabric, &self.source, effort != Effort::Post) {
                self.fabric.progressed();
            }
        }
        let all_ready = self
            .connections
            .iter_mut()
            .all(|connection| connection.queue().is_some());
        if effort == Effort::Connect && (!all_ready || self.fabric.events_are_due()) {
            self.update_connections()?;
        }
        Ok(())
    }

    fn update_connections(&mut self) -> Result<()> {
        while let Some(event) = self.fabric.events.read()? {
            for connection in &mut self.connections {
                match &event {
                    Event::Connected(endpoint) if connection.owns(*endpoint) => {
                        connection.lane_connected()
                    }
                    Event::Shutdown(endpoint) if connection.owns(*endpoint) => {
                        connection.fail(&"it closed the connection")
                    }
                    // `efa` does not say whose transfer it has dropped.
                    Event::Failed(endpoint, error)
                        if connection.owns(*endpoint) || self.fabric.provider().is_datagram() =>
                    {
                        connection.fail(error)
                    }
                    _ => {}
                }
            }
        }
        for connection in &mut self.connections {
            if connection
                .next_attempt()
                .is_some_and(|due| due <= Instant::now())
            {
                connection.connect(&self.fabric, &self.source)?;
            }
        }
        Ok(())
    }
}

fn offer(connections: &mut [Connection], mut push: impl FnMut(&mut SendQueue)) {
    for connection in connections {
        match connection.queue() {
            Some(queue) if !queue.is_full() => push(queue),
            _ => connection.miss(),
        }
    }
}
