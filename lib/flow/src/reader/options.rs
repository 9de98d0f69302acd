//! A reader's choices.

use std::str::FromStr;

use crate::enum_names::{self, enum_names};
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::payload::DeviceChoice;

/// How a reader spends the time until its data is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitPolicy {
    /// Sleeps until the writer wakes it. It costs nothing, and waking takes tens of microseconds.
    #[default]
    Sleep,
    /// Spins. It sees a commit at once, and takes a whole core.
    Poll,
    /// Sleeps until just before the next commit is due, then spins briefly. With a punctual writer
    /// it is nearly as quick as [`Poll`](Self::Poll) for a few percent of a core; a commit that
    /// comes early or late wakes it as [`Sleep`](Self::Sleep) would.
    Paced,
}

enum_names! { pub(crate) ALL, WaitPolicy: Sleep = "sleep", Poll = "poll", Paced = "paced" }

impl FromStr for WaitPolicy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        enum_names::parse(text, &Self::ALL, "a wait policy").map_err(Error::argument)
    }
}

/// How a reader waits and what it tells the writer.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderOptions {
    pub(crate) wait: WaitPolicy,
    pub(crate) interrupt: Option<Interrupt>,
    pub(crate) record_reads: bool,
    pub(crate) fetch: bool,
    pub(crate) device: DeviceChoice,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self {
            wait: WaitPolicy::Sleep,
            interrupt: None,
            record_reads: true,
            fetch: true,
            device: DeviceChoice::default(),
        }
    }
}

impl ReaderOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how the reader waits.
    pub fn wait(mut self, policy: WaitPolicy) -> Self {
        self.wait = policy;
        self
    }

    /// Lets `interrupt` end the reader's waits. Otherwise it gets a switch of its own.
    pub fn interrupt(mut self, interrupt: Interrupt) -> Self {
        self.interrupt = Some(interrupt);
        self
    }

    /// Whether grain reads move the flow's last read time, as they do by default. Turn it off for a
    /// monitor that should not count as a reader.
    pub fn record_reads(mut self, record: bool) -> Self {
        self.record_reads = record;
        self
    }

    /// Whether the host's node is asked for a flow that is on another host, and keeps the replica
    /// while the reader lasts, as it is by default. Turn it off for a monitor of this domain alone.
    pub fn fetch(mut self, fetch: bool) -> Self {
        self.fetch = fetch;
        self
    }

    /// Has a device flow's grains on the device with this ordinal, not on the writer's. That maps
    /// the writer's memory, so it needs peer access, and it is done as the reader is opened. Host
    /// flows ignore it.
    pub fn device(mut self, ordinal: u32) -> Self {
        self.device.ordinal = Some(ordinal);
        self
    }

    /// Whether to copy grains to [`device`](Self::device) if it has no peer access to the writer's,
    /// instead of failing. The copy is made when a grain's device address is first asked for.
    pub fn copy_without_peer_access(mut self, copy: bool) -> Self {
        self.device.copy_without_peer_access = copy;
        self
    }

    /// Whether to import a device flow's payloads as the reader is opened, not at their first use.
    pub fn import_at_open(mut self, import: bool) -> Self {
        self.device.import_at_open = import;
        self
    }
}
