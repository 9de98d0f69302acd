//! What the ranks of an exchange have agreed on.

use grainline::payload::Device;

use crate::error::Result;
use crate::layout::Layout;
use crate::plan::{Routes, Schedule, Source, plans};
use crate::spec::{Algorithm, Spec};

/// Inside an exchange, a rank is known by its position in `members`.
pub(super) struct Config {
    /// Counts the group's exchanges.
    pub number: u64,
    /// It names no device if the payloads are kept and folded on the host.
    pub spec: Spec,
    /// Where the caller's inputs and outputs may be, besides the host.
    pub callers_device: Option<Device>,
    pub algorithm: Algorithm,
    /// The ranks of the group that take part.
    pub members: Vec<usize>,
    pub me: usize,
    pub routes: Routes,
    /// Whether the ranks' devices cannot reach each other, so that the flows are in host memory.
    pub through_host: bool,
}

impl Config {
    /// The device that holds the flows.
    pub fn flow_device(&self) -> Option<Device> {
        self.spec.device.filter(|_| !self.through_host)
    }

    pub fn layout(&self, count: usize) -> Result<Layout<'_>> {
        Layout::new(&self.spec, self.members.len(), count)
    }

    pub fn schedule(&self, count: usize) -> Result<Schedule> {
        let plans = plans(self.layout(count)?, &self.routes.topology, self.algorithm);
        Ok(Schedule::new(plans, &self.routes, self.me, count))
    }

    /// The flow that this rank writes in a phase.
    pub fn own(&self, phase: usize) -> Source {
        let rank = self.me;
        Source { rank, phase }
    }

    /// This rank's number in the group.
    pub fn rank(&self) -> usize {
        self.members[self.me]
    }
}
