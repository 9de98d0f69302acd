//! One file that is being written.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use grainline::{Definition, Media, Rate};
use grainline_media::shorthand;
use gst::glib;
use gst::prelude::*;
use gst_video::VideoTimeCodeMeta;

use crate::container::Container;
use crate::pipeline::{self, Pipeline, element};
use crate::{conversion, timecode};

/// Raw video that may wait for the encoder. The muxer needs this much sound ahead of a frame.
const QUEUED: f64 = 0.25;

struct Stream {
    source: gst_app::AppSrc,
    caps: gst::Caps,
    rate: Rate,
    is_video: bool,
    /// Frames or samples so far.
    written: u64,
}

pub struct Recording {
    pub path: PathBuf,
    pipeline: Pipeline,
    muxer: gst::Element,
    sink: gst::Element,
    streams: Vec<Stream>,
    video_delay: gst::ClockTime,
    /// The time of day of its first frame.
    began: Option<glib::DateTime>,
    /// Declared after the pipeline, which writes to it until it is dropped.
    file: Option<File>,
}

impl Recording {
    /// Fails if the container cannot hold `flows`. It touches no file.
    pub fn prepare(container: &Container, flows: &[Definition]) -> Result<Self> {
        let (pipeline, sink) = (Pipeline::new(), element("fdsink sync=false async=false")?);
        let muxer = [container.muxer(flows)?, vec![sink.clone()]].concat();
        pipeline.chain(&muxer)?;
        let stream = |flow: &Definition| -> Result<Stream> {
            let (source, mut caps) = (pipeline::app_source()?, conversion::caps_of(flow, false)?);
            let chain = [
                vec![source.clone().upcast()],
                container.encoder(flow, &mut caps)?,
            ]
            .concat();
            source.set_caps(Some(&caps));
            let refused = || {
                format!(
                    "this kind of file cannot hold {}",
                    shorthand::describe(flow)
                )
            };
            pipeline.chain(&chain).with_context(refused)?;
            chain[chain.len() - 1]
                .link(&muxer[0])
                .with_context(refused)?;
            let is_video = matches!(flow.media(), Media::Video { .. });
            Ok(Stream {
                source,
                caps,
                rate: conversion::rate_of(flow),
                is_video,
                written: 0,
            })
        };
        Ok(Self {
            path: PathBuf::new(),
            streams: flows.iter().map(stream).collect::<Result<_>>()?,
            video_delay: container.video_delay(flows),
            pipeline,
            muxer: muxer[0].clone(),
            sink,
            began: None,
            file: None,
        })
    }

    /// Starts writing to `file`, with media that begins at the TAI time `start`.
    pub fn start(&mut self, path: PathBuf, file: File, start: u64) -> Result<()> {
        let unix = start as i64 - i64::from(grainline::time::tai_offset()) * 1_000_000_000;
        let began = glib::DateTime::from_unix_local(unix / 1_000_000_000)?
            .add_seconds((unix % 1_000_000_000) as f64 / 1e9)?;
        let video = self.streams.iter().find(|stream| stream.is_video);
        if let Some(timecode) = video.and_then(|video| timecode::at(video.rate, &began)) {
            timecode::give_to(&self.muxer, &timecode);
        }
        self.sink.set_property("fd", file.as_raw_fd());
        (self.path, self.file, self.began) = (path, Some(file), Some(began));
        self.pipeline.start(gst::State::Playing)
    }

    /// Adds `count` frames or samples to the `nth` flow's stream.
    pub fn push(&mut self, nth: usize, mut buffer: gst::Buffer, count: u64) {
        let stream = &mut self.streams[nth];
        let began = self
            .began
            .as_ref()
            .filter(|_| stream.is_video && stream.written == 0);
        if let Some(timecode) = began.and_then(|began| timecode::at(stream.rate, began)) {
            VideoTimeCodeMeta::add(buffer.make_mut(), &timecode);
        }
        let range = stream.written..stream.written + count;
        stream.written = range.end;
        let delay = if stream.is_video {
            self.video_delay
        } else {
            gst::ClockTime::ZERO
        };
        pipeline::push(
            &stream.source,
            (buffer, &stream.caps),
            stream.rate,
            range,
            delay,
        );
    }

    /// Whether the encoder or the disk has as much waiting as it should.
    pub fn is_full(&self) -> bool {
        let first = &self.streams[0];
        let queued = first.source.current_level_time();
        queued.seconds_f64() > QUEUED && first.source.current_level_buffers() > 2
    }

    pub fn end(&self) {
        for stream in &self.streams {
            // It fails only after an error, which the bus has.
            let _ = stream.source.end_of_stream();
        }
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
