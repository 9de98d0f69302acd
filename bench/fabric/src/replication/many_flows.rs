//! 200 small flows through one server and one puller, against 20.

use std::time::Duration;

use anyhow::{Result, ensure};
use grainline::{Definition, Domain, GrainReader, GrainWriter, Rate, WriterOptions, time};
use grainline_bench::usage::CpuMeter;
use grainline_bench::{Better, Measurement, Options, Report, Samples, Scratch, Target};
use grainline_mirror::Provider;

use super::agent::Agent;

const RATE: Rate = Rate::hz(50);

/// Flows of 4 KiB grains on their way through a server and a puller.
pub(super) struct Rig {
    pub server: Agent,
    pub puller: Agent,
    writers: Vec<GrainWriter>,
    replicas: Vec<GrainReader>,
    next: u64,
    _scratch: [Scratch; 2],
}

impl Rig {
    pub fn new(flows: usize, host: &str, provider: Provider, lanes: usize) -> Result<Self> {
        let scratch = [Scratch::new()?, Scratch::new()?];
        let (source, target) = (
            Domain::open(scratch[0].path())?,
            Domain::open(scratch[1].path())?,
        );
        let create =
            |_| source.grain_writer(&Definition::ancillary(RATE).build()?, &WriterOptions::new());
        let writers: Vec<_> = (0..flows).map(create).collect::<Result<_, _>>()?;
        let (mut server, mut puller) = (Agent::spawn()?, Agent::spawn()?);
        let address = server.serve(source.path(), &format!("{host}:0"))?;
        puller.pull(target.path(), &address, provider, lanes)?;
        puller.wait_for_flows(flows)?;
        let replicas = writers
            .iter()
            .map(|writer| target.grain_reader(writer.id()))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            server,
            puller,
            writers,
            replicas,
            next: 1,
            _scratch: scratch,
        })
    }

    /// Writes `frames` grains to every flow in real time, and waits for the last to arrive whole.
    /// `spread` spaces the flows' commits over the frame, so that no two share a wake-up.
    pub fn play(&mut self, frames: u64, spread: bool) -> Result<()> {
        let (start, period) = (time::now(), RATE.period().as_nanos() as u64);
        let step = if spread {
            period / self.writers.len() as u64
        } else {
            0
        };
        let bytes = |index: u64, flow: u64| [(index + flow) as u8; 4096];
        for frame in 0..frames {
            for (flow, writer) in (0..).zip(&self.writers) {
                time::sleep_until(start + frame * period + flow * step);
                writer.write(self.next, &bytes(self.next, flow))?;
            }
            self.next += 1;
        }
        for (flow, replica) in (0..).zip(&self.replicas) {
            let arrived = replica
                .get(self.next - 1, Duration::from_secs(60))?
                .to_vec()?;
            ensure!(
                arrived == bytes(self.next - 1, flow),
                "flow {} has wrong bytes",
                replica.id()
            );
        }
        Ok(())
    }

    /// The share of a core that the server and the puller each take during `work`.
    pub fn cost(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<[f64; 2]> {
        let meters = [
            CpuMeter::of(self.server.id())?,
            CpuMeter::of(self.puller.id())?,
        ];
        work(self)?;
        Ok([meters[0].percent()?, meters[1].percent()?])
    }

    /// Grains that were written and did not arrive.
    fn missing(&mut self) -> Result<u64> {
        // The status is refreshed four times a second.
        std::thread::sleep(Duration::from_millis(600));
        let arrived: u64 = self
            .puller
            .status()?
            .flows
            .iter()
            .map(|flow| flow.totals.grains)
            .sum();
        Ok(((self.next - 1) * self.writers.len() as u64).abs_diff(arrived))
    }
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let rig = |flows| Rig::new(flows, "127.0.0.1", Provider::Tcp, 1);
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
