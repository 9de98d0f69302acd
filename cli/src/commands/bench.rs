//! `grainline bench`

use std::ffi::OsString;

use crate::external_programs;

/// Measure this machine against Grainline's targets
#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    after_help = "Examples:
  grainline bench --help
  grainline bench flow
  grainline bench flow --only first-lap,wake --json"
)]
pub struct Args {
    /// flow, fabric, node, gpu or collective, then its flags, which `grainline bench AREA --help` lists
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    area: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    external_programs::exec("grainline-bench", args.area)
}
