//! Following a flow, one buffer's worth at a time.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use grainline::{
    Error, Event, Follower, Grain, Interrupt, Reader, ReaderOptions, SkipCause, Window,
};

use super::settings::Settings;
use super::stream::{Content, Stream};
use crate::element::failure;

/// How often a waiting source looks up to see whether it has something to report.
const LOOK_UP: Duration = Duration::from_millis(250);

pub(super) enum Step {
    Attached(Arc<Stream>),
    /// There is no such flow, or no longer.
    Absent,
    /// Nothing has been committed for a while.
    Idle,
    Interrupted,
    Media(Arc<Stream>, Piece),
    /// The writer gave no media for these indices.
    Invalid(Arc<Stream>, Range<u64>),
    /// This many indices went by unread. It is 0 when the writer went back.
    Lost(u64),
}

/// The media of one buffer, still in the ring.
pub(super) enum Piece {
    /// A frame, or ancillary data.
    Grain(Grain),
    Fields([Grain; 2]),
    Samples(Window),
}

impl Piece {
    pub(super) fn indices(&self) -> Range<u64> {
        match self {
            Self::Grain(grain) => grain.index()..grain.index().saturating_add(1),
            Self::Fields([first, second]) => first.index()..second.index().saturating_add(1),
            Self::Samples(window) => window.start()..window.end(),
        }
    }
}

pub(super) struct Reading {
    pub(super) settings: Settings,
    follower: Follower,
    stream: Option<Arc<Stream>>,
}

impl Reading {
    pub(super) fn new(settings: Settings, interrupt: Interrupt) -> Self {
        let follower = settings
            .domain
            .follow(settings.id)
            .options(ReaderOptions::new().interrupt(interrupt));
        Self {
            settings,
            follower,
            stream: None,
        }
    }

    pub(super) fn next(&mut self) -> Result<Step, gst::ErrorMessage> {
        loop {
            let event = match self.follower.next(LOOK_UP) {
                Ok(Some(event)) => event,
                Ok(None) if self.follower.reader().is_none() => return Ok(Step::Absent),
                Ok(None) => return Ok(Step::Idle),
                Err(Error::Interrupted) => return Ok(Step::Interrupted),
                Err(error) => return Err(failure(error)),
            };
            return Ok(match (event, self.stream.clone()) {
                (Event::Attached(_), _) => self.attach()?,
                (Event::Detached, _) => {
                    self.stream = None;
                    Step::Absent
                }
                (Event::Grain(grain), Some(stream)) if stream.step == 1 => {
                    Step::Media(stream, Piece::Grain(grain))
                }
                (Event::Grain(field), Some(_)) if field.index().is_multiple_of(2) => continue,
                (Event::Grain(second), Some(stream)) => match self.field_before(&second) {
                    Some(first) => Step::Media(stream, Piece::Fields([first, second])),
                    None => Step::Lost(1),
                },
                (Event::Samples(window), Some(stream)) => {
                    Step::Media(stream, Piece::Samples(window))
                }
                (Event::Skipped(skip), Some(stream)) => match skip.cause {
                    SkipCause::Invalid | SkipCause::Incomplete => {
                        Step::Invalid(stream, skip.first..skip.first.saturating_add(skip.count))
                    }
                    _ => Step::Lost(skip.count),
                },
                (Event::Rewound { .. }, _) => Step::Lost(0),
                _ => continue,
            });
        }
    }

    fn field_before(&self, second: &Grain) -> Option<Grain> {
        let Reader::Grains(reader) = self.follower.reader()? else {
            return None;
        };
        reader
            .try_get(second.index() - 1)
            .ok()
            .filter(|first| first.is_complete() && !first.is_invalid())
    }

    fn attach(&mut self) -> Result<Step, gst::ErrorMessage> {
        self.stream = None;
        let Some(reader) = self.follower.reader() else {
            return Ok(Step::Absent);
        };
        let described = reader
            .definition()
            .map_err(failure)
            .and_then(|definition| Stream::new(reader, &definition, &self.settings));
        let stream = match described {
            Ok(stream) => Arc::new(stream),
            // The follower will find its successor.
            Err(_) if reader.is_gone() => return Ok(Step::Absent),
            Err(error) => return Err(error),
        };
        if let Content::Audio { .. } = stream.content {
            let idle = self.settings.domain.follow(self.settings.id);
            self.follower = std::mem::replace(&mut self.follower, idle).batch(stream.step as usize);
        }
        self.stream = Some(stream.clone());
        Ok(Step::Attached(stream))
    }
}
