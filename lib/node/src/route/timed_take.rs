//! A take on its way to air, and how the destinations of a group agree on its instant.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::Rate;
use parking_lot::Mutex;

use crate::Feed;

/// How long the old source stays on air for a new one that does not come.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

/// One destination's part in a take.
#[derive(Debug)]
pub(super) struct TimedTake {
    /// It changes if a source's name passes to another flow.
    pub feed: Mutex<Feed>,
    /// The TAI time that was asked for, if any.
    pub at: Option<u64>,
    /// When it is meant to be on air. A take that comes on air ends all that were meant to be earlier.
    pub order: u64,
    pub made_at: Instant,
    agreement: Arc<Mutex<Agreement>>,
    member: usize,
}

#[derive(Debug)]
struct Agreement {
    /// The instant is the start of one of these periods.
    frames: Rate,
    members: Vec<Member>,
    instant: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Member {
    is_ready: bool,
    /// The time up to which it has, or is about to have, the old source's media.
    filled_to: u64,
}

impl TimedTake {
    /// The parts of one take, for destinations that must switch at the start of one of `frames`.
    pub fn group(feeds: Vec<Feed>, frames: Rate, at: Option<u64>) -> Vec<Arc<Self>> {
        let agreement = Arc::new(Mutex::new(Agreement {
            frames,
            members: vec![Member::default(); feeds.len()],
            instant: None,
        }));
        let (order, made_at) = (at.unwrap_or_else(grainline::time::now), Instant::now());
        let take = |(member, feed)| Self {
            feed: Mutex::new(feed),
            at,
            order,
            made_at,
            agreement: agreement.clone(),
            member,
        };
        Vec::from_iter(feeds.into_iter().enumerate().map(take).map(Arc::new))
    }

    /// Says that the old source fills this destination up to a time, unless the instant is settled
    /// already. Gives the instant once it is, which is when every member is ready.
    pub fn report(&self, filled_to: u64, is_ready: bool) -> Option<u64> {
        let agreement = &mut *self.agreement.lock();
        let member = &mut agreement.members[self.member];
        member.is_ready |= is_ready;
        member.filled_to = member.filled_to.max(filled_to);
        if agreement.instant.is_none() && agreement.members.iter().all(|one| one.is_ready) {
            let filled = agreement.members.iter().map(|one| one.filled_to);
            let (earliest, frames) = (filled.chain(self.at).max()?, agreement.frames);
            let nearest = frames.index_at(earliest);
            let next = nearest.saturating_add((frames.time_of(nearest) < earliest).into());
            agreement.instant = Some(frames.time_of(next));
        }
        agreement.instant
    }

    pub fn instant(&self) -> Option<u64> {
        self.agreement.lock().instant
    }

    /// Lets the other members go on without this one.
    pub fn withdraw(&self) {
        self.report(0, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instant_is_the_first_frame_that_no_member_has_begun() {
        let takes = TimedTake::group(vec![Feed::default(); 3], Rate::hz(50), None);
        assert_eq!(takes[0].report(20_000_000, true), None);
        assert_eq!(takes[1].report(40_000_001, true), None);
        takes[2].withdraw();
        assert_eq!(takes[0].report(80_000_000, false), Some(60_000_000));

        let later = TimedTake::group(vec![Feed::default()], Rate::hz(50), Some(100_000_000));
        assert_eq!(later[0].report(0, true), Some(100_000_000));
    }
}
