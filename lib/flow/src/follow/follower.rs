//! The follower's life: waiting for the flow, finding its place in it, and starting over.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::event::{Event, Skip, SkipCause};
use super::step;
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::interrupt::Interrupt;
use crate::node::NodeFolder;
use crate::rate::Rate;
use crate::reader::Reader;
use crate::reader::options::ReaderOptions;
use crate::reader::state::Miss;

const ATTACH_INTERVAL: Duration = Duration::from_millis(10);
/// How often the host's node is asked for a flow that is absent.
const REQUEST_INTERVAL: Duration = Duration::from_millis(200);
/// A flow looks damaged while stock MXL deletes it file by file.
const DAMAGE_TIMEOUT: Duration = Duration::from_millis(500);

/// Where a follower starts in a flow that is already running.
/// A flow that starts, or starts again, while it is followed is always read from its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the latest grain or batch of samples.
    #[default]
    Head,
    /// At the oldest that the ring still holds.
    Oldest,
}

/// Reads a flow in order. It waits for the flow to exist, outlasts restarts of its writer, and
/// reports whatever it has to skip. Make one with [`Domain::follow`](crate::Domain::follow).
///
/// ```no_run
/// # use std::time::Duration;
/// # use grainline::{Domain, Event, FlowId};
/// let mut follower = Domain::open("/dev/shm/studio")?.follow(FlowId::from_name("camera 1"));
/// while let Some(event) = follower.next(Duration::from_secs(5))? {
///     match event {
///         Event::Grain(grain) => println!("grain {} has {} bytes", grain.index(), grain.len()),
///         Event::Skipped(skip) => println!("lost {} grains: {}", skip.count, skip.cause),
///         _ => {}
///     }
/// }
/// # Ok::<(), grainline::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Follower {
    domain: PathBuf,
    id: FlowId,
    start: Start,
    options: ReaderOptions,
    interrupt: Interrupt,
    batch: Option<usize>,
    reader: Option<Reader>,
    /// `None` until the attached flow has a commit.
    next: Option<u64>,
    /// Where the last flow left off.
    resume: Option<(Rate, u64)>,
    has_reported: bool,
    damaged_since: Option<Instant>,
    requested_at: Option<Instant>,
    skipped: u64,
}

impl Follower {
    pub(crate) fn new(domain: PathBuf, id: FlowId) -> Self {
        let interrupt = Interrupt::new();
        Self {
            domain,
            id,
            start: Start::Head,
            options: ReaderOptions::new().interrupt(interrupt.clone()),
            interrupt,
            batch: None,
            reader: None,
            next: None,
            resume: None,
            has_reported: false,
            damaged_since: None,
            requested_at: None,
            skipped: 0,
        }
    }

    /// Sets where to start.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Sets the options of the readers that it opens.
    pub fn options(mut self, mut options: ReaderOptions) -> Self {
        self.interrupt = options.interrupt.get_or_insert(self.interrupt).clone();
        self.options = options;
        self
    }

    /// Delivers audio in windows of this many samples, up to a quarter of the ring. Otherwise a
    /// window holds whatever has been committed. The window before a gap may be short, and a last,
    /// short batch of a flow is not delivered.
    pub fn batch(mut self, samples: usize) -> Self {
        self.batch = Some(samples);
        self
    }

    /// The switch that ends this follower's waits.
    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// The reader in use, between [`Event::Attached`] and [`Event::Detached`].
    pub fn reader(&self) -> Option<&Reader> {
        self.reader.as_ref()
    }

    /// How many grains or samples it has reported as skipped.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Waits up to `timeout` for the next event; `None` if there was none. It can be called again after an error.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let result = match self.reader.take() {
            None => self.attach(timeout),
            Some(reader) => {
                let result = self.advance(&reader, timeout);
                if let Err(Error::Gone { .. } | Error::Damaged { .. }) = result {
                    self.resume = self
                        .next
                        .take()
                        .map(|next| (reader.info().rate, next))
                        .or(self.resume);
                    self.start = Start::Oldest;
                    return Ok(Some(Event::Detached));
                }
                self.reader = Some(reader);
                result
            }
        };
        match result {
            Err(Error::TooEarly { .. } | Error::NotFound { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    fn attach(&mut self, timeout: Duration) -> Result<Event> {
        let began = Instant::now();
        loop {
            match Reader::open(&self.domain, self.id, &self.options) {
                Ok(reader) => {
                    (self.damaged_since, self.has_reported) = (None, false);
                    if reader.head().is_none() {
                        self.start = Start::Oldest;
                    }
                    return Ok(Event::Attached(*self.reader.insert(reader).info()));
                }
                Err(Error::NotFound { .. } | Error::Gone { .. }) => {
                    self.damaged_since = None;
                    self.request();
                }
                Err(Error::Damaged { .. })
                    if self
                        .damaged_since
                        .get_or_insert_with(Instant::now)
                        .elapsed()
                        < DAMAGE_TIMEOUT => {}
                Err(error) => return Err(error),
            }
            self.start = Start::Oldest;
            let left = timeout.saturating_sub(began.elapsed());
            if left.is_zero() {
                return Err(Error::NotFound {
                    flow: self.id,
                    domain: self.domain.clone(),
                    refusal: None,
                });
            }
            self.interrupt.sleep(left.min(ATTACH_INTERVAL))?;
        }
    }

    fn request(&mut self) {
        let is_due = |at: Instant| at.elapsed() >= REQUEST_INTERVAL;
        if self.options.fetch && self.requested_at.is_none_or(is_due) {
            self.requested_at = Some(Instant::now());
            NodeFolder::of(&self.domain).request(self.id);
        }
    }

    fn advance(&mut self, reader: &Reader, mut timeout: Duration) -> Result<Event> {
        loop {
            let next = match self.next {
                Some(next) => next,
                None => {
                    let began = Instant::now();
                    let first = reader
                        .state()
                        .wait(0, timeout, || self.first_index(reader).ok_or(Miss::Early))?;
                    timeout = timeout.saturating_sub(began.elapsed());
                    self.next = Some(first);
                    match self
                        .resume
                        .take()
                        .filter(|(rate, _)| *rate == reader.info().rate)
                    {
                        Some((_, left_off)) if left_off < first => {
                            let skip = Skip {
                                first: left_off,
                                count: first - left_off,
                                cause: SkipCause::Restart,
                            };
                            return Ok(self.account(Event::Skipped(skip)));
                        }
                        Some((_, left_off)) if left_off > first => {
                            return Ok(self.account(Event::Rewound { to: first }));
                        }
                        Some(_) => self.has_reported = true,
                        None => {}
                    }
                    first
                }
            };
            let event = match reader {
                Reader::Grains(reader) => step::next_grain(reader, next, timeout)?,
                Reader::Samples(reader) => step::next_samples(reader, next, self.batch, timeout)?,
            };
            // The oldest media can leave the ring before it is first read, or lie in a gap. Nothing is lost yet.
            let later_start = match &event {
                Event::Skipped(skip) if !self.has_reported => match skip.cause {
                    SkipCause::Overrun => self.first_index(reader),
                    SkipCause::Outage => Some(skip.first + skip.count),
                    _ => None,
                },
                _ => None,
            };
            match later_start.filter(|&first| first > next) {
                Some(first) => self.next = Some(first),
                None => return Ok(self.account(event)),
            }
        }
    }

    fn first_index(&self, reader: &Reader) -> Option<u64> {
        let head = step::real_head(reader.head()?).ok()?;
        Some(match (self.start, reader) {
            (Start::Oldest, _) => reader.oldest().unwrap_or(head),
            (Start::Head, Reader::Grains(_)) => head,
            (Start::Head, Reader::Samples(reader)) => step::latest_samples(reader, self.batch),
        })
    }

    fn account(&mut self, event: Event) -> Event {
        self.has_reported = true;
        self.next = match &event {
            Event::Grain(grain) => Some(grain.index().saturating_add(1)),
            Event::Samples(window) => Some(window.end()),
            Event::Skipped(skip) => {
                self.skipped = self.skipped.saturating_add(skip.count);
                Some(skip.first.saturating_add(skip.count))
            }
            Event::Rewound { to } => Some(*to),
            Event::Attached(_) | Event::Detached => self.next,
        };
        event
    }
}
