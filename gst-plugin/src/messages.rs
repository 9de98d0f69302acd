//! The errors and warnings that the elements post.

use std::fmt::Display;
use std::time::{Duration, Instant};

use grainline::Error;
use gst::prelude::*;
use parking_lot::Mutex;

pub(crate) fn bad_settings(reason: impl Display) -> gst::ErrorMessage {
    gst::error_msg!(gst::ResourceError::Settings, ("{reason}"))
}

pub(crate) fn bad_format(reason: impl Display) -> gst::ErrorMessage {
    gst::error_msg!(gst::StreamError::Format, ("{reason}"))
}

/// The library's text, which names the flow and the remedy, under GStreamer's nearest code.
pub(crate) fn failure(error: impl Into<Error>) -> gst::ErrorMessage {
    let error = error.into();
    let code = match error {
        Error::Domain { .. } | Error::NotFound { .. } => gst::ResourceError::NotFound,
        Error::Exclusive { .. } | Error::Conflict { .. } => gst::ResourceError::Busy,
        Error::NoSpace { .. } => gst::ResourceError::NoSpaceLeft,
        Error::ReadOnlyDomain { .. } => gst::ResourceError::OpenWrite,
        Error::Definition { .. } | Error::Options { .. } | Error::InvalidArgument { .. } => {
            gst::ResourceError::Settings
        }
        _ => gst::ResourceError::Failed,
    };
    gst::error_msg!(code, ("{error}"))
}

/// One kind of warning, posted at most every few seconds however often its cause recurs.
#[derive(Default)]
pub(crate) struct Warning(Mutex<Option<Instant>>);

impl Warning {
    const INTERVAL: Duration = Duration::from_secs(5);

    pub(crate) fn post(&self, element: &impl IsA<gst::Element>, text: impl Display) {
        let mut last = self.0.lock();
        if last.is_none_or(|last| last.elapsed() >= Self::INTERVAL) {
            *last = Some(Instant::now());
            drop(last);
            gst::element_warning!(element, gst::StreamError::Failed, ("{text}"));
        }
    }
}
