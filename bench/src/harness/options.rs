//! The flags that every benchmark takes.

use std::path::PathBuf;

use anyhow::{Result, bail};

/// The flags that every benchmark takes.
#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "bench-options")]
pub struct Options {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// Also write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Run briefly: shows that the benchmark works, with rough figures
    #[arg(long)]
    pub quick: bool,
    /// Rounds for each measurement
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    pub rounds: Option<usize>,
    /// Run only these cases
    #[arg(long, value_name = "CASE", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Exit with an error if a target is missed
    #[arg(long)]
    pub check: bool,
}

impl Options {
    /// The number of rounds: `--rounds`, else `usual`, or at most 2 with `--quick`.
    pub fn rounds_or(&self, usual: usize) -> usize {
        self.rounds.unwrap_or(self.pick(usual, usual.min(2)))
    }

    /// Chooses a size or duration by `--quick`.
    pub fn pick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Whether `--only` lets this case run.
    pub fn wants(&self, case: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == case)
    }

    /// Refuses a name in `--only` that is none of `cases`.
    pub fn require_known(&self, cases: &[&str]) -> Result<()> {
        match self
            .only
            .iter()
            .find(|name| !cases.contains(&name.as_str()))
        {
            Some(name) => bail!("no case {name:?}; the cases are {}", cases.join(", ")),
            None => Ok(()),
        }
    }
}
