//! A flow as people read it in `ls`, `info` and `top`.

use grainline::text::clip;
use grainline_health::status::{Details, Flow, State};
use grainline_media::units::span;

/// Stands in for what is not known.
pub const NOTHING: &str = "-";

pub struct Cells {
    pub state: String,
    pub media: String,
    pub payload: String,
    pub latency: String,
    pub lost: String,
    /// The label, cut to a length that suits a table, or what is wrong with the flow.
    pub label: String,
}

impl Cells {
    pub fn of(flow: &Flow) -> Self {
        const LONGEST_LABEL: usize = 120;
        let details = flow.details.as_ref();
        let cell = |text: fn(&Details) -> String| details.map_or(NOTHING.to_owned(), text);
        let latency = details.and_then(|details| details.latency_ms);
        let latency = latency.filter(|_| flow.state != State::Gone);
        let label = details.map_or("", |details| &details.label);
        let short = clip(label, LONGEST_LABEL);
        let ellipsis = if short.len() < label.len() { "…" } else { "" };
        Self {
            state: <&str>::from(flow.state).to_owned(),
            media: cell(|details| details.media.clone()),
            payload: cell(|details| details.payload.clone()),
            latency: latency.map_or(NOTHING.to_owned(), |milliseconds| span(milliseconds / 1e3)),
            lost: cell(|details| details.lost.to_string()),
            label: flow.error.clone().unwrap_or(format!("{short}{ellipsis}")),
        }
    }
}
