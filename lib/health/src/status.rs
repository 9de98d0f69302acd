//! What a flow is and how it is doing. Looking does not count as a read.
//!
//! The field names are those of the command's JSON output.

use std::time::Instant;

use anyhow::Result;
use grainline::{
    Address, Domain, Error, FlowId, FlowState, FlowStatus, Layout, Media, Reader, time,
};
use grainline_media::explain_damage;
use grainline_media::shorthand::{self, per_second};
use serde::Serialize;

/// A flow's health in one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum State {
    /// A writer is committing.
    Live,
    /// A writer holds the flow but has stopped committing.
    Stalled,
    /// No writer holds the flow.
    Writerless,
    /// The flow cannot be opened.
    Damaged,
    /// The flow was there a moment ago.
    Gone,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::Live => "live",
            State::Stalled => "stalled",
            State::Writerless => "writerless",
            State::Damaged => "damaged",
            State::Gone => "gone",
        }
    }
}

/// One flow of a domain.
#[derive(Debug, Clone, Serialize)]
pub struct Flow {
    /// Its id.
    pub id: FlowId,
    /// Its `mxl://` address.
    pub address: String,
    /// Its health.
    pub state: State,
    /// What is wrong with a damaged flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Everything else, unless the flow is too damaged to tell.
    #[serde(flatten)]
    pub details: Option<Details>,
}

/// A flow's description and counters.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "docs/command.md describes each field")]
pub struct Details {
    pub label: String,
    pub description: String,
    pub group_hints: Vec<String>,
    pub format: String,
    pub media_type: Option<&'static str>,
    pub media: String,
    pub rate: String,
    #[serde(flatten)]
    pub picture: Option<Picture>,
    #[serde(flatten)]
    pub ring: Ring,
    pub history_ms: f64,
    pub ring_bytes: u64,
    pub payload: String,
    pub device_index: Option<u32>,
    pub head: Option<u64>,
    pub latency_ms: Option<f64>,
    pub lost: u64,
    pub last_write_ns: u64,
    pub last_read_ns: u64,
    /// When the counters were read. A long listing takes too long to have one time.
    #[serde(skip)]
    pub(crate) observed: Instant,
}

/// The picture of a video flow.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "docs/command.md describes each field")]
pub struct Picture {
    pub width: u32,
    pub height: u32,
    pub interlace_mode: String,
    pub colorspace: Option<String>,
}

/// The shape of a ring.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "docs/command.md describes each field")]
pub enum Ring {
    Grains {
        slots: u32,
        grain_size: usize,
        slices: u16,
    },
    Samples {
        channels: u32,
        ring_samples: u32,
        sample_size: u32,
    },
}

impl Ring {
    /// The bytes of one grain, or of one sample on every channel.
    pub fn bytes_per_index(self) -> u64 {
        match self {
            Self::Grains { grain_size, .. } => grain_size as u64,
            Self::Samples {
                channels,
                sample_size,
                ..
            } => u64::from(channels) * u64::from(sample_size),
        }
    }
}

/// Describes every flow, ordered by group hint. One that cannot be opened is listed as damaged.
pub fn list(domain: &Domain) -> Result<Vec<Flow>> {
    list_checking(domain, |_| true)
}

/// As [`list`], but opens a flow's whole ring only where `thorough` says so.
pub(crate) fn list_checking(
    domain: &Domain,
    thorough: impl Fn(FlowId) -> bool,
) -> Result<Vec<Flow>> {
    let flows = domain.flows()?.into_iter();
    let mut flows: Vec<Flow> = flows
        .filter_map(|id| look(domain, id, thorough(id)).ok())
        .collect();
    sort(&mut flows);
    Ok(flows)
}

pub(crate) fn sort(flows: &mut [Flow]) {
    flows.sort_by_cached_key(|flow| {
        let details = flow.details.as_ref();
        (
            details.and_then(|details| details.group_hints.first().cloned()),
            flow.id,
        )
    });
}

/// Describes one flow. The only error is that there is none.
pub fn describe(domain: &Domain, id: FlowId) -> Result<Flow> {
    Ok(look(domain, id, true)?)
}

fn look(domain: &Domain, id: FlowId, thorough: bool) -> grainline::Result<Flow> {
    let mut flow = Flow {
        id,
        address: Address::new(domain.path(), [id]).to_string(),
        state: State::Damaged,
        error: None,
        details: None,
    };
    let checked = domain.status(id).and_then(|status| {
        let details = flow.details.insert(details(&status));
        if status.definition.is_none() {
            domain.definition(id)?;
        }
        // Only the ring knows its backend's name. Opening it imports nothing, so needs no GPU.
        match (thorough || details.device_index.is_some()).then(|| domain.reader(id)) {
            Some(Err(damage @ Error::Damaged { .. })) => return Err(damage),
            Some(Ok(Reader::Grains(reader))) => {
                if let Some(ring) = reader.device_ring() {
                    ring.backend().clone_into(&mut details.payload);
                }
            }
            _ => {}
        }
        Ok(status.state)
    });
    match checked {
        Ok(FlowState::Live) => flow.state = State::Live,
        Ok(FlowState::Writerless) => flow.state = State::Writerless,
        Ok(_) => flow.state = State::Stalled,
        Err(missing @ (Error::NotFound { .. } | Error::Gone { .. })) => return Err(missing),
        Err(error) => flow.error = Some(explain_damage(id, error).to_string()),
    }
    Ok(flow)
}

fn details(status: &FlowStatus) -> Details {
    let (info, runtime, definition) = (&status.info, &status.runtime, status.definition.as_ref());
    let (ring, length, readable) = match info.layout {
        Layout::Grains(layout) => {
            let (slots, grain_size, slices) =
                (layout.slots, layout.grain_size, layout.total_slices);
            (
                Ring::Grains {
                    slots,
                    grain_size,
                    slices,
                },
                slots,
                slots,
            )
        }
        Layout::Samples(layout) => {
            let (channels, ring_samples, sample_size) =
                (layout.channels, layout.ring_len, layout.sample_size);
            (
                Ring::Samples {
                    channels,
                    ring_samples,
                    sample_size,
                },
                ring_samples,
                ring_samples / 2,
            )
        }
    };
    let picture = definition.and_then(|definition| match *definition.media() {
        Media::Video {
            width,
            height,
            interlace,
            ..
        } => Some(Picture {
            width,
            height,
            interlace_mode: interlace.to_string(),
            colorspace: definition.colorspace().map(str::to_owned),
        }),
        _ => None,
    });
    let age = |index| (i128::from(time::now()) - i128::from(info.rate.time_of(index))) / 1000;
    Details {
        label: definition
            .map_or("", |definition| definition.label())
            .to_owned(),
        description: definition
            .map_or("", |definition| definition.description())
            .to_owned(),
        group_hints: definition.map_or(Vec::new(), |definition| definition.group_hints().to_vec()),
        format: info.format.to_string(),
        media_type: definition.map(|definition| definition.media().media_type()),
        media: definition.map_or(info.format.to_string(), shorthand::describe),
        rate: info.rate.to_string(),
        picture,
        ring,
        history_ms: (1e6 * f64::from(readable) / per_second(info.rate)).round() / 1e3,
        ring_bytes: ring.bytes_per_index().saturating_mul(length.into()),
        payload: if info.device_index.is_some() {
            "device"
        } else {
            "host"
        }
        .to_owned(),
        device_index: info.device_index,
        head: runtime.head,
        latency_ms: runtime.head.map(|head| age(head) as f64 / 1e3),
        lost: runtime.lost,
        last_write_ns: runtime.last_write,
        last_read_ns: runtime.last_read,
        observed: Instant::now(),
    }
}
