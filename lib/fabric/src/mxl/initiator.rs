//! The sending end.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowInfo, Reader};
use grainline_ofi::{Completion, Event, describe_code, sys};

use super::config::Config;
use super::datagram::Datagram;
use super::destination::Destination;
use super::error::{Error, Result};
use super::guard::Credit;
use super::outbox::{Outbox, from_context};
use super::payloads::Payloads;
use super::port::Port;
use super::route::{RECEIVE, Route, TargetState, TargetStatus};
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
    routes: Vec<Route>,
    source: Source,
    port: Port,
    flow: FlowInfo,
    has_node: bool,
    guard: bool,
    last_token: u16,
    neighbours: Vec<Arc<Datagram>>,
}

impl Initiator {
    /// Opens an interface and registers the flow. The configuration's service is not used.
    pub fn new(reader: impl Into<Reader>, config: &Config) -> Result<Self> {
        let reader = reader.into();
        let flow = *reader.info();
        super::limits::check(&flow)?;
        let port = Port::open(config, None, flow.device_index.is_some())?;
        Ok(Self {
            routes: Vec::new(),
            source: Source::new(reader, &port)?,
            port,
            flow,
            has_node: config.node.is_some(),
            guard: config.guard,
            last_token: 0,
            neighbours: Vec::new(),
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
            return if self.port.events.is_some() {
                Ok(())
            } else {
                Err(Error::TargetExists)
            };
        }
        let mut destination = Destination::new(target, &self.flow, self.port.provider, self.guard)?;
        // Stock MXL lets a flow be its own target. The guard would take its own writes for a new lap.
        if matches!(&self.source, Source::Grains(grains) if grains.is_watched_by(destination.canary))
        {
            destination.mailbox = None;
        }
        self.routes.push(Route::new(destination));
        Ok(())
    }

    /// Disconnects from a target, and drops the transfers that are still queued for it.
    pub fn remove_target(&mut self, target: &TargetInfo) -> Result<()> {
        self.routes.remove(self.position(target)?);
        Ok(())
    }

    /// How a target stands, as of the last call that made progress.
    pub fn target_status(&self, target: &TargetInfo) -> Result<TargetStatus> {
        Ok(self.routes[self.position(target)?].status())
    }

    fn position(&self, target: &TargetInfo) -> Result<usize> {
        self.routes
            .iter()
            .position(|route| route.destination.id == target.id())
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
        let first_slice = |route: &mut Route| {
            Some(
                route
                    .outbox()?
                    .first_slice(index, stamp.index(), slices.start),
            )
        };
        if let Some(first) = self.routes.iter_mut().filter_map(first_slice).min() {
            grains.payloads.exchange(slot, first..slices.end)?;
        }
        offer(&mut self.routes, |outbox| {
            outbox.push_grain(grains, index, &stamp, slices.clone())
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
            .routes
            .iter()
            .map(|route| route.destination.max_samples);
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
        offer(&mut self.routes, |outbox| {
            outbox.push_samples(samples, end, count)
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
            .routes
            .iter_mut()
            .filter_map(Route::outbox)
            .any(|outbox| outbox.is_full())
        {
            self.drive(Effort::Reap)?;
        }
        let mut ready = self.routes.iter_mut().filter_map(Route::outbox).peekable();
        if ready.peek().is_some() && ready.all(|outbox| outbox.is_full()) {
            Err(Error::QueueFull)
        } else {
            Ok(())
        }
    }

    /// Connects and sends until all is done or `timeout` has passed. Zero does not block.
    pub fn progress(&mut self, timeout: Duration) -> Result<Progress> {
        let deadline = super::limits::deadline(timeout);
        let was_cut_off = self.verdict() == Progress::NoTargets;
        loop {
            self.drive(Effort::Connect)?;
            let verdict = self.verdict();
            let reconnecting = || {
                self.routes
                    .iter()
                    .any(|route| route.status().state == TargetState::Reconnecting)
            };
            // A caller that has been told of the loss sleeps here while we retry, instead of spinning.
            let wait = verdict == Progress::Pending
                || (verdict == Progress::NoTargets && was_cut_off && reconnecting());
            let now = Instant::now();
            if !wait || now >= deadline {
                return Ok(verdict);
            }
            let attempts = self.routes.iter().filter_map(Route::next_attempt);
            self.port
                .wait(attempts.fold(deadline.min(now + WATCH), Instant::min))?;
        }
    }

    fn verdict(&self) -> Progress {
        let (mut working, mut stalled, mut pending) = (false, false, false);
        for TargetStatus {
            state,
            pending: backlog,
            ..
        } in self.routes.iter().map(Route::status)
        {
            working |= state == TargetState::Ready;
            stalled |= state == TargetState::Stalled;
            pending |=
                state == TargetState::Connecting || (state == TargetState::Ready && backlog > 0);
        }
        if pending || (stalled && !working) {
            Progress::Pending
        } else if working || (self.routes.is_empty() && self.port.events.is_none()) {
            Progress::Done
        } else {
            Progress::NoTargets
        }
    }

    /// Does what can be done without waiting.
    fn drive(&mut self, effort: Effort) -> Result<()> {
        self.neighbours
            .extend(self.routes.iter_mut().filter_map(Route::hold_neighbour));
        let mut driven = self.move_data(effort);
        let all_ready = self.routes.iter_mut().all(|route| route.outbox().is_some());
        if effort == Effort::Connect && driven.is_ok() && (!all_ready || self.port.events_are_due())
        {
            driven = self.tend_connections();
        }
        self.neighbours.clear();
        driven
    }

    /// Reading the queue is a system call on `tcp`, so it is done only while it can lead to something.
    fn move_data(&mut self, effort: Effort) -> Result<()> {
        let _context = self.source.payloads().and_then(Payloads::enter);
        let mut completions = [Completion::default(); 16];
        let mut must_read = effort != Effort::Post;
        loop {
            self.routes
                .iter_mut()
                .for_each(|route| route.pump(&self.port, &self.source));
            if !must_read
                && !self
                    .routes
                    .iter_mut()
                    .filter_map(Route::outbox)
                    .any(|outbox| outbox.is_waiting())
            {
                return Ok(());
            }
            let count = self.port.completions.read(&mut completions)?;
            if count == 0 {
                return Ok(());
            }
            self.port.progressed();
            completions[..count]
                .iter()
                .for_each(|completion| self.complete(completion));
            must_read = count == completions.len();
        }
    }

    fn complete(&mut self, completion: &Completion) {
        let credit = (completion.flags & sys::FI_REMOTE_CQ_DATA != 0
            && completion.flags & sys::FI_WRITE == 0
            && completion.error.is_none())
        .then(|| Credit::decode(completion.data as u32));
        let (token, entry) = from_context(completion.context);
        let token = credit.map_or(token, |credit| credit.token);
        let Some(route) = self
            .routes
            .iter_mut()
            .find(|route| route.token() == Some(token))
        else {
            return;
        };
        match (completion.error, credit, route.outbox()) {
            (Some(code), ..) => route.fail(&describe_code(code)),
            (None, Some(credit), Some(outbox)) => {
                outbox.credit(credit);
                route.replace_receive(&self.port, entry & !RECEIVE, completion.context);
            }
            (None, None, Some(outbox)) => outbox.complete(entry),
            (None, _, None) => {}
        }
    }

    fn tend_connections(&mut self) -> Result<()> {
        while let Some(event) = self
            .port
            .events
            .as_ref()
            .map(|events| events.read())
            .transpose()?
            .flatten()
        {
            let (Event::Connected { endpoint }
            | Event::Shutdown { endpoint }
            | Event::Failed { endpoint, .. }) = event
            else {
                continue;
            };
            let Some(route) = self.routes.iter_mut().find(|route| route.owns(endpoint)) else {
                continue;
            };
            match event {
                Event::Connected { .. } => route.lane_connected(),
                Event::Failed { code, .. } => route.fail(&describe_code(code)),
                _ => route.fail(&"it closed the connection"),
            }
        }
        for at in 0..self.routes.len() {
            if self.routes[at]
                .next_attempt()
                .is_some_and(|due| due <= Instant::now())
            {
                let token = self.unused_token();
                self.routes[at].connect(&self.port, &self.source, self.has_node, token)?;
            }
        }
        Ok(())
    }

    /// Each session has a new one, so the completions of an old session find no route.
    fn unused_token(&mut self) -> u16 {
        loop {
            self.last_token = self.last_token.checked_add(1).unwrap_or(1);
            if self
                .routes
                .iter()
                .all(|route| route.token() != Some(self.last_token))
            {
                return self.last_token;
            }
        }
    }
}

fn offer(routes: &mut [Route], mut push: impl FnMut(&mut Outbox)) {
    for route in routes {
        match route.outbox() {
            Some(outbox) if !outbox.is_full() => push(outbox),
            _ => route.miss(),
        }
    }
}
