//! Device to device over loopback `tcp`, beside a host flow on the same link. Both ends are in this
//! process, each on the link's own thread.

use std::sync::Arc;
use std::time::Instant;

use crate::harness::{Better, Measurement, Report, Scratch, Target, alternate};
use anyhow::{Result, ensure};
use grainline::{Domain, FlowId, GrainReader, GrainWriter, Payload, Writer, WriterOptions};
use grainline_fabric::{
    Incoming, LinkOptions, Offer, Outgoing, Provider, ReceiveOptions, Receiver, SendOptions, Sender,
};

use crate::gpu::rig::{PATIENCE, Rig, SLOTS, next_index};

const TARGET: &str = "device over tcp / host over tcp";

/// How many grains the source may be ahead of its replica.
const AHEAD: u64 = SLOTS as u64 / 2;

struct Replicated {
    outgoing: Outgoing,
    _incoming: Incoming,
    source: GrainWriter,
    replica: GrainReader,
    _directories: [Scratch; 2],
}

impl Replicated {
    fn new(rig: &Rig, payload: Payload, sender: &Sender, receiver: &Receiver) -> Result<Self> {
        let directories = [Scratch::new()?, Scratch::new()?];
        let (near, far) = (
            Domain::open(directories[0].path())?,
            Domain::open(directories[1].path())?,
        );
        let video = rig.video.clone().with_id(FlowId::random());
        let options = WriterOptions::new().slots(SLOTS).payload(payload);
        let source = near.grain_writer(&video, &options)?;
        rig.fill(&source)?;
        let replica: Arc<Writer> = Arc::new(far.writer(&video, &options)?);
        let flow = Self {
            _incoming: receiver.add(replica, ReceiveOptions::new())?,
            outgoing: sender.add(near.reader(video.id())?, SendOptions::new())?,
            replica: far.grain_reader(video.id())?,
            source,
            _directories: directories,
        };
        flow.replica.get(SLOTS.into(), PATIENCE)?;
        Ok(flow)
    }

    /// Commits grains, whose payloads are in the ring already, as fast as the link takes them.
    fn gigabits_a_second(&self, grains: u64) -> Result<f64> {
        let (first, start) = (next_index(&self.source), Instant::now());
        for index in first..first + grains {
            if index >= first + AHEAD {
                self.replica.get(index - AHEAD, PATIENCE)?;
            }
            self.source.open(index)?.commit()?;
        }
        self.replica.get(first + grains - 1, PATIENCE)?;
        Ok(
            8e-9 * (grains as usize * self.source.layout().grain_size) as f64
                / start.elapsed().as_secs_f64(),
        )
    }
}

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let link = LinkOptions::new()
        .provider(Provider::Tcp)
        .timeout(PATIENCE)
        .connect_timeout(PATIENCE);
    let offer = match Offer::new(&link) {
        Ok(offer) => offer,
        Err(error) => {
            report.skip(TARGET, error);
            return Ok(());
        }
    };
    let (receiver, invitation) = Receiver::listen(&link, &offer)?;
    let sender = Sender::connect(&link, &invitation)?;
    let device = Replicated::new(rig, rig.device.into(), &sender, &receiver)?;
    let host = Replicated::new(rig, Payload::host(), &sender, &receiver)?;

    let grains = rig.options.pick(32, 8);
    let rates = alternate(
        rig.options.rounds_or(5),
        &mut [&mut || device.gigabits_a_second(grains), &mut || {
            host.gigabits_a_second(grains)
        }],
    )?;
    for ((name, flow), rate) in [("device", &device), ("host", &host)]
        .into_iter()
        .zip(&rates)
    {
        let status = flow.outgoing.status();
        ensure!(status.lost == 0, "the link lost {} grains", status.lost);
        rig.check_head(&flow.replica)?;
        let path = status.path.map_or("unknown", |path| path.as_str());
        report.add(
            Measurement::new(
                format!("{name} flow over tcp"),
                "Gbit/s",
                Better::Higher,
                rate,
            )
            .with("path", path),
        );
    }
    report.target(Target::at_least(TARGET, rates[0].ratio_to(&rates[1]), 0.9));
    Ok(())
}
