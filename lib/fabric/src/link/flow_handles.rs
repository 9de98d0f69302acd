//! The handles of flows on a link.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use grainline::{FlowId, Layout};

use super::connection::Command;
use super::event_loop::EventLoop;
use super::watcher::Watch;
use crate::protocol::{Counters, Counts, Order};
use crate::{Error, FlowState, FlowStatus, LinkState, Result};

/// Dropping it takes the flow off the link.
pub(super) struct Handle {
    event_loop: Arc<EventLoop>,
    counters: Arc<Counters>,
}

impl Handle {
    pub fn add(
        event_loop: &Arc<EventLoop>,
        counters: Arc<Counters>,
        command: Command,
    ) -> Result<Self> {
        let event_loop = event_loop.clone();
        event_loop.add(&counters, command)?;
        Ok(Self {
            event_loop,
            counters,
        })
    }

    fn wait(&self, timeout: Duration, is_done: impl Fn(&Counts) -> bool) -> Result<()> {
        let counts = self.counters.wait(timeout, &is_done);
        if is_done(&counts) {
            Ok(())
        } else {
            self.check(&counts).and(Err(Error::TimedOut))
        }
    }

    fn check(&self, counts: &Counts) -> Result<()> {
        let FlowState::Ended(reason) = &counts.status.state else {
            return Ok(());
        };
        Err(match self.event_loop.status().state {
            LinkState::Broken(reason) => Error::Broken(reason),
            _ => Error::Ended {
                flow: self.counters.flow,
                reason: reason.clone(),
            },
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.event_loop.remove(&self.counters);
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counters { flow, .. } = *self.counters;
        write!(f, "{flow}: {:?}", self.counters.status().state)
    }
}

/// A flow that a [`Sender`](crate::Sender) sends. Dropping it stops the flow.
///
/// The counts of a lossless flow are absolute: a count of `n` covers every index below `n`. Their
/// waits fail with [`Error::TimedOut`], [`Error::Ended`] or [`Error::Broken`].
#[derive(Debug)]
#[must_use = "dropping it stops the flow"]
pub struct Outgoing {
    pub(super) handle: Handle,
    pub(super) layout: Layout,
    /// A lossless flow has none.
    pub(super) watch: Option<Watch>,
}

impl Outgoing {
    /// The id that the two ends know the flow by.
    pub fn flow(&self) -> FlowId {
        self.handle.counters.flow
    }

    /// Its state, path and counters.
    pub fn status(&self) -> FlowStatus {
        self.handle.counters.status()
    }

    /// Sends these bytes of the next grain of a lossless flow, which has been committed. The rest
    /// of the replica's grain is left as it was. Do not reuse the slot before [`sent`](Self::sent)
    /// has passed it.
    ///
    /// # Errors
    /// If the flow is not lossless or has ended, or a range lies outside the grain.
    pub fn send(&self, index: u64, bytes: &[Range<usize>]) -> Result<()> {
        let Handle {
            event_loop,
            counters,
        } = &self.handle;
        let flow = counters.flow;
        let (None, Layout::Grains(layout)) = (&self.watch, self.layout) else {
            return Err(Error::Invalid(format!(
                "flow {flow} is not lossless, and is sent as it is committed"
            )));
        };
        let size = layout.grain_size;
        if let Some(range) = bytes.iter().find(|it| it.start > it.end || it.end > size) {
            return Err(Error::Invalid(format!(
                "bytes {range:?} lie outside flow {flow}'s grains of {size}"
            )));
        }
        let mut counts = counters.lock();
        self.handle.check(&counts)?;
        let ranges = bytes.iter().cloned().map(Order::Bytes);
        counts.orders.extend(ranges.chain([Order::Grain(index)]));
        drop(counts);
        event_loop.touch([counters.flow]);
        Ok(())
    }

    /// How many grains of a lossless flow have left their slots, which may be used again.
    pub fn sent(&self) -> u64 {
        self.handle.counters.lock().sent
    }

    /// How many grains of a lossless flow are in the replica.
    pub fn delivered(&self) -> u64 {
        self.handle.counters.lock().delivered
    }

    /// How many grains of a lossless flow the receiver has released.
    pub fn released(&self) -> u64 {
        self.handle.counters.lock().released
    }

    /// Waits until [`sent`](Self::sent) reaches `count`.
    pub fn wait_sent(&self, count: u64, timeout: Duration) -> Result<()> {
        self.handle.wait(timeout, |counts| counts.sent >= count)
    }

    /// Waits until [`delivered`](Self::delivered) reaches `count`.
    pub fn wait_delivered(&self, count: u64, timeout: Duration) -> Result<()> {
        self.handle
            .wait(timeout, |counts| counts.delivered >= count)
    }

    /// Waits until [`released`](Self::released) reaches `count`.
    pub fn wait_released(&self, count: u64, timeout: Duration) -> Result<()> {
        self.handle.wait(timeout, |counts| counts.released >= count)
    }
}

/// A flow that a [`Receiver`](crate::Receiver) fills. Dropping it stops the flow; the link holds on
/// to the writer until the sender's last write has landed or the link has closed.
#[derive(Debug)]
#[must_use = "dropping it stops the flow"]
pub struct Incoming {
    pub(super) handle: Handle,
}

impl Incoming {
    /// The id that the two ends know the flow by.
    pub fn flow(&self) -> FlowId {
        self.handle.counters.flow
    }

    /// Its state, path and counters.
    pub fn status(&self) -> FlowStatus {
        self.handle.counters.status()
    }

    /// Stops the flow, and gives counters that cover all that reaches the replica.
    pub fn stop(self) -> FlowStatus {
        self.handle.counters.lock().is_stopped = true;
        self.status()
    }

    /// Says that every grain of a lossless flow below `count` is done with, and may be overwritten.
    pub fn release(&self, count: u64) {
        let Handle {
            event_loop,
            counters,
        } = &self.handle;
        counters.update(|counts| counts.released = counts.released.max(count));
        event_loop.touch([counters.flow]);
    }
}
