//! Internal: the benchmark of the GStreamer elements.
//!
//! It is a program of its own so that `grainline` needs no GStreamer. Every pipeline runs in its
//! own process, which loads one plugin by path, and is charged all of that process's CPU time.

mod cpu;
mod memory;
mod pipeline;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use grainline_bench::{Options, Parent, Report};

/// Measures mxlsrc and mxlsink. Cases: sink, source, audio, memory.
#[derive(Parser)]
#[command(name = "grainline-bench-gst")]
struct Args {
    #[command(flatten)]
    common: Options,
    /// Our libgstmxl.so [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// The reference's libgstmxl.so, to measure in alternating rounds
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(parent) = Parent::of_this_process() {
        return pipeline::serve(parent);
    }
    let options = &args.common;
    options.require_known(&["sink", "source", "audio", "memory"])?;
    let beside = std::env::current_exe()?.with_file_name("libgstmxl.so");
    let plugins = cpu::Plugins {
        ours: args.plugin.unwrap_or(beside),
        peer: args.peer,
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
    ] {
        if options.wants(case) {
            measure(&plugins, options, &mut report)
                .with_context(|| format!("in the {case} case"))?;
        }
    }
    if options.wants("memory") {
        memory::measure(&plugins.ours, options, &mut report).context("in the memory case")?;
    }
    report.finish(options)
}
