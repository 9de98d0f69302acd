//! What a flow is and how it is doing. Looking does not count as a read.
//!
//! The field names are those of the command's JSON output.

use std::time::Instant;

use anyhow::Result;
use grainline::{
    Address, Definition, Domain, Error, FlowId, FlowState, FlowStatus, Layout, Media, Reader,
    ReaderOptions, time,
};
use grainline_media::{explain_damage, history, shorthand};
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
pub struct FlowHealth {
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

impl FlowHealth {
    pub(crate) fn rank(&self) -> (Option<String>, FlowId) {
        let hints = self.details.as_ref().map(|details| &details.group_hints);
        (hints.and_then(|hints| hints.first().cloned()), self.id)
    }
}

/// A flow's description and counters.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "docs/command.md describes each field")]
pub struct Details {
    pub label: String,
    pub description: String,
    pub group_hints: Vec<String>,
    pub format: String,
    pub media_type: &'static str,
    pub media: String,
    pub rate: String,
    #[serde(flatten)]
    pub picture: Option<VideoDetails>,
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
    /// The bytes of one grain, or of one sample on every channel.
    #[serde(skip)]
    pub(crate) bytes_per_index: u64,
}

/// The picture of a video flow.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "docs/command.md describes each field")]
pub struct VideoDetails {
    pub width: u32,
    pub height: u32,
    pub interlace_mode: String,
    pub colorspace: Option<String>,
    pub range: String,
    pub pixel_aspect: String,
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

/// Describes the flows that are `selected`, or all if none is, ordered by group hint. A flow's
/// whole ring is opened, to look for damage, only where `thorough` says so.
pub fn list(
    domain: &Domain,
    selected: &[FlowId],
    thorough: impl Fn(FlowId) -> bool,
) -> Result<Vec<FlowHealth>> {
    let ids = domain.flows()?.into_iter();
    let ids = ids.filter(|id| selected.is_empty() || selected.contains(id));
    let mut flows: Vec<_> = ids.flat_map(|id| look(domain, id, thorough(id))).collect();
    flows.sort_by_cached_key(FlowHealth::rank);
    Ok(flows)
}

/// Describes one flow. The only error is that there is none.
pub fn describe(domain: &Domain, id: FlowId) -> Result<FlowHealth> {
    Ok(look(domain, id, true)?)
}

fn look(domain: &Domain, id: FlowId, thorough: bool) -> grainline::Result<FlowHealth> {
    let mut flow = FlowHealth {
        id,
        address: Address::new(domain.path(), [id]).to_string(),
        state: State::Damaged,
        error: None,
        details: None,
    };
    let checked = domain.status(id).and_then(|status| {
        let definition = status.definition.clone();
        let definition = definition.map_or_else(|| domain.definition(id), Ok)?;
        let details = flow.details.insert(details(&status, &definition));
        let open = || domain.reader_with(id, &ReaderOptions::new().fetch(false));
        // Only the ring knows its backend's name. Opening it imports nothing, so needs no GPU.
        match (thorough || details.device_index.is_some()).then(open) {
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

fn details(status: &FlowStatus, definition: &Definition) -> Details {
    let (info, runtime) = (&status.info, &status.runtime);
    let (ring, length, bytes_per_index) = match info.layout {
        Layout::Grains(layout) => {
            let ring = Ring::Grains {
                slots: layout.slots,
                grain_size: layout.grain_size,
                slices: layout.total_slices,
            };
            (ring, layout.slots, layout.grain_size as u64)
        }
        Layout::Samples(layout) => {
            let ring = Ring::Samples {
                channels: layout.channels,
                ring_samples: layout.ring_len,
                sample_size: layout.sample_size,
            };
            (
                ring,
                layout.ring_len,
                u64::from(layout.channels) * u64::from(layout.sample_size),
            )
        }
    };
    let age_us = |index| (i128::from(time::now()) - i128::from(info.rate.time_of(index))) / 1000;
    // The indices of an intermittent flow count steps, not time.
    let timed_head = runtime.head.filter(|_| !status.intermittent);
    Details {
        label: definition.label().to_owned(),
        description: definition.description().to_owned(),
        group_hints: definition.group_hints().to_vec(),
        format: info.format.to_string(),
        media_type: definition.media().media_type(),
        media: shorthand::describe(definition),
        rate: info.rate.to_string(),
        picture: picture(definition),
        ring,
        history_ms: (history(info).as_secs_f64() * 1e6).round() / 1e3,
        ring_bytes: bytes_per_index.saturating_mul(length.into()),
        payload: info.device_index.map_or("host", |_| "device").to_owned(),
        device_index: info.device_index,
        head: runtime.head,
        latency_ms: timed_head.map(|head| age_us(head) as f64 / 1e3),
        lost: runtime.lost,
        last_write_ns: runtime.last_write,
        last_read_ns: runtime.last_read,
        observed: Instant::now(),
        bytes_per_index,
    }
}

fn picture(definition: &Definition) -> Option<VideoDetails> {
    let Media::Video {
        width,
        height,
        interlace,
        ..
    } = *definition.media()
    else {
        return None;
    };
    let (wide, high) = definition.pixel_aspect();
    Some(VideoDetails {
        width,
        height,
        interlace_mode: interlace.to_string(),
        colorspace: definition.colorspace().map(str::to_owned),
        range: definition.colorimetry()?.range().to_string(),
        pixel_aspect: format!("{wide}:{high}"),
    })
}
