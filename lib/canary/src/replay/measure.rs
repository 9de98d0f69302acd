//! Sets what arrived against what was sent.

use std::collections::BTreeMap;

use grainline::Format;
use hdrhistogram::Histogram;

use super::clock_offsets::ClockOffsets;
use super::flow_checker::Arrivals;
use super::player::CommitTimes;
use super::run_plan::RunPlan;
use crate::report::{Medium, Percentiles, Run};

struct Samples {
    counts: Medium,
    latencies: Histogram<u64>,
    lateness: Histogram<u64>,
}

pub(super) fn measure(
    run_plan: RunPlan,
    commit_times: &CommitTimes,
    arrivals: &[Arrivals],
    clocks: &ClockOffsets,
) -> Run {
    let mut by_medium = BTreeMap::<_, Samples>::new();
    let (mut join, mut most_negative) = (None, 0);
    for ((flow, sent), arrived) in run_plan.flows().zip(&commit_times.flows).zip(arrivals) {
        if sent.is_empty() {
            continue;
        }
        let medium = match flow.traced.definition.media().format() {
            Format::Video => "video",
            Format::Audio => "audio",
            _ => "data",
        };
        let histogram = || Histogram::new(3).expect("a valid precision");
        let samples = by_medium
            .entry(medium.to_owned())
            .or_insert_with(|| Samples {
                counts: Medium::default(),
                latencies: histogram(),
                lateness: histogram(),
            });
        let expected = flow.expected();
        samples.counts.commits += expected.len() as u64;
        samples.counts.lost += (expected.len() - arrived.times.len()) as u64;
        samples.counts.bytes += arrived.bytes;
        samples.counts.wrong_bytes += arrived.wrong_bytes;
        let due = flow.traced.commits.iter().map(|commit| commit.at * 1000);
        let lateness = due
            .zip(sent)
            .map(|(due, &sent)| between(commit_times.start.wrapping_add(due), sent));
        lateness.for_each(|late| samples.lateness += late.max(0) as u64);

        // Finding a new flow takes a while, which says nothing of the commits that follow.
        let mut joined = 0;
        if let Some(&(_, first)) = arrived.times.first().filter(|_| flow.traced.appears > 0) {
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
            samples.latencies += latency.max(0) as u64;
        }
    }
    let times = arrivals.iter().filter_map(|arrived| arrived.times.first());
    let first = times.map(|&(_, at)| at).min().unwrap_or(0);
    // Nothing arrives before it is sent, so the clocks are off by that much at least.
    let uncertainty = clocks.uncertainty(first).max(most_negative.unsigned_abs());
    let media = by_medium.into_iter().map(|(name, samples)| {
        let medium = Medium {
            latency_us: Percentiles::of_nanoseconds(&samples.latencies),
            lateness_us: Percentiles::of_nanoseconds(&samples.lateness),
            ..samples.counts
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
