//! What readers of grains and of samples have in common, and a reader of either kind.

pub(crate) mod options;
pub(crate) mod state;
mod wait;

use std::path::Path;
use std::time::{Duration, Instant};

use crate::common_methods::reader_methods;
use crate::error::{Error, Result, not_grains, not_samples};
use crate::grain::GrainReader;
use crate::id::FlowId;
use crate::node::{Answer, FETCH_TIMEOUT, NodeFolder};
use crate::payload::{DeviceRing, Opener};
use crate::reader::options::ReaderOptions;
use crate::reader::state::ReaderState;
use crate::samples::SampleReader;
use crate::shm::mapping::Access;
use crate::store::names;
use crate::store::open::{self, OpenFlow, Ring};

/// A reader of any flow.
#[derive(Clone, Debug)]
pub enum Reader {
    /// Of video or data.
    Grains(GrainReader),
    /// Of audio.
    Samples(SampleReader),
}

impl Reader {
    /// Opens a flow, or has the node fetch it and waits until it has media.
    pub(crate) fn open_or_fetch(
        domain: &Path,
        id: FlowId,
        options: &ReaderOptions,
    ) -> Result<Self> {
        let mut opened = Self::open(domain, id, options);
        let is_absent =
            |opened: &_| matches!(opened, Err(Error::NotFound { .. } | Error::Gone { .. }));
        if !options.fetch || !is_absent(&opened) {
            return opened;
        }
        let not_fetched = |reason: &str| Error::NotFound {
            flow: id,
            domain: domain.into(),
            refusal: Some(reason.into()),
        };
        let (began, interrupt) = (
            Instant::now(),
            options.interrupt.clone().unwrap_or_default(),
        );
        let is_live = match NodeFolder::of(domain).ask(id, &interrupt)? {
            Answer::Unknown => return opened,
            Answer::Refused(reason) => return Err(not_fetched(&reason)),
            answer => answer == Answer::Live,
        };
        loop {
            let is_late = began.elapsed() > FETCH_TIMEOUT;
            match &opened {
                Ok(reader) if is_live && reader.head().is_none() && !is_late => {}
                absent if is_absent(absent) && is_late => {
                    return Err(not_fetched("it has not come in time; see the node's log"));
                }
                absent if is_absent(absent) => opened = Self::open(domain, id, options),
                _ => return opened,
            }
            interrupt.sleep(Duration::from_millis(1))?;
        }
    }

    pub(crate) fn open(domain: &Path, id: FlowId, options: &ReaderOptions) -> Result<Self> {
        let directory = open::find(domain, id)?;
        let flow = OpenFlow::open(&directory, id, Access::Read)?;
        // A deletion moves the directory away before it sets the mark.
        if flow.header.is_marked_deleted() && directory.is_current() {
            return Err(Error::damaged(id, "it is marked as deleted"));
        }
        if flow.info.is_on_device() && directory.has_writer().is_ok_and(|live| !live) {
            return Err(Error::Gone { flow: id });
        }
        let interrupt = options.interrupt.clone().unwrap_or_default();
        let ring = flow.ring(&directory, Access::Read, |layout| {
            let watched = flow.clone();
            let opener = Opener::Reader {
                choice: options.device,
                interrupt: interrupt.clone(),
                is_gone: Box::new(move || watched.has_ended()),
            };
            DeviceRing::open(&flow.info, &directory, layout, opener)
        })?;
        let mut state = ReaderState::new(flow, options, interrupt);
        if options.fetch && directory.contains(names::REPLICA_MARKER) {
            let node = NodeFolder::of(domain);
            state.hold = node.hold(id);
            // Nobody may be filling it any more.
            node.request(id);
        }
        Ok(match ring {
            Ring::Grains(ring) => GrainReader::new(state, ring).into(),
            Ring::Samples(ring) => SampleReader::new(state, ring).into(),
        })
    }

    pub(crate) fn state(&self) -> &ReaderState {
        match self {
            Self::Grains(reader) => reader.state(),
            Self::Samples(reader) => reader.state(),
        }
    }

    reader_methods!();

    /// The index of the oldest grain or sample that can be read.
    pub fn oldest(&self) -> Option<u64> {
        match self {
            Self::Grains(reader) => reader.oldest(),
            Self::Samples(reader) => reader.oldest(),
        }
    }

    /// The grain reader, or [`Error::WrongKind`].
    pub fn into_grains(self) -> Result<GrainReader> {
        match self {
            Self::Grains(reader) => Ok(reader),
            Self::Samples(reader) => Err(not_grains(reader.id())),
        }
    }

    /// The sample reader, or [`Error::WrongKind`].
    pub fn into_samples(self) -> Result<SampleReader> {
        match self {
            Self::Samples(reader) => Ok(reader),
            Self::Grains(reader) => Err(not_samples(reader.id())),
        }
    }
}

impl From<GrainReader> for Reader {
    fn from(reader: GrainReader) -> Self {
        Self::Grains(reader)
    }
}

impl From<SampleReader> for Reader {
    fn from(reader: SampleReader) -> Self {
        Self::Samples(reader)
    }
}
