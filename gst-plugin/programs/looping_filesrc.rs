//! `mxl-gst-looping-filesrc`: `grainline play --loop` under the name and flags of MXL's program.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Context;
use clap::Parser;
use grainline::FlowId;
use grainline_program::LevelFilter;

/// Plays a media file into a video and an audio flow, over and over.
#[derive(Parser)]
#[command(name = "mxl-gst-looping-filesrc", version)]
struct Args {
    /// The domain directory, which is created if it is missing
    #[arg(short, long, env = "MXL_DOMAIN")]
    domain: PathBuf,
    /// The file to play
    #[arg(short, long, value_name = "FILE")]
    input: PathBuf,
    /// The video flow's id [default: a random one]
    #[arg(long, value_name = "UUID")]
    video_id: Option<FlowId>,
    /// The audio flow's id [default: a random one]
    #[arg(long, value_name = "UUID")]
    audio_id: Option<FlowId>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    grainline_program::run(LevelFilter::WARN, || {
        std::fs::create_dir_all(&args.domain)
            .with_context(|| format!("cannot create {:?}", args.domain))?;
        let [video, audio] =
            [args.video_id, args.audio_id].map(|id| id.unwrap_or_else(FlowId::random).to_string());
        let program = std::env::current_exe()?.with_file_name("grainline-gst");
        let error = Command::new(&program)
            .args(["play", "--loop", "--video-id", &video, "--audio-id", &audio])
            .arg("--domain")
            .arg(&args.domain)
            .arg("--")
            .arg(&args.input)
            .exec();
        Err(error).with_context(|| format!("cannot start {program:?}"))
    })
}
