//! One file that is being written.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use grainline::{Definition, Rate};
use grainline_media::shorthand;
use gst::glib;
use gst::prelude::*;

use crate::container::Container;
use crate::feed::Feed;
use crate::pipeline::{Pipeline, element};
use crate::timecode;

/// Raw video that may wait for the encoder. The muxer needs this much sound ahead of a frame.
const QUEUED: f64 = 0.25;
/// The frames in a second of the timecode of sound alone.
const AUDIO_TIMECODE: Rate = Rate::hz(25);

pub struct Recording {
    pub path: PathBuf,
    /// One for each flow, video first.
    pub feeds: Vec<Feed>,
    pipeline: Pipeline,
    muxer: gst::Element,
    sink: gst::Element,
    /// Declared after the pipeline, which writes to it until it is dropped.
    file: Option<File>,
}

impl Recording {
    /// Fails if the container cannot hold `flows`. It touches no file.
    pub fn prepare(container: &Container, flows: &[Definition]) -> Result<Self> {
        let (pipeline, sink) = (Pipeline::new(), element("fdsink sync=false async=false")?);
        let muxer = [container.muxer(flows)?, vec![sink.clone()]].concat();
        pipeline.chain(&muxer)?;
        let feed = |flow: &Definition| -> Result<Feed> {
            let mut feed = Feed::new(flow)?;
            let mut chain = container.encoder(flow, &mut feed.caps)?;
            chain.insert(0, feed.source.clone().upcast());
            feed.source.set_caps(Some(&feed.caps));
            if flow.colorimetry().is_some() {
                feed.delay = container.video_delay(flows);
            }
            let refused = || {
                format!(
                    "this kind of file cannot hold {}",
                    shorthand::describe(flow)
                )
            };
            pipeline.chain(&chain).with_context(refused)?;
            let last = &chain[chain.len() - 1];
            last.link(&muxer[0]).with_context(refused)?;
            Ok(feed)
        };
        Ok(Self {
            path: PathBuf::new(),
            feeds: flows.iter().map(feed).collect::<Result<_>>()?,
            pipeline,
            muxer: muxer[0].clone(),
            sink,
            file: None,
        })
    }

    /// Starts writing to `file`, with media that begins at the TAI time `start`.
    pub fn start(&mut self, path: PathBuf, file: File, start: u64) -> Result<()> {
        let unix = start as i64 - i64::from(grainline::time::tai_offset()) * 1_000_000_000;
        let began = glib::DateTime::from_unix_local(unix / 1_000_000_000)?
            .add_seconds((unix % 1_000_000_000) as f64 / 1e9)?;
        let is_video = |feed: &&mut Feed| feed.caps.iter().any(|caps| caps.has_name("video/x-raw"));
        for feed in self.feeds.iter_mut().filter(is_video) {
            feed.timecode = timecode::at(feed.rate, &began);
        }
        let first = self.feeds[0].timecode.clone();
        if let Some(timecode) = first.or_else(|| timecode::at(AUDIO_TIMECODE, &began)) {
            timecode::give_to(&self.muxer, &timecode);
        }
        self.sink.set_property("fd", file.as_raw_fd());
        (self.path, self.file) = (path, Some(file));
        self.pipeline.start(gst::State::Playing)
    }

    /// Whether the encoder or the disk has as much waiting as it should.
    pub fn is_full(&self) -> bool {
        let first = &self.feeds[0].source;
        first.current_level_time().seconds_f64() > QUEUED && first.current_level_buffers() > 2
    }

    pub fn end(&self) {
        self.feeds.iter().for_each(Feed::end);
    }

    /// Says whether the file is finished, waiting for that up to `timeout`.
    pub fn poll(&self, timeout: Duration) -> Result<bool> {
        self.pipeline
            .poll(timeout)
            .with_context(|| format!("cannot write {:?}", self.path))
    }

    pub fn size(&self) -> u64 {
        let metadata = self.file.as_ref().and_then(|file| file.metadata().ok());
        metadata.map_or(0, |metadata| metadata.len())
    }
}
