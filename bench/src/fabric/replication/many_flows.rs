//! Small flows through one server and one puller: 200 against 20, and the server's cost of 500.

use crate::harness::{Better, Measurement, Options, Report, Samples, Target};
use anyhow::Result;
use grainline::{Definition, Rate};
use grainline_mirror::Transport;

use super::rig::{Load, Rig};

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let rig = |flows| Rig::new(&Load::small(flows), "127.0.0.1", Transport::Stream, None);
    let mut rigs = [rig(20)?, rig(200)?];
    for (timing, spread) in [("together", false), ("spread", true)] {
        let mut costs = [Samples::new(), Samples::new()];
        for _ in 0..options.rounds_or(3) {
            for (rig, costs) in rigs.iter_mut().zip(&mut costs) {
                let [server, puller] = rig.cost(|rig| rig.play(options.pick(75, 10), spread))?;
                costs.push(server + puller);
            }
        }
        for (flows, costs) in [20, 200].into_iter().zip(&costs) {
            let name = format!("{flows} flows, commits {timing}: both ends");
            report.add(Measurement::new(name, "% of a core", Better::Lower, costs));
        }
        let name = format!("cost of 200 flows / 20, commits {timing}");
        report.target(Target::at_most(name, costs[1].ratio_to(&costs[0]), 10.0));
    }
    report.target(Target::at_most(
        "grains lost of 200 flows",
        rigs[1].missing()? as f64,
        0.0,
    ));
    Ok(())
}

/// A third of the 47% of a core that the server of release 0.1.0 took.
const BUDGET_OF_500: f64 = 47.0 / 3.0;

pub fn five_hundred(options: &Options, report: &mut Report) -> Result<()> {
    super::scale::raise_descriptor_limit()?;
    let load = Load {
        media: Definition::ancillary(Rate::hz(25)),
        pace: Rate::hz(25),
        ..Load::small(500)
    };
    let mut rig = Rig::new(&load, "127.0.0.1", Transport::Stream, None)?;
    for (timing, spread) in [("together", false), ("spread", true)] {
        let mut costs = [Samples::new(), Samples::new()];
        for _ in 0..options.rounds_or(3) {
            let [server, puller] = rig.cost(|rig| rig.play(options.pick(100, 10), spread))?;
            costs[0].push(server);
            costs[1].push(puller);
        }
        for (end, costs) in ["server", "puller"].into_iter().zip(&costs) {
            let name = format!("500 flows at 25 Hz, commits {timing}: the {end}");
            report.add(Measurement::new(name, "% of a core", Better::Lower, costs));
        }
        // Producers that follow the clock commit together.
        if !spread {
            let name = "the server of 500 flows at 25 Hz (% of a core)";
            report.target(Target::at_most(name, costs[0].median(), BUDGET_OF_500));
        }
    }
    let lost = rig.missing()? as f64;
    report.target(Target::at_most("grains lost of 500 flows", lost, 0.0));
    Ok(())
}
