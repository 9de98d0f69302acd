//! What both programs do around their pipeline: start GStreamer, play, and stop on a signal.

use std::process::ExitCode;

use anyhow::{Result, bail};
use gst::prelude::*;

/// Plays the pipeline that `build` fills until it ends, fails, or gets SIGINT or SIGTERM.
pub fn main(build: impl FnOnce(&gst::Pipeline) -> Result<()>) -> ExitCode {
    match play(build) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ERROR: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn play(build: impl FnOnce(&gst::Pipeline) -> Result<()>) -> Result<()> {
    grainline::os::guard_against_truncation();
    gst::init()?;
    gstmxl::register_built_in()?;
    let pipeline = gst::Pipeline::new();
    build(&pipeline)?;
    let bus = pipeline.bus().expect("a pipeline has a bus");

    let stop = bus.clone();
    // This fails only if the pipeline has already stopped.
    grainline_program::shutdown::on_signal(move |_| drop(stop.post(gst::message::Eos::new())))?;

    // An element that refuses to start says why on the bus.
    let refused = pipeline.set_state(gst::State::Playing).is_err();
    let outcome = watch(&pipeline, &bus, refused.then_some(gst::ClockTime::ZERO));
    pipeline.set_state(gst::State::Null)?;
    outcome
}

fn watch(pipeline: &gst::Pipeline, bus: &gst::Bus, timeout: Option<gst::ClockTime>) -> Result<()> {
    for message in bus.iter_timed(timeout) {
        match message.view() {
            gst::MessageView::Eos(_) => return Ok(()),
            gst::MessageView::Error(error) => bail!("{}", error.error()),
            gst::MessageView::Warning(warning) => println!("WARNING: {}", warning.error()),
            gst::MessageView::Info(info) => println!("{}", info.error()),
            gst::MessageView::Latency(_) => drop(pipeline.recalculate_latency()),
            _ => {}
        }
    }
    bail!("the pipeline did not start")
}
