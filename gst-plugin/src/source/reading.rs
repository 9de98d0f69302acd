//! Following a flow, one buffer's worth at a time.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{
    Definition, Error, Event, Follower, Grain, Interrupt, Reader, ReaderOptions, SkipCause, Window,
};

use super::settings::Settings;
use super::stream::{Content, Stream};
use crate::messages::failure;

/// The longest wait, after which the source may have silence to send or something to report.
const WAIT: Duration = Duration::from_millis(100);
/// How often the stored definition is read again.
const REREAD: Duration = Duration::from_secs(1);

pub(super) enum Step {
    Attached(Arc<Stream>),
    /// Someone has edited the colour, aspect or channel layout in the flow's definition.
    Redefined(Arc<Stream>),
    /// There is no such flow, or no longer.
    Absent,
    /// Nothing has been committed for a while.
    Idle,
    Interrupted,
    Media(Arc<Stream>, Piece),
    Skipped(Arc<Stream>, Range<u64>, SkipCause),
    /// The writer went back in time.
    Rewound,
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
    /// The stored definition, and when it was read.
    definition: Option<(Definition, Instant)>,
    /// Whether the last media was committed only after the source had asked for it.
    pub(super) waited: bool,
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
            definition: None,
            waited: false,
        }
    }

    pub(super) fn next(&mut self) -> Result<Step, gst::ErrorMessage> {
        if let Some(stream) = self.redefine() {
            return Ok(Step::Redefined(stream));
        }
        loop {
            let mut event = self.follower.next(Duration::ZERO);
            self.waited = matches!(event, Ok(None));
            if self.waited {
                event = self.follower.next(WAIT);
            }
            let event = match event {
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
                    None => {
                        let index = second.index();
                        Step::Skipped(stream, index..index + 1, SkipCause::Incomplete)
                    }
                },
                (Event::Samples(window), Some(stream)) => {
                    Step::Media(stream, Piece::Samples(window))
                }
                (Event::Skipped(skip), Some(stream)) => {
                    let end = skip.first.saturating_add(skip.count);
                    Step::Skipped(stream, skip.first..end, skip.cause)
                }
                (Event::Rewound { .. }, _) => Step::Rewound,
                _ => continue,
            });
        }
    }

    /// The end of what the writer has committed, as an index.
    pub(super) fn committed(&self) -> Option<u64> {
        let reader = self.follower.reader()?;
        let is_of_grains = matches!(reader, Reader::Grains(_));
        Some(reader.head()?.saturating_add(is_of_grains.into()))
    }

    fn redefine(&mut self) -> Option<Arc<Stream>> {
        let (known, read) = self.definition.as_mut()?;
        (read.elapsed() > REREAD).then_some(())?;
        *read = Instant::now();
        let reader = self.follower.reader()?;
        let edited = self.settings.domain.edited_definition(known)?;
        std::mem::replace(known, edited).difference(known)?;
        // A replacement's definition can be there before the follower has left the old flow.
        let stream = Stream::new(reader, known, &self.settings)
            .ok()
            .filter(|_| !reader.is_gone())?;
        Some(self.stream.insert(Arc::new(stream)).clone())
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
        let described = reader.definition().map_err(failure).and_then(|definition| {
            let (definition, _) = self.definition.insert((definition, Instant::now()));
            Stream::new(reader, definition, &self.settings)
        });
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
