//! A stream into a pipeline, stamped as the frames or samples of a steady rate.

use anyhow::Result;
use grainline::{Definition, Rate};
use gst::prelude::*;

use crate::conversion;
use crate::pipeline::element;

pub struct Feed {
    /// It queues whatever it is given.
    pub source: gst_app::AppSrc,
    /// Of the next buffer.
    pub caps: gst::Caps,
    /// Of frames or samples.
    pub rate: Rate,
    /// Frames or samples so far.
    pub written: u64,
    /// The timestamp of the first.
    pub delay: gst::ClockTime,
    /// That of the next frame.
    pub timecode: Option<gst_video::ValidVideoTimeCode>,
}

impl Feed {
    pub fn new(flow: &Definition) -> Result<Self> {
        Ok(Self {
            source: element("appsrc format=time max-bytes=0")?
                .downcast()
                .expect("an appsrc is one"),
            caps: conversion::caps_of(flow, false)?,
            rate: conversion::rate_of(flow),
            written: 0,
            delay: gst::ClockTime::ZERO,
            timecode: None,
        })
    }

    pub fn seconds(&self) -> f64 {
        self.written as f64 / self.rate.per_second()
    }

    /// Queues `buffer` as the next `count` frames or samples.
    pub fn push(&mut self, mut buffer: gst::Buffer, count: u64) {
        let time = |index| gst::ClockTime::from_nseconds(self.rate.time_of(index));
        let stamped = buffer.make_mut();
        stamped.set_pts(time(self.written) + self.delay);
        stamped.set_dts(None);
        stamped.set_duration(time(self.written + count) - time(self.written));
        stamped.unset_flags(gst::BufferFlags::DISCONT);
        self.written += count;
        if let Some(timecode) = &mut self.timecode {
            gst_video::VideoTimeCodeMeta::add(stamped, timecode);
            timecode.increment_frame();
        }
        let sample = gst::Sample::builder().buffer(&buffer).caps(&self.caps);
        // This, like `end`, fails only after an error, which the bus has.
        let _ = self.source.push_sample(&sample.build());
    }

    pub fn end(&self) {
        let _ = self.source.end_of_stream();
    }
}
