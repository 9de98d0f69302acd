//! The program that `grainline bench` starts, with a module for each area. It is apart from the
//! command so that the command carries neither the benchmarks nor their counting allocator.

mod collective;
mod fabric;
mod flow;
mod gpu;
#[cfg(feature = "gstreamer")]
mod gstreamer;
mod harness;
mod node;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use grainline_program::{LevelFilter, shutdown};

use crate::harness::allocations::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Measure this machine against Grainline's targets
#[derive(Parser)]
#[command(
    bin_name = "grainline bench",
    version,
    after_help = "Examples:
  grainline bench flow
  grainline bench flow --only first-lap,wake --json"
)]
enum Area {
    /// Flows on one host: cost, allocations, system calls, memory and wake-up latency
    Flow(flow::Args),
    /// Replication between two processes, beside a plain socket and bare libfabric
    Fabric(fabric::Args),
    /// Nodes: replicas on demand, switches, failures and a large network
    Node(node::Args),
    /// Flows and kernels on a GPU, beside the bare CUDA driver
    Gpu(gpu::Args),
    /// Collective operations, beside MPI and PyTorch
    Collective(collective::Args),
    /// mxlsrc and mxlsink, beside stock MXL's
    #[cfg(feature = "gstreamer")]
    Gstreamer(gstreamer::Args),
}

fn main() -> ExitCode {
    // Without this, a library that libfabric links takes SIGTERM for a moment as it loads.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("IPATH_NO_BACKTRACE", "1") };
    let area = Area::parse();
    grainline_program::run(LevelFilter::INFO, || run(&area).map(|()| ExitCode::SUCCESS))
}

fn run(area: &Area) -> Result<()> {
    shutdown::on_signal(|signal| {
        harness::remove_all_scratch();
        std::process::exit(128 + signal);
    })?;
    match area {
        Area::Flow(args) => flow::run(args),
        Area::Fabric(args) => fabric::run(args),
        Area::Node(args) => node::run(args),
        Area::Gpu(args) => gpu::run(args),
        Area::Collective(args) => collective::run(args),
        #[cfg(feature = "gstreamer")]
        Area::Gstreamer(args) => gstreamer::run(args),
    }
}
