//! A pipeline in a worker process, and the benchmark's handle on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::gstreamer::frames::{self, Arrival};
use crate::harness::{Parent, Worker};
use anyhow::{Context, Result, bail};
use gst::prelude::*;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub plugin: PathBuf,
    /// In gst-launch-1.0's syntax. The element named `counted` has its input buffers counted.
    pub description: String,
    pub domain: PathBuf,
    /// Video caps to feed the `counted` element with, if nothing in the description does.
    pub feed: Option<String>,
    /// Every byte is drawn by the feeder, or else read as it reaches the `counted` element.
    pub whole_frames: bool,
}

/// What has reached the `counted` element.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub bytes: u64,
    pub buffers: u64,
    pub arrivals: Vec<Arrival>,
}

pub struct Pipeline(Worker);

impl Pipeline {
    pub fn start(
        plugin: &Path,
        domain: &Path,
        description: &str,
        feed: Option<&str>,
    ) -> Result<Self> {
        Self::of(Job {
            plugin: plugin.into(),
            description: description.into(),
            domain: domain.into(),
            feed: feed.map(String::from),
            whole_frames: false,
        })
    }

    pub fn of(job: Job) -> Result<Self> {
        // The reference's plugin looks for its libmxl.so by name, in the folder above its own.
        let libraries = job.plugin.ancestors().nth(2).unwrap_or(&job.plugin);
        let inherited = std::env::var_os("LD_LIBRARY_PATH");
        let inherited = inherited.iter().flat_map(std::env::split_paths);
        let libraries = std::env::join_paths([libraries.into()].into_iter().chain(inherited))?;
        let mut worker = Worker::spawn_with("pipeline", |command| {
            command
                .env("LD_LIBRARY_PATH", &libraries)
                .env_remove("GST_PLUGIN_PATH");
        })?;
        worker.send(&job)?;
        Ok(Self(worker))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// The bytes that have reached the `counted` element.
    pub fn bytes(&mut self) -> Result<u64> {
        Ok(self.progress()?.bytes)
    }

    pub fn progress(&mut self) -> Result<Progress> {
        self.0.send(&())?;
        self.0.receive()
    }
}

/// The worker's side.
pub fn serve(mut parent: Parent) -> Result<()> {
    let job: Job = parent.receive()?;
    gst::init()?;
    let registry = gst::Registry::get();
    if let Some(installed) = registry.find_plugin("mxl") {
        registry.remove_plugin(&installed);
    }
    gst::Plugin::load_file(&job.plugin)?;
    let flags = gst::ParseFlags::FATAL_ERRORS;
    let element = gst::parse::launch_full(&job.description, None, flags)?;
    let pipeline = element.downcast::<gst::Pipeline>().or_else(|element| {
        let pipeline = gst::Pipeline::new();
        pipeline.add(&element).map(|()| pipeline)
    })?;
    for element in pipeline
        .children()
        .iter()
        .filter(|element| element.has_property("domain"))
    {
        element.set_property("domain", job.domain.to_str());
    }

    let counted = pipeline
        .by_name("counted")
        .and_then(|element| element.static_pad("sink"));
    let counted = counted.context("nothing to count")?;
    let progress = Arc::new(Mutex::new(Progress::default()));
    let (counter, reads) = (progress.clone(), job.whole_frames && job.feed.is_none());
    counted.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        if let Some(buffer) = info.buffer() {
            let arrival = reads.then(|| frames::check(buffer)).flatten();
            let mut progress = counter.lock();
            progress.bytes += buffer.size() as u64;
            progress.buffers += 1;
            progress.arrivals.extend(arrival);
        }
        gst::PadProbeReturn::Ok
    });
    pipeline.set_state(gst::State::Playing)?;
    let feeder = job.feed.map(|caps| {
        std::thread::spawn(move || frames::feed(&counted, &caps.parse()?, job.whole_frames))
    });

    let bus = pipeline.bus().context("no bus")?;
    while parent.receive_or_end::<()>()?.is_some() {
        for message in bus.iter() {
            if let gst::MessageView::Error(error) = message.view() {
                bail!("{}: {}", job.description, error.error());
            }
        }
        if feeder.as_ref().is_some_and(|feeder| feeder.is_finished()) {
            return feeder
                .and_then(|feeder| feeder.join().ok())
                .context("the feeder panicked")?;
        }
        parent.send(&*progress.lock())?;
    }
    Ok(())
}
