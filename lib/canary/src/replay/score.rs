//! Sets what arrived against what was sent.

use std::collections::BTreeMap;

use grainline::Format;

use super::checker::Arrivals;
use super::clock::Clocks;
use super::player::Stamps;
use super::script::Script;
use crate::report::{Medium, Percentiles, Run};

#[derive(Default)]
struct Tally {
    counts: Medium,
    latencies: Vec<i64>,
    lateness: Vec<i64>,
}

pub(super) fn score(
    script: Script,
    stamps: &Stamps,
    arrivals: &[Arrivals],
    clocks: &Clocks,
) -> Run {
    let mut tallies = BTreeMap::<_, Tally>::new();
    let (mut join, mut most_negative) = (None, 0);
    for ((part, sent), arrived) in script.parts().zip(&stamps.flows).zip(arrivals) {
        if sent.is_empty() {
            continue;
        }
        let medium = match part.life.definition.media().format() {
            Format::Video => "video",
            Format::Audio => "audio",
            _ => "data",
        };
        let tally = tallies.entry(medium.to_owned()).or_default();
        let expected = part.expected();
        tally.counts.commits += expected.len() as u64;
        tally.counts.lost += (expected.len() - arrived.times.len()) as u64;
        tally.counts.bytes += arrived.bytes;
        tally.counts.wrong_bytes += arrived.wrong_bytes;
        let due = part.life.commits.iter().map(|commit| commit.at * 1000);
        let lateness = due
            .zip(sent)
            .map(|(due, &sent)| between(stamps.start.wrapping_add(due), sent));
        tally.lateness.extend(lateness.map(|late| late.max(0)));

        // Finding a new flow takes a while, which says nothing of the commits that follow.
        let mut joined = 0;
        if let Some(&(_, first)) = arrived.times.first().filter(|_| part.life.appears > 0) {
            joined = clocks.sender_time(first);
            join = join.max(Some(between(sent[expected[0]], joined)));
        }
        for &(number, at) in arrived
            .times
            .iter()
            .filter(|(number, _)| sent[*number] >= joined)
        {
            let latency = between(sent[number], clocks.sender_time(at));
            most_negative = most_negative.min(latency);
            tally.latencies.push(latency);
        }
    }
    let times = arrivals.iter().filter_map(|arrived| arrived.times.first());
    let first = times.map(|&(_, at)| at).min().unwrap_or(0);
    // Nothing arrives before it is sent, so the clocks are off by that much at least.
    let uncertainty = clocks.uncertainty(first).max(most_negative.unsigned_abs());
    let media = tallies.into_iter().map(|(name, tally)| {
        let medium = Medium {
            latency_us: Percentiles::of_nanoseconds(tally.latencies),
            lateness_us: Percentiles::of_nanoseconds(tally.lateness),
            ..tally.counts
        };
        (name, medium)
    });
    Run {
        media: media.collect(),
        join_us: join.map(|join| join as f64 / 1e3),
        clock_uncertainty_us: uncertainty as f64 / 1e3,
        reconnects: 0,
    }
}

fn between(earlier: u64, later: u64) -> i64 {
    later.wrapping_sub(earlier) as i64
}
