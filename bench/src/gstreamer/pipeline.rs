//! A pipeline in a worker process, and the benchmark's handle on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::harness::{Parent, Worker};
use anyhow::{Context, Result, bail};
use gst::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Job {
    plugin: PathBuf,
    /// In gst-launch-1.0's syntax. The element named `counted` has its input buffers counted.
    description: String,
    domain: PathBuf,
    /// Video caps to feed the `counted` element with, if nothing in the description does.
    feed: Option<String>,
}

pub struct Pipeline(Worker);

impl Pipeline {
    pub fn start(
        plugin: &Path,
        domain: &Path,
        description: &str,
        feed: Option<&str>,
    ) -> Result<Self> {
        // The reference's plugin looks for its libmxl.so by name, in the folder above its own.
        let libraries = plugin.parent().and_then(Path::parent).unwrap_or(plugin);
        let mut worker = Worker::spawn_with("pipeline", |command| {
            command
                .env("LD_LIBRARY_PATH", libraries)
                .env_remove("GST_PLUGIN_PATH");
        })?;
        worker.send(&Job {
            plugin: plugin.into(),
            description: description.into(),
            domain: domain.into(),
            feed: feed.map(String::from),
        })?;
        Ok(Self(worker))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// The bytes that have reached the `counted` element.
    pub fn bytes(&mut self) -> Result<u64> {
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
    let bytes = Arc::new(AtomicU64::new(0));
    let counter = bytes.clone();
    counted.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        counter.fetch_add(
            info.buffer().map_or(0, |buffer| buffer.size() as u64),
            Ordering::Relaxed,
        );
        gst::PadProbeReturn::Ok
    });
    pipeline.set_state(gst::State::Playing)?;
    let feeder = job
        .feed
        .map(|caps| std::thread::spawn(move || feed(&counted, &caps.parse()?)));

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
        parent.send(&bytes.load(Ordering::Relaxed))?;
    }
    Ok(())
}

/// Stands in for a renderer: takes the pool that the sink offers, as GStreamer's own elements do,
/// but only stamps each frame, since drawing costs the same in any memory.
fn feed(sink: &gst::Pad, caps: &gst::Caps) -> Result<()> {
    let info = gst_video::VideoInfo::from_caps(caps)?;
    let pad = gst::Pad::builder(gst::PadDirection::Src).build();
    pad.set_active(true)?;
    pad.link(sink)?;
    pad.push_event(gst::event::StreamStart::new("bench"));
    pad.push_event(gst::event::Caps::new(caps));
    pad.push_event(gst::event::Segment::new(&gst::FormattedSegment::<
        gst::ClockTime,
    >::new()));

    let mut query = gst::query::Allocation::new(Some(caps), true);
    pad.peer_query(&mut query);
    let offered = query.allocation_pools().next().and_then(|(pool, ..)| pool);
    let pool = offered.unwrap_or_else(|| gst_video::VideoBufferPool::new().upcast());
    let mut config = pool.config();
    config.set_params(Some(caps), info.size() as u32, 0, 0);
    pool.set_config(config)?;
    pool.set_active(true)?;

    let period = gst::ClockTime::SECOND * info.fps().denom() as u64 / info.fps().numer() as u64;
    for number in 0u64.. {
        let mut buffer = pool.acquire_buffer(None)?;
        let frame = buffer.make_mut();
        frame.set_pts(period * number);
        frame.set_duration(period);
        let mut bytes = frame.map_writable()?;
        // Memory never written would be read from the kernel's one page of zeros.
        if bytes[8] == 0 {
            bytes.fill(0x55);
        }
        bytes[..8].copy_from_slice(&number.to_le_bytes());
        drop(bytes);
        pad.push(buffer)?;
    }
    Ok(())
}
