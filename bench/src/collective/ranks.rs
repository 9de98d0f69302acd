//! Starts ranks as processes on this machine.

use std::net::TcpListener;

use crate::harness::{Scratch, Worker, usage};
use anyhow::Result;
use grainline_collective::Group;

use crate::collective::args::Args;

pub(crate) struct Ranks {
    pub workers: Vec<Worker>,
    _domains: Vec<Scratch>,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Starts every rank in `role`. Consecutive ranks share a node.
pub(crate) fn start(args: &Args, role: &str) -> Result<Ranks> {
    let (ranks, nodes) = (usize::from(args.ranks), usize::from(args.nodes));
    let domains = (0..nodes)
        .map(|_| Scratch::new())
        .collect::<Result<Vec<_>>>()?;
    let free_address = || TcpListener::bind("127.0.0.1:0")?.local_addr();
    let rendezvous = (nodes > 1)
        .then(free_address)
        .transpose()?
        .map_or(String::new(), |address| address.to_string());
    let spawn = |rank: usize| {
        Worker::spawn_with(role, |command| {
            command
                .env("GRAINLINE_RANK", rank.to_string())
                .env("GRAINLINE_SIZE", ranks.to_string());
            command
                .env("GRAINLINE_DOMAIN", domains[rank * nodes / ranks].path())
                .env("GRAINLINE_RENDEZVOUS", &rendezvous);
        })
    };
    Ok(Ranks {
        workers: (0..ranks).map(spawn).collect::<Result<_>>()?,
        _domains: domains,
    })
}

/// Joins as the rank that the environment names. A rank started here gets a core of its own if
/// there are enough, as the peers' ranks do.
pub(crate) fn join(args: &Args) -> Result<Group> {
    if !args.join && usize::from(args.ranks) <= cores() && args.lanes.is_none_or(|lanes| lanes == 1)
    {
        usage::pin_to_core(std::env::var("GRAINLINE_RANK")?.parse()?)?;
    }
    let builder = args
        .provider
        .into_iter()
        .fold(Group::builder("bench"), |builder, provider| {
            builder.provider(provider)
        });
    Ok(args
        .lanes
        .into_iter()
        .fold(builder, |builder, lanes| builder.lanes(lanes))
        .join()?)
}
