//! Ten times the usual load beside the usual load: 8K, 64 readers of one flow, and 2,000 flows.

mod loads;
mod round;

use std::path::Path;

use crate::harness::{
    Better, Measurement, Options, Parent, Report, Samples, Target, Worker, alternate_with,
};
use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::flow::fixture::{Fixture, NoRoom, lacks_room};
use crate::flow::paced_writer::PacedWriter;
use loads::Load;
use round::{OWN_MEMORY, Round};

pub(crate) const ROLE: &str = "load";

/// How far above proportional a cost may grow: the larger load also fits the caches less well.
const CACHE_ALLOWANCE: f64 = 1.5;
const MOST_MEGABYTES: f64 = 20.0;

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let fixture = Fixture::new()?;
    let heights = options.pick([2160, 4320], [360, 720]);
    let loads = heights.map(|height| Load::Picture { height });
    compare(options, report, fixture.domain.path(), loads)?;

    let paced_writer = PacedWriter::start()?;
    let (flow, (counts, commits)) = (paced_writer.flow, options.pick(([6, 64], 25), ([2, 4], 2)));
    let loads = counts.map(|count| Load::Readers {
        flow,
        count,
        commits,
    });
    compare(options, report, paced_writer.fixture.domain.path(), loads)?;
    drop(paced_writer);

    let counts = options.pick([200, 2000], [2, 20]);
    let loads = counts.map(|count| Load::Flows { count });
    compare(options, report, fixture.domain.path(), loads)
}

/// Runs two loads in turn, each time in a new process, whose memory is then that load's alone.
fn compare(options: &Options, report: &mut Report, domain: &Path, loads: [Load; 2]) -> Result<()> {
    let rounds = alternate_with(options.rounds_or(3), 2, |which| {
        let mut worker = Worker::spawn(ROLE)?;
        worker.send(&(loads[which], domain))?;
        let round = worker.receive::<Result<Round, String>>()?;
        worker.finish()?;
        round.map_err(|shortage| NoRoom(shortage).into())
    })?;
    let [(usual, usual_size), (large, large_size)] = loads.map(Load::describe);
    let growth = f64::from(large_size) / f64::from(usual_size);
    let mut steepest = ("", 0.0);
    for (position, figure) in rounds[0][0].0.iter().enumerate() {
        let values: [Samples; 2] = [0, 1].map(|which| {
            let rounds = rounds[which].iter();
            rounds.map(|round| round.0[position].value).collect()
        });
        let grown = values[1].ratio_to(&values[0]);
        let row = |load: &str, values| {
            let name = format!("{load}: {}", figure.name);
            Measurement::new(name, &figure.unit, Better::Lower, values)
        };
        report.add(row(&usual, &values[0]));
        report.add(row(&large, &values[1]).with("note", format!("{grown:.1} times as much")));
        if grown > steepest.1 {
            steepest = (&figure.name, grown);
        }
        if figure.name == OWN_MEMORY {
            let name = format!("{large}: {OWN_MEMORY}, MB");
            report.target(Target::at_most(name, values[1].max(), MOST_MEGABYTES));
        }
    }
    let (name, grown) = steepest;
    report.describe(&format!("steepest at {large}"), name);
    report.target(Target::at_most(
        format!("{large}: steepest growth / that of the load"),
        grown / growth,
        CACHE_ALLOWANCE,
    ));
    Ok(())
}

/// The process that bears one load.
pub(crate) fn work(parent: &mut Parent) -> Result<()> {
    // Each writer holds a descriptor for its lock.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;

    let (load, domain): (Load, _) = parent.receive()?;
    parent.send(&match load.run(domain) {
        Err(error) if lacks_room(&error) => Err(error.to_string()),
        other => Ok(other?),
    })
}
