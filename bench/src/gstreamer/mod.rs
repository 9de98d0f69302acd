//! `grainline bench gstreamer`: what the elements cost. Every pipeline runs in its own process,
//! which loads one plugin by path, and is charged all of that process's CPU time.

mod cpu;
mod end_to_end;
mod frames;
mod memory;
mod pipeline;
mod play;

use std::path::PathBuf;

use crate::harness::{Options, Parent, Report};
use anyhow::{Context, Result, ensure};

/// The benchmark's arguments.
#[derive(clap::Args)]
#[command(after_help = "Cases: sink, source, audio, end-to-end, play, memory")]
pub struct Args {
    #[command(flatten)]
    common: Options,
    /// Our libgstmxl.so [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// The reference's libgstmxl.so, to measure in alternating rounds [default: the one under MXL_REFERENCE]
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
}

/// Runs the chosen cases and prints the report.
pub fn run(args: &Args) -> Result<()> {
    if let Some(parent) = Parent::of_this_process() {
        return pipeline::serve(parent);
    }
    let options = &args.common;
    options.require_known(&["sink", "source", "audio", "end-to-end", "play", "memory"])?;
    let beside = std::env::current_exe()?.with_file_name("libgstmxl.so");
    let stock = std::env::var_os("MXL_REFERENCE")
        .map(|prefix| PathBuf::from(prefix).join("lib/gstreamer-1.0/libgstmxl.so"));
    let plugins = cpu::Plugins {
        ours: args.plugin.clone().unwrap_or(beside),
        peer: args.peer.clone().or(stock),
    };
    for plugin in plugins.peer.iter().chain([&plugins.ours]) {
        ensure!(plugin.is_file(), "no plugin at {}", plugin.display());
    }

    let mut report = Report::new("gst");
    report.describe("gstreamer", gst::version_string().as_str());
    for (case, measure) in [
        ("sink", cpu::sink as cpu::Case),
        ("source", cpu::source),
        ("audio", cpu::audio),
        ("end-to-end", end_to_end::measure),
    ] {
        if options.wants(case) {
            measure(&plugins, options, &mut report)
                .with_context(|| format!("in the {case} case"))?;
        }
    }
    if options.wants("play") {
        play::measure(options, &mut report).context("in the play case")?;
    }
    if options.wants("memory") {
        memory::measure(&plugins.ours, options, &mut report).context("in the memory case")?;
    }
    report.finish(options)
}
