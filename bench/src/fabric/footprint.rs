//! What the two ends of a link allocate, and how much memory they own beyond their rings.

use crate::harness::{Better, Measurement, Options, Report, Target, allocations, usage};
use anyhow::Result;
use grainline_fabric::Provider;

use crate::fabric::pair::Pair;
use crate::fabric::ring::HD;
use crate::fabric::target::Job;

const MEGABYTE: f64 = 1e6;
/// The kernel counts a process's pages in batches, so its figure wanders by a few.
const FLAT_MEGABYTES: f64 = 0.5;

/// `parking_lot` makes and grows one table for the process when threads first wait for a lock,
/// which may be at any time. That is no cost of a grain's.
pub fn make_the_table_of_waiting_threads() {
    const THREADS: usize = 16;
    let all_alive = std::sync::Barrier::new(THREADS);
    let wait = || {
        let (lock, nothing) = (parking_lot::Mutex::new(()), parking_lot::Condvar::new());
        nothing.wait_for(&mut lock.lock(), std::time::Duration::from_micros(1));
        all_alive.wait();
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(wait))));
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut pair = Pair::new(HD)?;
    let link = pair.link(Provider::Tcp, 1)?;
    let (processes, grains) = (
        [std::process::id(), pair.target.id()],
        options.pick(1500, 50),
    );
    let own_memory = || {
        anyhow::Ok([
            usage::own_memory_of(processes[0])?,
            usage::own_memory_of(processes[1])?,
        ])
    };
    pair.stream(grains / 5)?;
    make_the_table_of_waiting_threads();

    let before = own_memory()?;
    pair.target.send(&Job::CountAllocations {
        until: pair.next_index() + grains - 1,
    })?;
    pair.target.receive::<()>()?;
    let (streamed, at_sender) = allocations::in_process(|| pair.stream(grains));
    streamed?;
    let counts = [at_sender, pair.target.receive()?];
    let after = own_memory()?;
    pair.finish(Some(link))?;

    for (at, end) in ["sender", "receiver"].into_iter().enumerate() {
        let (before, after) = (before[at] as f64 / MEGABYTE, after[at] as f64 / MEGABYTE);
        report.add(
            Measurement::single(format!("{end}: own memory"), "MB", Better::Lower, after)
                .with("grains", grains),
        );
        report.target(Target::at_most(
            format!("{end}: own memory, MB"),
            after,
            20.0,
        ));
        report.target(Target::at_most(
            format!("{end}: growth over {grains} grains, MB"),
            after - before,
            FLAT_MEGABYTES,
        ));
        report.target(Target::at_most(
            format!("{end}: allocations over {grains} grains"),
            counts[at] as f64,
            0.0,
        ));
    }
    Ok(())
}
