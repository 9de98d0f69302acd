//! Flows on their way through a server and its pullers, each in a process of its own.

use std::time::{Duration, Instant};

use crate::harness::Scratch;
use crate::harness::usage::CpuMeter;
use anyhow::{Result, ensure};
use grainline::{
    Definition, DefinitionBuilder, Domain, GrainLoan, GrainReader, GrainWriter, Rate,
    WriterOptions, time,
};
use grainline_mirror::Transport;

use super::agent::Agent;
use crate::fabric::ring::PATIENCE;

const RATE: Rate = Rate::hz(50);
/// The bytes at the start of a played grain that tell it from every other.
const STAMP: usize = 4096;

/// What a rig carries.
pub(super) struct Load {
    pub media: DefinitionBuilder,
    pub flows: usize,
    pub pullers: usize,
    /// The frames that are played in a second, whatever the definition says.
    pub pace: Rate,
}

impl Load {
    /// Flows of 4 KiB grains at 50 Hz, to one puller.
    pub fn small(flows: usize) -> Self {
        Self {
            media: Definition::ancillary(RATE),
            flows,
            pullers: 1,
            pace: RATE,
        }
    }
}

pub(super) struct Rig {
    pub server: Agent,
    pub pullers: Vec<Agent>,
    /// From starting the server until every puller had every flow.
    pub set_up: Duration,
    pace: Rate,
    pub writers: Vec<GrainWriter>,
    /// Every flow at the first puller, then at the second, and so on.
    pub replicas: Vec<GrainReader>,
    /// The index of the next frame.
    pub next: u64,
    _scratch: Vec<Scratch>,
}

impl Rig {
    pub fn new(load: &Load, host: &str, provider: Transport, lanes: Option<usize>) -> Result<Self> {
        let scratch: Vec<_> = (0..=load.pullers)
            .map(|_| Scratch::new())
            .collect::<Result<_>>()?;
        let (source, targets) = (Domain::open(scratch[0].path())?, &scratch[1..]);
        let create = |_| source.grain_writer(&load.media.clone().build()?, &WriterOptions::new());
        let writers: Vec<_> = (0..load.flows).map(create).collect::<Result<_, _>>()?;
        let mut server = Agent::spawn()?;
        let mut pullers: Vec<_> =
            (targets.iter().map(|_| Agent::spawn())).collect::<Result<_>>()?;

        let started = Instant::now();
        let address = server.serve(source.path(), &format!("{host}:0"))?;
        for (puller, target) in pullers.iter_mut().zip(targets) {
            puller.pull(target.path(), &address, provider, lanes)?;
        }
        for puller in &mut pullers {
            puller.wait_for_flows(load.flows)?;
        }
        let set_up = started.elapsed();

        let mut replicas = Vec::new();
        for target in targets {
            let target = Domain::open(target.path())?;
            for writer in &writers {
                replicas.push(target.grain_reader(writer.id())?);
            }
        }
        Ok(Self {
            server,
            pullers,
            set_up,
            pace: load.pace,
            writers,
            replicas,
            next: 1,
            _scratch: scratch,
        })
    }

    /// Commits `frames` grains of every flow in real time, and waits for the last to arrive.
    /// `spread` spaces the flows' commits over the frame, so that no two share a wake-up.
    pub fn play(&mut self, frames: u64, spread: bool) -> Result<()> {
        let (start, period) = (time::now(), self.pace.period().as_nanos() as u64);
        let step = if spread {
            period / self.writers.len() as u64
        } else {
            0
        };
        let stamp = |index: u64, flow: u64| [(index + flow) as u8; STAMP];
        for frame in 0..frames {
            for (flow, writer) in (0..).zip(&self.writers) {
                time::sleep_until(start + frame * period + flow * step);
                let mut loan = writer.open(self.next)?;
                loan.write_at(0, &stamp(self.next, flow))?;
                loan.commit()?;
            }
            self.next += 1;
        }
        let (last, mut arrived) = (self.next - 1, [0; STAMP]);
        for (flow, replica) in (0..self.writers.len() as u64).cycle().zip(&self.replicas) {
            replica.get(last, 2 * PATIENCE)?.read_at(0, &mut arrived)?;
            ensure!(
                arrived == stamp(last, flow),
                "flow {} has wrong bytes",
                replica.id()
            );
        }
        time::sleep_until(start + frames * period);
        Ok(())
    }

    /// Touches every page of every ring, and checks every byte of the replicas.
    pub fn send_checked_lap(&mut self) -> Result<()> {
        for byte in (1..).take(self.writers[0].layout().slots as usize) {
            let index = self.frame(|loan| loan.fill(byte))?;
            for replica in &self.replicas {
                let arrived = replica.try_get(index)?.to_vec()?;
                ensure!(
                    arrived.iter().all(|&found| found == byte),
                    "flow {} has wrong bytes",
                    replica.id()
                );
            }
        }
        Ok(())
    }

    /// Commits one grain of every flow after `fill`, and gives its index once all have arrived.
    pub fn frame(&mut self, fill: impl Fn(&mut GrainLoan) -> grainline::Result<()>) -> Result<u64> {
        let index = self.next;
        self.next += 1;
        for writer in &self.writers {
            let mut loan = writer.open(index)?;
            fill(&mut loan)?;
            loan.commit()?;
        }
        for replica in &self.replicas {
            let arrived = replica.get(index, PATIENCE)?;
            ensure!(!arrived.is_invalid(), "flow {} lost a grain", replica.id());
        }
        Ok(index)
    }

    /// A figure of the server's process, and its sum over the pullers'.
    pub fn gauge(&self, read: impl Fn(u32) -> Result<f64>) -> Result<[f64; 2]> {
        let pullers = self.pullers.iter().map(|puller| read(puller.id()));
        Ok([read(self.server.id())?, pullers.sum::<Result<_>>()?])
    }

    /// The share of a core that the server takes during `work`, and that the pullers take together.
    pub fn cost(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<[f64; 2]> {
        let server = CpuMeter::of(self.server.id())?;
        let pullers = self.pullers.iter().map(|puller| CpuMeter::of(puller.id()));
        let pullers: Vec<_> = pullers.collect::<Result<_>>()?;
        work(self)?;
        let pullers = pullers.iter().map(CpuMeter::percent);
        Ok([server.percent()?, pullers.sum::<Result<_>>()?])
    }

    /// Grains that were written and did not arrive.
    pub fn missing(&mut self) -> Result<u64> {
        // The status is refreshed four times a second.
        std::thread::sleep(Duration::from_millis(600));
        let mut arrived = 0;
        for puller in &mut self.pullers {
            let flows = puller.status()?.flows;
            arrived += flows.iter().map(|flow| flow.totals.grains).sum::<u64>();
        }
        Ok(((self.next - 1) * self.replicas.len() as u64).abs_diff(arrived))
    }
}
