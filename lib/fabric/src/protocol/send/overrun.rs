//! Where a copy of a flow goes on once the source's ring has left it behind, and what that loses.
//!
//! An index counts as lost unless the source's counters show that its writer jumped over it. They
//! can show that only since the copy last looked, so all that lies between two copies counts.

use grainline::{Error, GrainReader, Runtime, SampleReader};

/// Samples of each channel that are searched for sound at a time.
const SEARCH_RUN: u64 = 512;

/// The index to go on from, and how many of those passed over count as lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Skip {
    /// The next index to copy.
    pub to: u64,
    /// Grains, or samples of each channel.
    pub lost: u64,
}

/// The source's counters at one moment.
#[derive(Clone, Copy, Debug)]
struct Snapshot {
    head: u64,
    jumped: u64,
    commits: u32,
}

impl Snapshot {
    fn new(runtime: Runtime, commits: u32) -> Self {
        Self {
            head: runtime.head.unwrap_or(0),
            jumped: runtime.lost,
            commits,
        }
    }

    fn of_grains(source: &GrainReader) -> Self {
        Self::new(source.runtime(), source.commit_counter().load())
    }

    fn of_samples(source: &SampleReader) -> Self {
        Self::new(source.runtime(), source.commit_counter().load())
    }
}

/// What a sender last saw of its source.
#[derive(Debug, Default)]
pub(super) struct LossTracker(Option<Snapshot>);

impl LossTracker {
    /// Takes note of the source, unless `next`, the first grain still wanted, is out of its reach.
    pub fn watch_grains(&mut self, source: &GrainReader, next: u64) -> Option<Skip> {
        let now = Snapshot::of_grains(source);
        let is_overrun = matches!(source.try_get_slices(next, 0), Err(Error::TooLate { .. }))
            // The flow may have been made anew since an earlier copy.
            || (self.0.is_none() && source.oldest().is_some_and(|oldest| next < oldest));
        if !is_overrun {
            self.note(now);
            return None;
        }
        let now = Snapshot::of_grains(source);
        let media = RingContents::of(source, now.head);
        let (to, kept) = match media.is_ring_full {
            _ if next >= now.head => (next.saturating_add(1), 0),
            true => (now.head, media.has_head.into()),
            false => (media.oldest.max(next + 1), media.count),
        };
        Some(self.count_skip(now, next, to, kept))
    }

    /// Gives up on the grains from `next` up to the head.
    pub fn skip_grains(&mut self, source: &GrainReader, next: u64) -> Skip {
        let now = Snapshot::of_grains(source);
        self.count_skip(now, next, now.head.max(next), 1)
    }

    /// `kept` is the number of grains with media from `to` on.
    fn count_skip(&mut self, now: Snapshot, next: u64, to: u64, kept: u64) -> Skip {
        let written = self.0.replace(now).map_or(u64::MAX, |then| {
            let (advance, commits) = (
                now.head.saturating_sub(then.head),
                now.commits.wrapping_sub(then.commits),
            );
            let new = match now.jumped.saturating_sub(then.jumped) {
                // Stock MXL counts no jumps. The last commit may not be in the count yet.
                0 if u64::from(commits) + 1 < advance => commits.into(),
                jumped => advance.saturating_sub(jumped),
            };
            new.saturating_add(then.head.saturating_add(1).saturating_sub(next))
        });
        Skip {
            to,
            lost: written.saturating_sub(kept).min(to - next),
        }
    }

    /// Takes note of the source, unless `next`, the first sample still wanted, is out of its reach.
    pub fn watch_samples(&mut self, source: &SampleReader, next: u64) -> Option<Skip> {
        let now = Snapshot::of_samples(source);
        if source.oldest().is_some_and(|oldest| next < oldest) {
            return Some(self.skip_samples(source, next));
        }
        self.note(now);
        None
    }

    /// Gives up on the samples from `next`, which could not be read.
    pub fn skip_samples(&mut self, source: &SampleReader, next: u64) -> Skip {
        let now = Snapshot::of_samples(source);
        let then = self.0.replace(now);
        let mut jumped = then.map_or(0, |then| now.jumped.saturating_sub(then.jumped));
        let reach = now.head.saturating_sub(source.layout().max_window() as u64);
        // Silence in the ring does not show a jump: the programme may be silent.
        let may_start_in_ring =
            then.is_none() || (jumped > 0 && next.saturating_add(jumped) >= reach);
        let start = may_start_in_ring.then(|| first_sound(source, now.head));
        let to = match start.filter(|&start| start > reach.max(next)) {
            // Where all is silent, only the count says where the jump ends.
            Some(start) if jumped > 0 && silence(source, start, now.head) == now.head - start => {
                next.saturating_add(jumped).min(start)
            }
            Some(start) => {
                // A later jump lies in what is kept, and excuses nothing before it.
                if jumped > start - next || start < last_batch(source, now.head) {
                    jumped = jumped.saturating_sub(silence(source, start, now.head));
                }
                start
            }
            None if next < last_batch(source, now.head) => last_batch(source, now.head),
            None => now.head.max(next),
        };
        Skip {
            to,
            lost: (to - next).saturating_sub(jumped),
        }
    }

    fn note(&mut self, now: Snapshot) {
        // A writer counts a jump before it moves the head, so an idle look must not take the count.
        if self.0.is_none_or(|then| then.head != now.head) {
            self.0 = Some(now);
        }
    }
}

/// The grains in a ring that have slices.
pub(super) struct RingContents {
    pub oldest: u64,
    /// Of those that are not flagged invalid.
    count: u64,
    has_head: bool,
    /// Whether the oldest is the oldest grain of any kind.
    is_ring_full: bool,
}

impl RingContents {
    pub fn of(source: &GrainReader, head: u64) -> Self {
        let mut media = Self {
            oldest: head,
            count: 0,
            has_head: false,
            is_ring_full: true,
        };
        for index in (head.saturating_sub(u64::from(source.layout().slots) - 1)..=head).rev() {
            match source.try_get_slices(index, 1) {
                Ok(grain) if grain.valid_slices() > 0 => {
                    (media.oldest, media.is_ring_full) = (index, true);
                    media.count += u64::from(!grain.is_invalid());
                    media.has_head |= index == head && !grain.is_invalid();
                }
                Err(Error::TooLate { .. }) => break,
                _ => media.is_ring_full = false,
            }
        }
        media
    }
}

pub(super) fn last_batch(source: &SampleReader, head: u64) -> u64 {
    let batch = u64::from(source.info().commit_batch).min(source.layout().max_window() as u64 / 2);
    // The first commit may be shorter than a batch.
    let oldest = source.oldest().unwrap_or(0).min(head);
    head.saturating_sub(batch.max(1)).max(oldest)
}

/// Where the ring's leading silence ends, or the last batch starts if that is sooner.
pub(super) fn first_sound(source: &SampleReader, head: u64) -> u64 {
    let (reach, limit) = (
        head.saturating_sub(source.layout().max_window() as u64),
        last_batch(source, head),
    );
    let sound = runs(source, reach, limit)
        .find_map(|(start, sounds)| Some(start + sounds.iter().position(|&sound| sound)? as u64));
    sound.unwrap_or(limit)
}

fn silence(source: &SampleReader, from: u64, to: u64) -> u64 {
    let silent = runs(source, from, to)
        .map(|(_, sounds)| sounds.iter().filter(|&&sound| !sound).count() as u64);
    silent.sum()
}

/// The start of each run that can be read, and whether each of its samples has sound on any channel.
fn runs(source: &SampleReader, from: u64, to: u64) -> impl Iterator<Item = (u64, Vec<bool>)> {
    let (channels, sample_size) = (
        source.layout().channels as usize,
        source.layout().sample_size as usize,
    );
    let mut bytes = Vec::new();
    (from..to)
        .step_by(SEARCH_RUN as usize)
        .filter_map(move |start| {
            let count = (to - start).min(SEARCH_RUN) as usize;
            bytes.resize(count * channels * sample_size, 0);
            source
                .try_get(start + count as u64, count)
                .ok()?
                .copy_planar_bytes(&mut bytes)
                .ok()?;
            let mut sounds = vec![false; count];
            for channel in bytes.chunks(count * sample_size) {
                for (sound, sample) in sounds.iter_mut().zip(channel.chunks(sample_size)) {
                    *sound |= sample.iter().any(|&byte| byte != 0);
                }
            }
            Some((start, sounds))
        })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use grainline::{Definition, Domain, Rate, WriterOptions};

    use super::*;

    const BATCH: u64 = 480;
    const FAR: u64 = 1 << 30;

    /// The skip of a copy that wants grain 101 of a ring of 10, after these grains are written.
    fn grains(has_seen_100: bool, written: &[Range<u64>], invalid: u64) -> Option<Skip> {
        let directory = tempfile::tempdir().unwrap();
        let domain = Domain::open(directory.path()).unwrap();
        let flow = Definition::opaque(8, Rate::hz(50)).build().unwrap();
        let writer = domain
            .grain_writer(&flow, &WriterOptions::new().slots(10))
            .unwrap();
        let (source, mut tracker) = (
            domain.grain_reader(flow.id()).unwrap(),
            LossTracker::default(),
        );
        if has_seen_100 {
            writer.write(100, b"media").unwrap();
            assert_eq!(tracker.watch_grains(&source, 101), None);
        }
        for index in written.iter().cloned().flatten() {
            match index == invalid {
                true => writer.write_invalid(index).unwrap(),
                false => writer.write(index, b"media").unwrap(),
            }
        }
        tracker.watch_grains(&source, 101)
    }

    /// Likewise for the samples from `100 * BATCH` of a ring that reaches 20 batches, in batches.
    fn batches(has_seen_100: bool, written: &[Range<u64>]) -> (u64, u64) {
        let directory = tempfile::tempdir().unwrap();
        let domain = Domain::open(directory.path()).unwrap();
        let flow = Definition::audio(1, Rate::hz(48_000)).build().unwrap();
        let writer = domain.sample_writer(&flow, &WriterOptions::new()).unwrap();
        let write = |batch: u64| {
            writer
                .write_interleaved((batch + 1) * BATCH, &[0.5_f32; BATCH as usize])
                .unwrap()
        };
        let (source, mut tracker) = (
            domain.sample_reader(flow.id()).unwrap(),
            LossTracker::default(),
        );
        if has_seen_100 {
            write(99);
            assert_eq!(tracker.watch_samples(&source, 100 * BATCH), None);
        }
        written.iter().cloned().flatten().for_each(write);
        let Skip { to, lost } = tracker.watch_samples(&source, 100 * BATCH).unwrap();
        assert_eq!((to % BATCH, lost % BATCH), (0, 0));
        (to / BATCH, lost / BATCH)
    }

    fn skip(to: u64, lost: u64) -> Option<Skip> {
        Some(Skip { to, lost })
    }

    #[test]
    fn all_between_two_copies_is_lost() {
        assert_eq!(grains(false, &[90..100, 100..110], 0), None);
        assert_eq!(grains(false, &[90..100, 100..130], 0), skip(129, 28));
        assert_eq!(
            grains(false, &[90..100, 100..130], 120),
            skip(121, 20),
            "the oldest is invalid"
        );
        assert_eq!(
            grains(false, &[104..105, 105..106], 0),
            skip(104, 3),
            "the flow is new"
        );
        assert_eq!(batches(false, &[90..100, 100..200]), (199, 99));
        assert_eq!(
            batches(false, &[104..105, 105..108]),
            (104, 4),
            "the flow is new"
        );
    }

    #[test]
    fn a_grain_that_the_writer_flagged_invalid_is_no_loss() {
        let written = [101..110, 110..130];
        assert_eq!(grains(true, &written, 105), skip(129, 27));
        assert_eq!(grains(true, &written, 125), skip(129, 27));
        assert_eq!(grains(true, &written, 129), skip(129, 28));
    }

    #[test]
    fn what_a_jump_overwrites_is_lost_and_the_jump_is_not() {
        assert_eq!(
            grains(true, &[FAR..FAR + 1, FAR + 3..FAR + 5], 0),
            skip(FAR, 0)
        );
        assert_eq!(grains(true, &[101..105, FAR..FAR + 2], 0), skip(FAR, 4));
        assert_eq!(
            grains(true, &[101..105, FAR..FAR + 20], 0),
            skip(FAR + 19, 23)
        );
        assert_eq!(batches(true, &[FAR..FAR + 1, FAR + 3..FAR + 5]), (FAR, 0));
        assert_eq!(batches(true, &[100..104, FAR..FAR + 2]), (FAR, 4));
        assert_eq!(
            batches(true, &[100..104, FAR..FAR + 1, FAR + 3..FAR + 5]),
            (FAR, 4)
        );
    }
}
