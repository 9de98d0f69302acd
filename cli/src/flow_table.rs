//! A flow as people read it in `ls`, `info` and `top`.

use grainline::text::clip;
use grainline_health::status::{FlowHealth, State};
use grainline_media::units::span;

use crate::table;

/// Stands in for what is not known.
pub const NOTHING: &str = "-";

const LONGEST_LABEL: usize = 120;

/// One flow's row. A table shows some of its columns.
#[derive(Default)]
pub struct Cells {
    pub id: String,
    pub host: String,
    pub state: String,
    pub media: String,
    pub payload: String,
    pub rate: String,
    pub megabits: String,
    pub latency: String,
    pub lost: String,
    /// The label, or what is wrong with the flow.
    pub label: String,
}

impl Cells {
    pub fn of(flow: &FlowHealth) -> Self {
        let details = flow.details.as_ref();
        let latency = details.and_then(|details| details.latency_ms);
        let label = details.map_or("", |details| &details.label);
        Self {
            id: flow.id.to_string(),
            state: <&str>::from(flow.state).to_owned(),
            media: cell(details, |details| details.media.clone()),
            payload: cell(details, |details| details.payload.clone()),
            latency: cell(latency.filter(|_| flow.state != State::Gone), |ms| {
                span(ms / 1e3)
            }),
            lost: cell(details, |details| details.lost.to_string()),
            label: flow.error.clone().unwrap_or(short(label)),
            ..Self::default()
        }
    }

    fn get(&self, column: &str) -> &str {
        match column {
            "ID" => &self.id,
            "HOST" => &self.host,
            "STATE" => &self.state,
            "MEDIA" => &self.media,
            "PAYLOAD" => &self.payload,
            "RATE" => &self.rate,
            "MBIT/S" => &self.megabits,
            "LATENCY" => &self.latency,
            "LOST" => &self.lost,
            _ => &self.label,
        }
    }
}

/// A heading, and a line for each flow.
pub fn lines(heading: &str, flows: &[Cells], whole_ids: bool) -> Vec<String> {
    let row = |flow: &Cells| {
        let mut row = Vec::from_iter(heading.split(',').map(|name| flow.get(name).to_owned()));
        row[0].truncate(if whole_ids { 36 } else { 8 });
        row
    };
    table::headed(heading, flows.iter().map(row))
}

pub fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(NOTHING.into(), show)
}

pub fn figure(value: Option<f64>) -> String {
    cell(value, |value| {
        format!("{value:.*}", usize::from(value < 1e3))
    })
}

/// A label, cut to a length that suits a table.
pub fn short(label: &str) -> String {
    match clip(label, LONGEST_LABEL) {
        short if short.len() < label.len() => format!("{short}…"),
        whole => whole.into(),
    }
}
