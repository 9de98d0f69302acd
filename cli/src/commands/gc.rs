//! `grainline gc`

use anyhow::{Result, ensure};
use grainline_media::units::counted;
use serde_json::json;

use crate::arguments::DomainOperand;
use crate::output;

/// Remove flows that have no writer, and what killed writers left behind
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline gc --domain /dev/shm/mxl
  grainline gc \"mxl:///dev/shm/mxl?id=$ID\"")]
pub struct Args {
    #[command(flatten)]
    domain: DomainOperand,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (domain, selected) = args.domain.open()?;
    let (mut removed, mut leftovers, mut failures) = (Vec::new(), 0, Vec::new());
    if selected.is_empty() {
        let collected = domain.collect_garbage()?;
        (removed, leftovers, failures) = (collected.flows, collected.leftovers, collected.failures);
    }
    for id in selected {
        match domain.collect_flow(id) {
            Ok(was_removed) => removed.extend(was_removed.then_some(id)),
            Err(error) => failures.push(error),
        }
    }

    let failures: Vec<String> = failures.iter().map(ToString::to_string).collect();
    if args.json {
        output::json(&json!({"removed": removed, "leftovers": leftovers, "failures": failures}))?;
    } else {
        removed.iter().try_for_each(output::line)?;
        failures.iter().for_each(output::note);
        let flows = counted(removed.len() as u64, "writerless flow");
        output::note(format_args!(
            "removed {flows} and {}",
            counted(leftovers as u64, "leftover")
        ));
    }
    ensure!(
        failures.is_empty(),
        "{} could not be removed",
        counted(failures.len() as u64, "item")
    );
    Ok(())
}
