//! A link with nothing to carry sleeps. `grainline bench fabric` has the figure; this catches polling.

use std::time::{Duration, Instant};
use std::{fs, thread};

use grainline_fabric::{Provider, Transport};

use crate::peer::*;
use crate::rig::*;
use crate::suite::on;

/// How often a process's threads have gone to sleep, and the time that they have run.
fn activity(process: u32) -> (u64, Duration) {
    let threads = fs::read_dir(format!("/proc/{process}/task"))
        .unwrap()
        .map(|thread| thread.unwrap().path());
    let sleeps = threads.filter_map(|thread| {
        let status = fs::read_to_string(thread.join("status")).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?
            .trim()
            .parse::<u64>()
            .ok()
    });
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap());
    (sleeps.sum(), Duration::from_millis(10 * ticks.sum::<u64>()))
}

fn an_idle_sender_sleeps(provider: impl Into<Transport>) {
    if play_if_child() {
        return;
    }
    let flow = Flow::new(small_video());
    let pull = flow.pull(&on(provider, 4), &[]);
    pass_grains(&flow.writer, &flow.reader, 0..8);

    let (started, before) = (Instant::now(), activity(pull.sender.id()));
    thread::sleep(Duration::from_secs(2));
    let (after, seconds) = (activity(pull.sender.id()), started.elapsed().as_secs_f64());
    let (wakes, load) = (
        (after.0 - before.0) as f64 / seconds,
        (after.1 - before.1).as_secs_f64() / seconds,
    );
    println!(
        "{wakes:.0} wake-ups a second, {:.1}% of a core",
        100.0 * load
    );
    // A guest counts as its own the time that a busy host keeps it waiting, so the bound is loose.
    assert!(wakes < 150.0 && load < 0.7);
}

#[test]
fn the_stream_sleeps() {
    an_idle_sender_sleeps(Transport::Stream);
}

#[test]
fn tcp_sleeps() {
    an_idle_sender_sleeps(Provider::Tcp);
}

#[test]
#[ignore = "needs the verbs guest"]
fn needs_guest_verbs_sleeps() {
    an_idle_sender_sleeps(Provider::Verbs);
}
