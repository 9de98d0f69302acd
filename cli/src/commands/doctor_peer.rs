//! `grainline doctor --peer`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use grainline_media::units::counted;
use grainline_mirror::{Source, Trial, probe};
use serde_json::json;

use crate::arguments::{read_token, read_trust};
use crate::{output, table};

#[derive(clap::Args)]
#[command(next_help_heading = "Against a server")]
pub struct PeerArgs {
    /// Instead, try each provider, adapter and payload path against this `grainline serve`
    #[arg(long, value_name = "HOST:PORT")]
    pub peer: Option<Source>,
    /// A file with the server's token
    #[arg(long, value_name = "FILE", requires = "peer")]
    token_file: Option<PathBuf>,
    /// Require the server's certificate to come from an authority in this PEM file
    #[arg(long, value_name = "FILE", requires = "peer")]
    tls_ca: Option<PathBuf>,
}

impl PeerArgs {
    pub fn run(&self, peer: &Source, backend: &str, json: bool, strict: bool) -> Result<()> {
        let (token, trust) = (read_token(&self.token_file)?, read_trust(&self.tls_ca)?);
        let trials = probe(peer, token, trust, backend)?;
        if json {
            output::json(&json!({ "trials": trials }))?;
        } else {
            table::print(lines(&trials))?;
        }
        let failed = trials.iter().filter(|trial| trial.cause.is_some()).count();
        ensure!(
            failed == 0 || (!strict && failed < trials.len()),
            "{} failed",
            counted(failed as u64, "trial")
        );
        Ok(())
    }
}

fn lines(trials: &[Trial]) -> Vec<String> {
    let mut rows = Vec::new();
    for trial in trials {
        let end = |payload: &str, path: &Option<String>| match path {
            Some(path) => format!("{payload} ({path})"),
            None => payload.into(),
        };
        let rate = trial.bits_per_second.unwrap_or(0) as f64 / 1e9;
        rows.push(vec![
            trial.provider.to_string(),
            trial.adapter.as_deref().unwrap_or("-").into(),
            end(&trial.from, &trial.peer_path),
            end(&trial.to, &trial.path),
            match &trial.cause {
                Some(cause) => format!("failed: {cause}"),
                None => format!("ok, {rate:.2} Gbit/s"),
            },
        ]);
        if let Some(remedy) = trial.remedy {
            rows.push(table::remedy(4, remedy));
        }
    }
    table::headed("PROVIDER,ADAPTER,SERVER,HERE,RESULT", rows)
}
