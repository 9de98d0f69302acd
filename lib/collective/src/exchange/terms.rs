//! What the ranks of an exchange have agreed on.

use crate::error::Result;
use crate::layout::Layout;
use crate::plan::{Routes, Schedule, plans};
use crate::spec::{Algorithm, Spec};
use crate::topology::Topology;

/// Inside an exchange, a rank is known by its position in `members`.
pub(super) struct Terms {
    /// Counts the group's exchanges.
    pub number: u64,
    pub spec: Spec,
    pub algorithm: Algorithm,
    /// The ranks of the group that take part.
    pub members: Vec<usize>,
    pub me: usize,
    pub routes: Routes,
}

impl Terms {
    pub fn routes_for(spec: &Spec, topology: Topology, algorithm: Algorithm) -> Result<Routes> {
        let largest = Layout::new(spec, topology.size(), spec.max_count)?;
        Ok(Routes::new(&plans(largest, &topology, algorithm), topology))
    }

    pub fn layout(&self, count: usize) -> Result<Layout<'_>> {
        Layout::new(&self.spec, self.members.len(), count)
    }

    pub fn schedule(&self, count: usize) -> Result<Schedule> {
        let plans = plans(self.layout(count)?, &self.routes.topology, self.algorithm);
        Ok(Schedule::new(plans, &self.routes, self.me, count))
    }

    /// This rank's number in the group.
    pub fn rank(&self) -> usize {
        self.members[self.me]
    }
}
