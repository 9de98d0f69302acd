//! `grainline bench gpu`: device flows and kernels, beside the bare CUDA driver doing the same
//! work.

mod bare;
mod handoff;
mod kernels;
mod marks;
mod rig;
mod steady;
mod transfer;
mod wire;

use crate::harness::{Options, Parent, Report};
use anyhow::Result;
use grainline::payload::Backend;

use bare::Cuda;
use rig::Rig;

/// The benchmark's arguments.
#[derive(Debug, clap::Args)]
#[command(after_help = "Cases:
  transfer  between host and device flows, beside a pinned copy
  handoff   from one process to another, beside bare IPC
  wire      device to device over tcp, beside a host flow
  kernels   the conversions beside a device-to-device copy
  overlap   that copy while a kernel runs
  mark      from inside a kernel to a polling reader in another process
  replica   from a kernel's end to a whole replica, with and without marks
  host      the conversions on the processor, beside a copy
  steady    allocations")]
pub struct Args {
    #[command(flatten)]
    common: Options,
    /// The payload backend's family; only cuda has bare baselines
    #[arg(long, default_value = "cuda", value_name = "FAMILY")]
    backend: String,
    /// The device's ordinal
    #[arg(long, default_value_t = 0, value_name = "N")]
    device: u32,
    /// Lines in a 16:9 picture; the targets are for 2160
    #[arg(long, default_value_t = 2160, value_parser = clap::value_parser!(u32).range(9..=4320))]
    lines: u32,
}

type Case = fn(&Rig, &mut Report) -> Result<()>;

const CASES: &[(&str, Case)] = &[
    ("transfer", transfer::run),
    ("handoff", handoff::run),
    ("wire", wire::run),
    ("kernels", kernels::run),
    ("overlap", kernels::overlap),
    ("mark", marks::latency),
    ("replica", marks::replica),
    ("host", kernels::on_host),
    ("steady", steady::run),
];

/// Runs the chosen cases and prints the report.
pub fn run(args: &Args) -> Result<()> {
    let options = &args.common;
    options.require_known(&CASES.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
    let device = Backend::load(&args.backend)?.device(args.device)?;
    let _context = device.enter()?;
    let cuda = (device.backend().name() == "cuda")
        .then(Cuda::load)
        .transpose()?;
    let rig = Rig::new(options, device, cuda, args.lines)?;
    if let Some(parent) = Parent::of_this_process() {
        return match parent.role() {
            "answerer" => marks::answer(&rig, parent),
            "link" => marks::link(parent),
            _ => handoff::read(&rig, parent),
        };
    }
    let mut report = Report::new("gpu");
    report.describe("device", device.name());
    report.describe("driver", device.backend().driver());
    report.describe("grain_bytes", rig.grain_size);
    for (name, case) in CASES {
        if options.wants(name) {
            case(&rig, &mut report)?;
        }
    }
    report.finish(options)
}
