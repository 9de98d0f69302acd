//! One source of a route: whether it delivers, and what it has for an index.

use std::time::{Duration, Instant};

use grainline::{Definition, Domain, Error, Reader};

use crate::RouteSource;
use crate::fetch::{Key, key, place};

/// How late a commit may be, at least, before its source has failed.
const LEAST_TOLERANCE: Duration = Duration::from_millis(15);
/// The same for audio, whose commits are short and uneven.
const AUDIO_TOLERANCE: Duration = Duration::from_millis(30);
/// A source that is silent for this long is reported as such.
const REPORTED_AFTER: Duration = Duration::from_millis(500);
/// A source that runs this far behind the destination is followed back, and not waited for.
const MOST_LAG: Duration = Duration::from_secs(1);
/// How often an absent source is looked for: at first, and from a second on.
const LOOK_INTERVALS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(50)];

/// What an input has for an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Availability {
    /// Good media, up to this index.
    Media(u64),
    /// Nothing yet, but it is delivering.
    Coming,
    /// Nothing, and it never will have before this index.
    Gap(u64),
    /// Nothing, and it delivers far earlier indices, such as this.
    Earlier(u64),
    /// Nothing, and it is not delivering.
    Nothing,
}

pub(super) struct Input {
    pub reader: Option<Reader>,
    /// The reader's commit counter, before all else that was last read of it.
    pub commits: u32,
    key: Option<Key>,
    /// Why there is no reader.
    absence: String,
    head: Option<u64>,
    moved_at: Option<Instant>,
    /// The time from one commit to the next.
    pace: Duration,
    /// Since when it has neither fallen silent nor left anything out.
    sound_since: Option<Instant>,
    made_at: Instant,
    look_at: Instant,
}

impl Input {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            reader: None,
            commits: 0,
            key: None,
            absence: String::new(),
            head: None,
            moved_at: None,
            pace: Duration::ZERO,
            sound_since: None,
            made_at: now,
            look_at: now,
        }
    }

    /// Opens the source if need be, and takes in what it has committed.
    pub fn observe(
        &mut self,
        source: Option<&RouteSource>,
        to: (&Domain, &Definition),
        now: Instant,
    ) {
        let is_same = |(id, via): &Key| source.is_some_and(|s| (s.flow, &s.via) == (*id, via));
        if !self.key.as_ref().map_or(source.is_none(), is_same) {
            *self = Self::new();
            (self.key, self.look_at) = (source.map(key), now);
        }
        self.follow_head(now);
        if self.is_delivering(now) {
            return;
        }
        self.sound_since = None;
        if self.key.is_some() && now >= self.look_at {
            let is_old = now - self.made_at > Duration::from_secs(1);
            self.look_at = now + LOOK_INTERVALS[usize::from(is_old)];
            if self.reader.as_ref().is_none_or(Reader::is_gone) {
                (self.reader, self.head, self.moved_at) = (None, None, None);
                self.absence = self.open(to, now).err().unwrap_or_default();
            }
        }
    }

    fn open(&mut self, (domain, ours): (&Domain, &Definition), now: Instant) -> Result<(), String> {
        let explain = |cause| match cause {
            Error::NotFound { .. } | Error::Gone { .. } | Error::Domain { .. } => {
                "is absent".into()
            }
            cause => format!("cannot be read: {cause}"),
        };
        let Some((id, via)) = &self.key else {
            return Ok(());
        };
        let domain = match via {
            Some(via) => &Domain::open(place(domain, Some(via))).map_err(explain)?,
            None => domain,
        };
        let fits = |theirs: Definition| match theirs.difference(ours) {
            Some(difference) => Err(format!("does not fit: {difference}")),
            None => Ok(()),
        };
        // First, so that a ring that does not fit is not mapped time and again.
        fits(domain.definition(*id).map_err(explain)?)?;
        let options = grainline::ReaderOptions::new().fetch(false);
        let reader = domain.reader_with(*id, &options).map_err(explain)?;
        fits(reader.definition().map_err(explain)?)?;
        self.commits = reader.commit_counter().load();
        let runtime = reader.runtime();
        let age = Duration::from_nanos(grainline::time::now().saturating_sub(runtime.last_write));
        (self.head, self.moved_at) = (runtime.head, runtime.head.and(now.checked_sub(age)));
        self.pace = pace(&reader, 0);
        self.reader = Some(reader);
        Ok(())
    }

    fn follow_head(&mut self, now: Instant) {
        let Some(reader) = &self.reader else { return };
        self.commits = reader.commit_counter().load();
        // Stock MXL gives the largest index to audio that is committed with nothing open.
        let Some(head) = reader.head().filter(|&head| head != u64::MAX) else {
            return;
        };
        let before = self.head.replace(head).unwrap_or(head.wrapping_sub(1));
        if head == before {
            return;
        }
        let has_gap = match reader {
            Reader::Grains(grains) => (before..=head).any(|index| match grains.try_get(index) {
                Ok(grain) => grain.is_invalid(),
                Err(cause) => index != head || !matches!(cause, Error::TooEarly { .. }),
            }),
            Reader::Samples(samples) => samples.next_gap(before).is_some(),
        };
        self.sound_since = self.sound_since.or(Some(now)).filter(|_| !has_gap);
        self.moved_at = Some(now);
        self.pace = pace(reader, head.saturating_sub(before));
    }

    /// When it will count as silent, unless it commits first.
    fn deadline(&self) -> Option<Instant> {
        let tolerance = match self.reader.as_ref()? {
            Reader::Grains(_) => (self.pace * 3 / 2).max(LEAST_TOLERANCE),
            Reader::Samples(_) => AUDIO_TOLERANCE,
        };
        Some(self.moved_at? + self.pace + tolerance)
    }

    pub fn is_delivering(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| now < deadline)
    }

    /// Whether it has delivered so lately that it may only be late.
    pub fn may_resume(&self, now: Instant) -> bool {
        self.deadline().is_some() && self.fault(now).is_none()
    }

    /// Whether its next commit is half a period late.
    pub fn is_late(&self, now: Instant) -> bool {
        (self.moved_at).is_none_or(|at| now - at > self.pace * 3 / 2)
    }

    /// When it needs looking at, if it commits nothing.
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let deadline = self.deadline().filter(|&deadline| now < deadline);
        deadline.or(self.key.as_ref().map(|_| self.look_at))
    }

    /// It counts as sound again only from its next good commit on.
    pub fn mark_failed(&mut self) {
        self.sound_since = None;
    }

    pub fn sound_for(&self, now: Instant) -> Option<Duration> {
        self.sound_since.map(|since| now - since)
    }

    /// Whether its ring is about to lose `index`.
    pub fn is_losing(&self, index: u64) -> bool {
        let behind = self.head.unwrap_or(0).saturating_sub(index);
        match &self.reader {
            Some(Reader::Grains(grains)) => behind + 2 >= grains.layout().slots.into(),
            Some(Reader::Samples(samples)) => behind > samples.layout().max_window() as u64 * 3 / 4,
            None => false,
        }
    }

    /// Whether a switch to it at `index` would leave nothing out.
    pub fn reaches_back_to(&self, index: u64) -> bool {
        (self.reader.as_ref().and_then(Reader::oldest)).is_some_and(|oldest| oldest <= index)
    }

    pub fn has(&self, index: u64, now: Instant) -> Availability {
        let Some((reader, head)) = self.reader.as_ref().zip(self.head) else {
            return Availability::Nothing;
        };
        let after = index.saturating_add(1);
        // A new destination starts at the head, and any other one commit clear of the oldest media.
        let resume_at = |commit: u64| {
            let oldest = reader.oldest().filter(|_| index > 0).unwrap_or(head);
            oldest.saturating_add(commit).min(head).max(after)
        };
        match reader {
            Reader::Grains(grains) => match grains.try_get(index) {
                Ok(grain) if grain.is_invalid() => return Availability::Gap(after),
                Ok(grain) if grain.is_intact() => return Availability::Media(after),
                Err(Error::TooLate { .. }) => return Availability::Gap(resume_at(1)),
                // Loans that overlap may finish out of order, but not by much.
                _ if head > index && (head > after + 1 || !self.is_delivering(now)) => {
                    return Availability::Gap(resume_at(1));
                }
                _ => {}
            },
            Reader::Samples(samples) if head > index => {
                let gap = samples.next_gap(index);
                let batch = u64::from(samples.info().commit_batch);
                return match gap {
                    _ if !self.reaches_back_to(index) => Availability::Gap(resume_at(batch)),
                    Some(gap) if gap.start <= index => Availability::Gap(gap.end),
                    gap => Availability::Media(gap.map_or(head, |gap| gap.start.min(head))),
                };
            }
            Reader::Samples(_) => {}
        }
        let lag = Duration::from_nanos(reader.info().rate.time_of(index.saturating_sub(head)));
        match self.is_delivering(now) {
            true if lag > MOST_LAG.max(self.pace * 4) => Availability::Earlier(head),
            true => Availability::Coming,
            false => Availability::Nothing,
        }
    }

    /// What is wrong with it, once that has lasted.
    pub fn fault(&self, now: Instant) -> Option<&str> {
        let quiet_from = self.deadline().unwrap_or(self.made_at);
        if self.key.is_none() || now < quiet_from + REPORTED_AFTER {
            None
        } else if self.reader.is_none() {
            Some(&self.absence)
        } else {
            Some("has stopped")
        }
    }
}

/// `advance`: how far the head has just moved.
fn pace(reader: &Reader, advance: u64) -> Duration {
    let indices = match reader {
        Reader::Grains(_) => 1,
        Reader::Samples(samples) => advance
            .max(reader.info().commit_batch.into())
            .min(samples.layout().max_window() as u64 / 2),
    };
    Duration::from_nanos(reader.info().rate.time_of(indices))
}

#[test]
fn a_new_destination_does_not_start_at_zero_when_its_source_is_cut_short() {
    use grainline::{Rate, WriterOptions};

    grainline::os::guard_against_truncation();
    let directory = grainline_test_support::TempDomain::new();
    let domain = Domain::open(&directory).unwrap();
    let data = Definition::ancillary(Rate::hz(50)).build().unwrap();
    let writer = domain.grain_writer(&data, &WriterOptions::new()).unwrap();
    let (head, now) = (data.rate().current_index(), Instant::now());
    writer.write(head, &[0; 4096]).unwrap();
    let mut input = Input::new();
    input.key = Some((data.id(), None));
    input.open((&domain, &data), now).unwrap();

    let header = (directory.path()).join(format!("{}.mxl-flow/data", data.id()));
    std::fs::File::create(header).unwrap();
    assert_eq!(input.has(0, now), Availability::Gap(head));
}
