//! `--peer`: our `libmxl.so` beside another, both through the C ABI, in alternating rounds.

mod bare;
mod calls;
mod latency;
mod library;

use std::path::{Path, PathBuf};

use crate::harness::{Better, Measurement, Options, Report, Samples};
use anyhow::{Context, Result, ensure};

pub(crate) use latency::{ROLE, work};
use library::Library;

const CASES: [&str; 3] = ["cost", "first-lap", "wake"];

#[derive(Debug, clap::Args)]
#[group(id = "peer-options")]
pub(crate) struct Args {
    /// Compare with another libmxl.so through the C ABI (cases: cost, first-lap, wake)
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,

    /// Grainline's libmxl.so [default: the one built or installed with this command]
    #[arg(long, value_name = "PATH", requires = "peer")]
    library: Option<PathBuf>,
}

impl Args {
    /// Runs the comparison, or gives `None` if none was asked for.
    pub(crate) fn run(&self, options: &Options) -> Option<Result<()>> {
        self.peer.as_deref().map(|peer| self.compare(peer, options))
    }

    fn compare(&self, peer: &Path, options: &Options) -> Result<()> {
        options.require_known(&CASES)?;
        let ours = Library::load(&self.library.clone().map_or_else(own_library, Ok)?)?;
        ensure!(
            ours.is_grainline(),
            "{:?} is not Grainline's library",
            ours.path
        );
        let both = [ours, Library::load(peer)?];
        let mut report = Report::new("flow-peer");
        report.describe("peer", both[1].version()?);
        if options.wants("cost") {
            calls::cost(&both, options, &mut report)?;
        }
        if options.wants("first-lap") {
            calls::first_lap(&both, options, &mut report)?;
        }
        if options.wants("wake") {
            latency::wake(&both, options, &mut report)?;
        }
        report.finish(options)
    }
}

fn own_library() -> Result<PathBuf> {
    let command = std::env::current_exe()?;
    let candidates = ["libmxl.so", "../lib/libmxl.so.1"].map(|name| command.with_file_name(name));
    let found = candidates.into_iter().find(|path| path.exists());
    found.with_context(|| {
        format!("there is no libmxl.so beside {command:?} or in ../lib; name it with --library")
    })
}

/// Adds a figure of ours and of the peer's, and gives how many times lower ours is.
fn add_pair(report: &mut Report, name: &str, unit: &str, [ours, peer]: &[Samples; 2]) -> f64 {
    report.add(Measurement::new(
        format!("{name}, Grainline"),
        unit,
        Better::Lower,
        ours,
    ));
    report.add(Measurement::new(
        format!("{name}, peer"),
        unit,
        Better::Lower,
        peer,
    ));
    peer.ratio_to(ours)
}

/// Adds a ratio that has no target.
fn add_ratio(report: &mut Report, name: String, ratio: f64) {
    report.add(Measurement::single(name, "×", Better::Higher, ratio));
}
