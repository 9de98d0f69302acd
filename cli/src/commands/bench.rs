//! `grainline bench`

use anyhow::Result;

use crate::shutdown;

/// Measure this machine against Grainline's targets
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline bench flow
  grainline bench flow --only first-lap,wake --json")]
pub struct Args {
    #[command(subcommand)]
    area: Area,
}

#[derive(clap::Subcommand)]
enum Area {
    /// Flows on one host: cost, allocations, system calls, memory and wake-up latency
    Flow(grainline_bench_flow::Args),
    /// Replication between two processes, beside a plain socket and bare libfabric
    Fabric(grainline_bench_fabric::Args),
    /// Flows and kernels on a GPU, beside the bare CUDA driver
    Gpu(grainline_bench_gpu::Args),
    /// Collective operations, beside MPI and PyTorch
    Collective(grainline_bench_collective::Args),
}

pub fn run(args: Args) -> Result<()> {
    shutdown::on_signal(|signal| {
        grainline_bench::remove_all_scratch();
        std::process::exit(128 + signal);
    })?;
    match &args.area {
        Area::Flow(args) => grainline_bench_flow::run(args),
        Area::Fabric(args) => grainline_bench_fabric::run(args),
        Area::Gpu(args) => grainline_bench_gpu::run(args),
        Area::Collective(args) => grainline_bench_collective::run(args),
    }
}
