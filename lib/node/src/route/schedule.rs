//! Hands takes to the switches: at once, or shortly before their time.

use std::collections::BTreeMap;
use std::time::Duration;

use grainline::{Definition, FlowId, Media, Rate, time};

use super::destination::{Destination, Destinations};
use super::timed_take::TimedTake;

/// How long before its time a take's sources are fetched.
const LEAD: Duration = Duration::from_secs(5);

/// Gives the switches of these routes their feeds, or those scheduled `at` a time, as one take.
pub(super) fn queue(all: &mut Destinations, ids: &[FlowId], at: Option<u64>) {
    let mut members = Vec::new();
    for (_, one) in all.iter_mut().filter(|(id, _)| ids.contains(id)) {
        let scheduled = one.route.scheduled.iter().find(|take| Some(take.at) == at);
        let feed = scheduled.map_or(&one.route.feed, |take| &take.feed).clone();
        if let Ok(switch) = &one.switch {
            one.queued.extend(at);
            members.push((&switch.control, feed, frame_rate(&one.route.definition)));
        }
    }
    let rates = members.iter().map(|(.., rate)| *rate);
    let Some(frames) = rates.max_by_key(|rate| rate.period()) else {
        return;
    };
    let feeds = members.iter().map(|(_, feed, _)| feed.clone()).collect();
    for ((switch, ..), take) in members.iter().zip(TimedTake::group(feeds, frames, at)) {
        switch.queue(Some(take), |old| old.at == at);
    }
}

/// Queues the takes whose time is near, and counts those whose time has come as taken. Says whether
/// there were any of those.
pub(super) fn follow(all: &mut Destinations) -> bool {
    let (now, mut near, mut has_changed) = (time::now(), BTreeMap::<_, Vec<_>>::new(), false);
    for (id, one) in all.iter() {
        for take in &one.route.scheduled {
            if take.at <= now + LEAD.as_nanos() as u64 && !one.queued.contains(&take.at) {
                near.entry(take.at).or_default().push(*id);
            }
        }
    }
    near.iter().for_each(|(at, ids)| queue(all, ids, Some(*at)));
    for Destination { route, queued, .. } in all.values_mut() {
        for take in route.scheduled.extract_if(.., |take| take.at <= now) {
            queued.remove(&take.at);
            (route.feed, has_changed) = (take.feed, true);
        }
    }
    has_changed
}

/// Interlaced video switches between frames, not between the fields of one.
fn frame_rate(definition: &Definition) -> Rate {
    match *definition.media() {
        Media::Video { frame_rate, .. } => frame_rate,
        _ => definition.rate(),
    }
}
