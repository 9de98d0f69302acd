//! The sending end.

use std::ops::Range;
use std::time::{Duration, Instant};

use grainline::{FlowInfo, Reader};
use grainline_ofi::Event;

use super::config::Config;
use super::connection::{Connection, TargetState, TargetStatus};
use super::error::{Error, Result};
use super::local_interface::{LocalInterface, deadline};
use super::remote_target::RemoteTarget;

use super::send_queue::SendQueue;
use super::source::Source;
use super::target_info::TargetInfo;
use crate::Path;
use crate::staging::Role;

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
    interface: LocalInterface,
    flow: FlowInfo,
    guard: bool,
}

impl Initiator {
    /// Opens an interface and registers the flow. The configuration's service is not used.
    pub fn new(reader: impl Into<Reader>, config: &Config) -> Result<Self> {
        let reader = reader.into();
        let flow = *reader.info();

        let interface = LocalInterface::open(config, &flow, Role::Source)?;
        Ok(Self {
            connections: Vec::new(),
            source: Source::new(reader, &interface)?,
            interface,
            flow,
            guard: config.guard,
        })
    }

    /// How media gets from the ring to the wire.
    pub fn path(&self) -> Path {
        match &self.source {
            Source::Grains(grains) => grains.payloads.path,
            Source::Samples(_) => Path::HostBounce,
        }
    }

    /// Adds a target, which [`progress`](Self::progress) will connect to. One whose geometry differs
    /// from the flow's is refused. Adding one twice changes nothing, and on `shm` and `efa` is an error.
    pub fn add_target(&mut self, target: &TargetInfo) -> Result<()> {
        let provider = self.interface.provider();
        match self.position(target) {
            Ok(_) if provider.is_datagram() => return Err(Error::TargetExists),
            Ok(_) => return Ok(()),
            Err(_) => {}
        }
        let mut remote = RemoteTarget::new(target, &self.flow, provider, self.guard)?;
        // Stock MXL lets a flow be its own target. The guard would take its own writes for a new lap.
        if matches!(&self.source, Source::Grains(grains) if grains.is_watched_by(remote.canary)) {
            remote.mailbox = None;
        }
        self.connections.push(Connection::new(remote));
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
            .position(|connection| connection.target.id == target.id())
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
        let stamp = grains.reader.slot_stamp(slot);
        // The caller vouches for the slices of the grain that it names, but not for another's.
        let end = if stamp.index() == index {
            slices.end
        } else {
            slices.end.min(stamp.valid_slices())
        };
        let slices = slices.start.min(end)..end;
        let first_slice =
            |queue: &mut SendQueue| queue.first_slice(index, stamp.index(), slices.start);
        if let Some(first) = queues(&mut self.connections).map(first_slice).min() {
            let ranges = grains.layout.byte_ranges(first..slices.end);
            grains.payloads.transfer_now(slot, ranges)?;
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
        let limits = self.connections.iter().map(|it| it.target.max_samples);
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
        if queues(&mut self.connections).any(|queue| queue.is_full()) {
            self.drive(Effort::Reap)?;
        }
        let are_full = queues(&mut self.connections).map(|queue| queue.is_full());
        match are_full.min() {
            Some(true) => Err(Error::QueueFull),
            _ => Ok(()),
        }
    }

    /// Connects and sends until all is done or `timeout` has passed. Zero does not block.
    pub fn progress(&mut self, timeout: Duration) -> Result<Progress> {
        let deadline = deadline(timeout);
        let was_cut_off = self.state() == Progress::NoTargets;
        loop {
            self.drive(Effort::Connect)?;
            let state = self.state();
            let reconnecting = || {
                self.statuses()
                    .any(|it| it.state == TargetState::Reconnecting)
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
            (self.interface).wait(self.connections.iter().flat_map(Connection::lanes), until)?;
        }
    }

    fn statuses(&self) -> impl Iterator<Item = TargetStatus> {
        self.connections.iter().map(Connection::status)
    }

    fn state(&self) -> Progress {
        let (mut working, mut stalled, mut pending) = (false, false, false);
        for status in self.statuses() {
            match status.state {
                TargetState::Ready => (working, pending) = (true, pending || status.pending > 0),
                TargetState::Stalled => stalled = true,
                TargetState::Connecting => pending = true,
                TargetState::Reconnecting | TargetState::Abandoned => {}
            }
        }
        if pending || (stalled && !working) {
            Progress::Pending
        } else if working
            || (self.connections.is_empty() && self.interface.provider().is_datagram())
        {
            Progress::Done
        } else {
            Progress::NoTargets
        }
    }

    /// Does what can be done without waiting.
    fn drive(&mut self, effort: Effort) -> Result<()> {
        let _context = self.interface.network.enter_device();
        for connection in &mut self.connections {
            if connection.drive(&self.interface, &self.source, effort != Effort::Post) {
                self.interface.progressed();
            }
        }
        let all_ready = queues(&mut self.connections).count() == self.connections.len();
        if effort == Effort::Connect && (!all_ready || self.interface.events_are_due()) {
            self.update_connections()?;
        }
        Ok(())
    }

    fn update_connections(&mut self) -> Result<()> {
        while let Some(event) = self.interface.events.read()? {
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
                        if connection.owns(*endpoint)
                            || self.interface.provider().is_datagram() =>
                    {
                        connection.fail(error)
                    }
                    _ => {}
                }
            }
        }
        for connection in &mut self.connections {
            let due = connection.next_attempt();
            if due.is_some_and(|due| due <= Instant::now()) {
                connection.connect(&self.interface, &self.source)?;
            }
        }
        Ok(())
    }
}

/// Those of the targets that are ready.
fn queues(connections: &mut [Connection]) -> impl Iterator<Item = &mut SendQueue> {
    connections.iter_mut().filter_map(Connection::queue)
}

fn offer(connections: &mut [Connection], mut push: impl FnMut(&mut SendQueue)) {
    for connection in connections {
        match connection.queue() {
            Some(queue) if !queue.is_full() => push(queue),
            _ => connection.miss(),
        }
    }
}
