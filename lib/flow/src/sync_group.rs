//! Waiting for the same instant in several flows.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::grain::GrainReader;
use crate::reader::Reader;
use crate::reader::state::Miss;

/// A set of readers, of any kinds and rates, to wait on together.
#[derive(Clone, Debug, Default)]
pub struct SyncGroup {
    members: Vec<Member>,
}

#[derive(Clone, Debug)]
struct Member {
    reader: Reader,
    min_slices: u16,
}

impl Member {
    fn is(&self, reader: &Reader) -> bool {
        std::ptr::eq(self.reader.state(), reader.state())
    }
}

impl Reader {
    /// Waits for `min_slices` of the grain at the TAI time `timestamp`, or for the samples up to it, as
    /// a [`SyncGroup`] does for each member. An instant that has left the ring is no failure.
    pub fn wait_for_instant(
        &self,
        timestamp: u64,
        min_slices: u16,
        timeout: Duration,
    ) -> Result<()> {
        let (state, index) = (self.state(), self.info().rate.index_at(timestamp));
        let head = || state.flow.header.head();
        let was_past = index <= head();
        state.wait(index, timeout, || match self {
            Reader::Samples(_) if index <= head() => Ok(()),
            Reader::Samples(_) => Err(Miss::Early),
            Reader::Grains(reader) => match reader.look_up(index, min_slices) {
                // As in MXL, an instant that is long past does not fail the group.
                Err(Miss::Late) if was_past => Ok(()),
                Err(Miss::Early) if was_past && reader.is_unused(index) => Ok(()),
                other => other.map(drop),
            },
        })
    }
}

impl SyncGroup {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a reader, whose grains must then be complete. Adding it or a clone again changes nothing more.
    pub fn add(&mut self, reader: impl Into<Reader>) {
        self.insert(reader.into(), u16::MAX);
    }

    /// Adds a reader that is content with `min_slices` of its grain, or changes that number.
    pub fn add_partial(&mut self, reader: GrainReader, min_slices: u16) {
        self.insert(reader.into(), min_slices);
    }

    fn insert(&mut self, reader: Reader, min_slices: u16) {
        match self.members.iter_mut().find(|member| member.is(&reader)) {
            Some(member) => member.min_slices = min_slices,
            None => self.members.push(Member { reader, min_slices }),
        }
    }

    /// Removes a reader, if it or a clone is a member.
    pub fn remove(&mut self, reader: &Reader) {
        self.members.retain(|member| !member.is(reader));
    }

    /// Waits until every member has its grain for the TAI time `timestamp`, or its samples up to it.
    ///
    /// `timeout` covers the whole call. The error names the first flow that failed.
    pub fn wait(&self, timestamp: u64, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        self.members.iter().try_for_each(|member| {
            member.reader.wait_for_instant(
                timestamp,
                member.min_slices,
                timeout.saturating_sub(start.elapsed()),
            )
        })
    }
}
