//! What one process measured of one load.

use std::time::Instant;

use crate::harness::usage::own_memory;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub(super) const OWN_MEMORY: &str = "own memory";

#[derive(Serialize, Deserialize)]
pub(super) struct Figure {
    pub name: String,
    pub unit: String,
    pub value: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Round(pub Vec<Figure>);

impl Round {
    pub fn note(&mut self, name: &str, unit: &str, value: f64) {
        let (name, unit) = (name.into(), unit.into());
        self.0.push(Figure { name, unit, value });
    }

    pub fn time<T>(&mut self, step: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let outcome = work()?;
        self.note(step, "ms", start.elapsed().as_secs_f64() * 1e3);
        Ok(outcome)
    }

    /// Notes all that the process holds now.
    pub fn note_resources(&mut self) -> Result<()> {
        self.note(OWN_MEMORY, "MB", own_memory()? as f64 / 1e6);
        let process = procfs::process::Process::myself()?;
        // A page that several mappings share is divided among them.
        let rollup = process.smaps_rollup()?.memory_map_rollup;
        let shared = rollup
            .iter()
            .find_map(|all| all.extension.map.get("Pss_Shmem"));
        let shared = *shared.context("the kernel gives no Pss_Shmem")?;
        self.note("share of the rings", "MB", shared as f64 / 1e6);
        let tables = process
            .status()?
            .vmpte
            .context("the kernel gives no VmPTE")?;
        self.note("page tables", "MB", tables as f64 * 1024.0 / 1e6);
        // Less the two through which they are counted.
        self.note("descriptors", "open", (process.fd_count()? - 2) as f64);
        self.note("mappings", "areas", process.maps()?.len() as f64);
        Ok(())
    }
}
