//! 200 small flows through one server and one puller, against 20.

use crate::harness::{Better, Measurement, Options, Report, Samples, Target};
use anyhow::Result;
use grainline_mirror::Provider;

use super::rig::{Load, Rig};

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let rig = |flows| Rig::new(&Load::small(flows), "127.0.0.1", Provider::Tcp, 1);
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
