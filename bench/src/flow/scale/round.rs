//! What one process measured of one load.

use std::fs;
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
    pub fn take_stock(&mut self) -> Result<()> {
        self.note(OWN_MEMORY, "MB", own_memory()? as f64 / 1e6);
        // A page that several mappings share is divided among them.
        for (name, file, key) in [
            (
                "share of the rings",
                "/proc/self/smaps_rollup",
                "Pss_Shmem:",
            ),
            ("page tables", "/proc/self/status", "VmPTE:"),
        ] {
            let status = fs::read_to_string(file)?;
            let line = status.lines().find_map(|line| line.strip_prefix(key));
            let kilobytes = line.and_then(|line| line.split_whitespace().next());
            let kilobytes: f64 = kilobytes
                .with_context(|| format!("{file} has no {key}"))?
                .parse()?;
            self.note(name, "MB", kilobytes * 1024.0 / 1e6);
        }
        // Less the one that lists them.
        let descriptors = fs::read_dir("/proc/self/fd")?.count() - 1;
        self.note("descriptors", "open", descriptors as f64);
        let mappings = fs::read_to_string("/proc/self/maps")?.lines().count();
        self.note("mappings", "areas", mappings as f64);
        Ok(())
    }
}
