//! The columns that `ls` and `top` share.

use grainline_health::status::{Flow, State};
use grainline_media::units::span;

/// Stands in for what is not known.
pub const NOTHING: &str = "-";

pub fn state(flow: &Flow) -> String {
    <&str>::from(flow.state).to_owned()
}

pub fn media(flow: &Flow) -> String {
    flow.details
        .as_ref()
        .map_or(NOTHING, |details| &details.media)
        .to_owned()
}

pub fn latency(flow: &Flow) -> String {
    let details = flow.details.as_ref().filter(|_| flow.state != State::Gone);
    let latency = details.and_then(|details| details.latency_ms);
    latency.map_or(NOTHING.to_owned(), |milliseconds| span(milliseconds / 1e3))
}

pub fn lost(flow: &Flow) -> String {
    flow.details
        .as_ref()
        .map_or(NOTHING.to_owned(), |details| details.lost.to_string())
}

/// The label, cut to a length that suits a table, or what is wrong with the flow.
pub fn label(flow: &Flow) -> String {
    const LONGEST: usize = 120;
    let label = flow.details.as_ref().map_or("", |details| &details.label);
    match (&flow.error, label.char_indices().nth(LONGEST)) {
        (Some(error), _) => error.clone(),
        (None, Some((cut, _))) => format!("{}…", &label[..cut]),
        (None, None) => label.to_owned(),
    }
}
