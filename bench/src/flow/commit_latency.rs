//! How long whole frames take from their commit until a reader has read them, and what the waiting
//! costs it.

use std::time::{Duration, Instant};

use crate::harness::usage::{monotonic_ns, thread_cpu_time};
use crate::harness::{Better, CpuMeter, Measurement, Report, Samples};
use anyhow::{Result, ensure};

const STAMP: usize = size_of::<u64>();

/// Writes every byte of frame `index`, and last the time, which the commit must follow at once.
pub(crate) fn fill_frame(payload: &mut [u8], index: u64) {
    std::hint::black_box(&mut *payload).fill(index as u8);
    payload[..STAMP].copy_from_slice(&monotonic_ns().to_ne_bytes());
}

/// Nanoseconds from just before a commit.
pub(crate) struct Arrival {
    /// Until the reader's call returned.
    pub woken: u64,
    /// Until it had read the whole frame.
    pub read: u64,
    /// The CPU time between the two.
    reading_cpu: Duration,
}

impl Arrival {
    /// Compares every byte with what [`fill_frame`] wrote. `None` if the writer has reused the slot.
    pub fn read_frame(payload: &[u8], index: u64) -> Option<Self> {
        let (woken, cpu_before) = (monotonic_ns(), thread_cpu_time());
        let (stamp, picture) = payload.split_first_chunk::<STAMP>()?;
        let (committed, expected) = (u64::from_ne_bytes(*stamp), [index as u8; 4096]);
        let mut parts = picture.chunks(expected.len());
        parts
            .all(|part| *part == expected[..part.len()])
            .then(|| Self {
                woken: woken.saturating_sub(committed),
                read: monotonic_ns().saturating_sub(committed),
                reading_cpu: thread_cpu_time() - cpu_before,
            })
    }
}

/// One round of commits, in microseconds.
pub(crate) struct CommitLatency {
    woken: Samples,
    read: Samples,
    waiting_cpu: f64,
}

/// A figure for each round.
pub(crate) struct Summary {
    /// The medians of [`Arrival`]'s times.
    pub woken: Samples,
    pub read: Samples,
    /// The reader's share of a core, in per cent, less the time that it spent reading.
    pub waiting_cpu: Samples,
}

impl CommitLatency {
    /// `arrival` waits for the nth commit, from 1, and reads it. It gives `None` if a busy machine
    /// made the reader miss it.
    pub fn time(
        commits: u64,
        mut arrival: impl FnMut(u64) -> Result<Option<Arrival>>,
    ) -> Result<Self> {
        let [mut woken, mut read] = [(); 2].map(|()| Samples::with_capacity(commits as usize));
        let (start, meter, mut reading) = (Instant::now(), CpuMeter::thread(), Duration::ZERO);
        for commit in 1..=commits {
            if let Some(arrival) = arrival(commit)? {
                woken.push(arrival.woken as f64 / 1e3);
                read.push(arrival.read as f64 / 1e3);
                reading += arrival.reading_cpu;
            }
        }
        let waiting_cpu = meter.percent()? - 100.0 * reading.div_duration_f64(start.elapsed());
        ensure!(!read.values().is_empty(), "the reader missed every commit");
        Ok(Self {
            woken,
            read,
            waiting_cpu,
        })
    }
}

/// Reports one contender's rounds.
pub(crate) fn summarize(report: &mut Report, name: &str, rounds: &[CommitLatency]) -> Summary {
    let mut add = |end: &str, times: fn(&CommitLatency) -> &Samples| {
        let times = || rounds.iter().map(times);
        let all: Samples = times().flat_map(Samples::values).copied().collect();
        let (medians, tail) = (times().map(Samples::median).collect(), all.percentile(99.0));
        report.add(
            Measurement::new(
                format!("commit to {end}, {name}"),
                "µs",
                Better::Lower,
                &medians,
            )
            .with("p99_us", tail)
            .with("note", format!("p99 {tail:.1} µs")),
        );
        medians
    };
    let summary = Summary {
        read: add("frame read", |round| &round.read),
        woken: add("wake-up", |round| &round.woken),
        waiting_cpu: rounds.iter().map(|round| round.waiting_cpu).collect(),
    };
    let name = format!("CPU while waiting, {name}");
    report.add(Measurement::new(
        name,
        "% core",
        Better::Lower,
        &summary.waiting_cpu,
    ));
    summary
}
