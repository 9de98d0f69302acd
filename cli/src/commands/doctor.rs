//! `grainline doctor`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueHint;
use grainline_health::doctor::{self, Level};
use grainline_media::units::counted;
use serde_json::json;

use super::doctor_peer::PeerArgs;
use crate::{output, table};

/// Check this host for what makes RDMA and GPU flows fail, and say how to mend it
///
/// Run it as the user, and in the container, that will move the media. It changes nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  grainline doctor
  grainline doctor --domain /dev/shm/mxl --strict --json
  grainline doctor --peer studio:7440 --token-file token")]
pub struct Args {
    /// A domain to check; may be repeated
    #[arg(short, long = "domain", env = "MXL_DOMAIN", value_name = "DIR", default_value = "/dev/shm", value_hint = ValueHint::DirPath)]
    domains: Vec<PathBuf>,
    /// The payload backend whose devices are checked
    #[arg(long, value_name = "NAME", default_value = "cuda")]
    backend: String,
    /// Fail on warnings too; with --peer, on any trial that fails
    #[arg(long)]
    strict: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: PeerArgs,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(peer) = &args.server.peer {
        return args.server.run(peer, &args.backend, args.json, args.strict);
    }
    let findings = doctor::examine(&args.domains, &args.backend);
    if args.json {
        output::json(&json!({ "findings": findings }))?;
    } else {
        let mut rows = Vec::new();
        for finding in &findings {
            let (level, check) = (finding.level.to_string(), finding.check.into());
            rows.push(vec![level, check, finding.message.clone()]);
            rows.extend(finding.remedy.iter().map(|text| table::remedy(2, text)));
        }
        table::print(table::aligned(&rows))?;
    }
    let bar = match args.strict {
        true => Level::Warning,
        false => Level::Failure,
    };
    let failed = findings.iter().filter(|one| one.level >= bar).count();
    ensure!(failed == 0, "{} failed", counted(failed as u64, "check"));
    Ok(())
}
