//! `grainline-gst`: the program behind `grainline play` and `grainline record`.
//!
//! GStreamer decodes and encodes. Between its pipelines and the elements, a [`track`] cuts each
//! stream to a flow's frames and samples, which is what makes loops, lists and segments seamless.

#![forbid(unsafe_code)]

mod clip;
mod colour;
mod container;
mod conversion;
mod decoding;
mod feed;
mod flow_selection;
mod pipeline;
mod play;
mod progress;
mod record;
mod recording;
mod timecode;
mod track;

use std::process::ExitCode;

use clap::Parser;
use grainline_program::LevelFilter;
use grainline_program::arguments::{PlayArgs, RecordArgs};

/// The program that `grainline play` and `grainline record` start
#[derive(Parser)]
#[command(name = "grainline-gst", version)]
enum Command {
    Play(PlayArgs),
    Record(RecordArgs),
}

fn main() -> ExitCode {
    let command = Command::parse();
    grainline_program::run(LevelFilter::WARN, || {
        let interrupt = grainline_program::shutdown::interrupt()?;
        gst::init()?;
        gstmxl::register_built_in()?;
        match command {
            Command::Play(args) => play::run(&args, &interrupt)?,
            Command::Record(args) => record::run(&args, &interrupt)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
