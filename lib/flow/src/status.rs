//! A look at a flow that maps none of its media.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use crate::definition::Definition;
use crate::enum_names::enum_names;
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::{FlowInfo, Layout, Runtime};
use crate::interrupt::Interrupt;
use crate::shm::mapping::Access;
use crate::store::definition;
use crate::store::open::{self, OpenFlow};
use crate::time;

/// A flow is stalled after this many nanoseconds without a commit, or three grains if that is longer.
const SHORTEST_STALL: u64 = 500_000_000;

/// Whether media is moving in a flow. One that is gone gives [`Error::NotFound`] instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowState {
    /// It has a writer and a recent commit, or was only just created, or is intermittent.
    Live,
    /// It has a writer, but no commit for half a second or three grains, whichever is longer.
    Stalled,
    /// No writer holds it.
    Writerless,
}

enum_names! { FlowState: Live = "live", Stalled = "stalled", Writerless = "writerless" }

/// What [`Domain::status`](crate::Domain::status) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FlowStatus {
    /// The flow's format, rate and geometry.
    pub info: FlowInfo,
    /// Its counters.
    pub runtime: Runtime,
    /// Whether it is being written.
    pub state: FlowState,
    /// Whether its writer commits [on demand](crate::WriterOptions::intermittent), so that its head says
    /// nothing about lateness.
    pub intermittent: bool,
    /// Its definition, unless that is missing or invalid.
    pub definition: Option<Definition>,
}

impl FlowStatus {
    pub(crate) fn read(domain: &Path, id: FlowId) -> Result<Self> {
        let directory = open::find(domain, id)?;
        let flow = OpenFlow::open(&directory, id, Access::Read)?;
        let has_writer = directory.has_writer();
        if !directory.is_current() {
            return Err(open::not_found(id, directory.path()));
        }
        let (info, runtime) = (flow.info, flow.header.runtime());
        let intermittent = flow.header.extension().intermittent.load(Relaxed) != 0;
        flow.check_truncation()?;
        let state = match has_writer.map_err(|error| Error::io("test", directory.path(), error))? {
            false => FlowState::Writerless,
            true if intermittent || is_recent(&flow, &runtime) => FlowState::Live,
            true => FlowState::Stalled,
        };
        let definition = definition::read(&directory, definition::SAVE_TIMEOUT, &Interrupt::new())
            .ok()
            .and_then(|json| Definition::parse(json).ok());
        Ok(Self {
            info,
            runtime,
            state,
            intermittent,
            definition,
        })
    }
}

fn is_recent(flow: &OpenFlow, runtime: &Runtime) -> bool {
    let (rate, now) = (flow.info.rate, time::now());
    let timeout = SHORTEST_STALL.max(rate.time_of(3));
    // A stock audio writer leaves the write time alone, so only its head shows how recent it is.
    let own_head = flow.header.extension().own_head.load(Relaxed);
    let stock_audio_head = runtime
        .head
        .filter(|&head| matches!(flow.info.layout, Layout::Samples(_)) && head != own_head);
    now.saturating_sub(runtime.last_write) <= timeout
        || stock_audio_head.is_some_and(|head| rate.time_of(head).abs_diff(now) <= timeout)
}
