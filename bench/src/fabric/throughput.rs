//! How fast a ring crosses loopback. Each round makes a new connection, sends a lap to warm it up,
//! and checks the bytes afterwards.

use crate::harness::{Better, Measurement, Options, Report, Samples, Target, alternate_with};
use anyhow::Result;
use grainline_fabric::{Provider, Transport};

use crate::fabric::pair::Pair;
use crate::fabric::ring::{HD, PIECE, Payloads, UHD};
use crate::fabric::socket::Way;
use crate::fabric::target::Job;
use crate::fabric::{bare, socket};

/// Four lanes are held to their target only where each thread of both ends can have a core.
const CORES_FOR_LANES: usize = 16;
const WHOLE: usize = usize::MAX;

#[derive(Clone, Copy)]
enum Contender {
    /// These two cut each grain into writes of the given size.
    Socket(Way, usize),
    Bare(usize),
    Link(Transport, usize),
}

impl Contender {
    fn name(self) -> String {
        match self {
            Self::Socket(Way::Tls, _) => "bare rustls".into(),
            Self::Socket(Way::TlsReadingAhead, _) => "bare rustls, buffered reads".into(),
            Self::Socket(_, WHOLE) => "plain socket, whole grains".into(),
            Self::Socket(_, piece) => format!("plain socket, {} KiB writes", piece >> 10),
            Self::Bare(WHOLE) => "bare libfabric, whole grains".into(),
            Self::Bare(piece) => format!("bare libfabric, {} KiB writes", piece >> 10),
            Self::Link(provider, 1) => format!("{provider} link, 1 lane"),
            Self::Link(provider, lanes) => format!("{provider} link, {lanes} lanes"),
        }
    }

    fn gigabits_a_second(self, pair: &mut Pair, grains: u64) -> Result<f64> {
        let (elapsed, link) = match self {
            Self::Socket(way, piece) => {
                pair.target.send(&Job::Socket(way))?;
                (
                    socket::send(
                        pair.target.receive()?,
                        way,
                        Payloads(&pair.source),
                        grains,
                        piece,
                    )?,
                    None,
                )
            }
            Self::Bare(piece) => {
                pair.target.send(&Job::Bare { grains })?;
                (
                    bare::send(&mut pair.target, &Payloads(&pair.source), grains, piece)?,
                    None,
                )
            }
            Self::Link(provider, lanes) => {
                let link = pair.link(provider, lanes)?;
                (pair.stream(grains)?, Some(link))
            }
        };
        pair.finish(link)?;
        Ok(
            8e-9 * (grains as usize * pair.source.layout().grain_size) as f64
                / elapsed.as_secs_f64(),
        )
    }
}

fn race(
    contenders: &[Contender],
    picture: (u32, u32),
    grains: u64,
    rounds: usize,
    report: &mut Report,
) -> Result<Vec<Samples>> {
    let mut pair = Pair::new(picture)?;
    let rates = alternate_with(rounds, contenders.len(), |which| {
        contenders[which].gigabits_a_second(&mut pair, grains)
    })?;
    let rates: Vec<Samples> = rates.into_iter().map(Samples::from).collect();
    for (contender, rate) in contenders.iter().zip(&rates) {
        let name = format!("{}p: {}", picture.1, contender.name());
        report.add(
            Measurement::new(name, "Gbit/s", Better::Higher, rate)
                .with("bytes", pair.source.layout().grain_size),
        );
    }
    Ok(rates)
}

fn against_the_faster(ours: &Samples, ways: &[Samples]) -> f64 {
    let ratios = ways.iter().map(|way| ours.ratio_to(way));
    ratios.fold(f64::INFINITY, f64::min)
}

pub fn encrypted(options: &Options, report: &mut Report) -> Result<()> {
    let contenders = [
        Contender::Link(Transport::Stream, 1),
        Contender::Socket(Way::Tls, WHOLE),
        Contender::Socket(Way::TlsReadingAhead, WHOLE),
        Contender::Socket(Way::Plain, WHOLE),
        Contender::Socket(Way::Plain, PIECE),
    ];
    let rates = race(
        &contenders,
        HD,
        options.pick(100, 20),
        options.rounds_or(31),
        report,
    )?;
    for (peer, ways, least) in [("bare rustls", 1..3, 0.95), ("plain socket", 3..5, 0.6)] {
        let ratio = against_the_faster(&rates[0], &rates[ways]);
        report.target(Target::at_least(
            format!("encrypted lane / {peer}"),
            ratio,
            least,
        ));
    }
    Ok(())
}

pub fn one_lane(options: &Options, report: &mut Report) -> Result<()> {
    let contenders = [
        Contender::Link(Provider::Tcp.into(), 1),
        Contender::Socket(Way::Plain, WHOLE),
        Contender::Socket(Way::Plain, PIECE),
        Contender::Bare(WHOLE),
        Contender::Bare(PIECE),
        Contender::Link(Provider::Shm.into(), 1),
    ];
    let rates = race(
        &contenders,
        HD,
        options.pick(100, 20),
        options.rounds_or(31),
        report,
    )?;
    report.target(Target::at_least(
        "tcp link / plain socket",
        against_the_faster(&rates[0], &rates[1..3]),
        0.9,
    ));
    report.target(Target::at_least(
        "tcp link / bare libfabric",
        against_the_faster(&rates[0], &rates[3..5]),
        0.95,
    ));
    Ok(())
}

pub fn lanes(options: &Options, report: &mut Report) -> Result<()> {
    lanes_of(Transport::Stream, options, report)?;
    lanes_of(Provider::Tcp.into(), options, report)
}

fn lanes_of(transport: Transport, options: &Options, report: &mut Report) -> Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    let lanes: &[usize] = if cores >= CORES_FOR_LANES {
        &[1, 4, 2, 8]
    } else {
        &[1, 4]
    };
    let contenders: Vec<_> = lanes
        .iter()
        .map(|&lanes| Contender::Link(transport, lanes))
        .collect();
    let rates = race(
        &contenders,
        UHD,
        options.pick(50, 10),
        options.rounds_or(5),
        report,
    )?;
    let name = format!("{transport}: 4 lanes / 1 lane");
    if cores >= CORES_FOR_LANES {
        report.target(Target::at_least(name, rates[1].ratio_to(&rates[0]), 2.5));
    } else {
        report.skip(
            name,
            format!("the target is for {CORES_FOR_LANES} cores, and this machine has {cores}"),
        );
    }
    Ok(())
}
