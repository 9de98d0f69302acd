//! Frames for the benchmark: a stand-in for a renderer, and one for a reader that looks at every byte.

use std::time::Duration;

use anyhow::{Context, Result};
use gst::prelude::*;
use serde::{Deserialize, Serialize};

use crate::harness::usage::monotonic_ns;

/// A frame starts with its number, and the time at which its drawing was due.
const STAMP: usize = 16;

/// A frame that was read, with every byte right.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub number: u64,
    pub latency_ms: f64,
}

fn shade(number: u64) -> u8 {
    (number % 255) as u8 + 1
}

/// Reads all of a frame that [`feed`] drew whole.
pub fn check(buffer: &gst::BufferRef) -> Option<Arrival> {
    let bytes = buffer.map_readable().ok()?;
    let (stamp, picture) = bytes.split_first_chunk::<STAMP>()?;
    let [number, due] = [0, 1].map(|word| u64::from_le_bytes(stamp.as_chunks().0[word]));
    let wanted = [shade(number); 4096];
    let mut pieces = picture.chunks(wanted.len());
    pieces
        .all(|piece| wanted.starts_with(piece))
        .then(|| Arrival {
            number,
            latency_ms: monotonic_ns().saturating_sub(due) as f64 / 1e6,
        })
}

/// Draws in the pool or with the allocator that `sink` offers, as GStreamer's own elements do.
///
/// With `whole`, it draws every byte of a frame when that is due, as a camera would. Otherwise it only
/// stamps each frame, and leaves the pace to the sink.
pub fn feed(sink: &gst::Pad, caps: &gst::Caps, whole: bool) -> Result<()> {
    let info = gst_video::VideoInfo::from_caps(caps)?;
    let element = sink.parent_element().context("the pad has no element")?;
    let pad = gst::Pad::builder(gst::PadDirection::Src).build();
    pad.set_active(true)?;
    pad.link(sink)?;
    let segment = gst::FormattedSegment::<gst::ClockTime>::new();
    pad.push_event(gst::event::StreamStart::new("bench"));
    pad.push_event(gst::event::Caps::new(caps));
    pad.push_event(gst::event::Segment::new(&segment));

    let mut query = gst::query::Allocation::new(Some(caps), true);
    pad.peer_query(&mut query);
    let offered = query.allocation_pools().next().and_then(|(pool, ..)| pool);
    let pool = offered.unwrap_or_else(|| gst_video::VideoBufferPool::new().upcast());
    let mut config = pool.config();
    config.set_params(Some(caps), info.size() as u32, 0, 0);
    if let Some((allocator, parameters)) = query.allocation_params().next() {
        config.set_allocator(allocator.as_ref(), Some(&parameters));
    }
    pool.set_config(config)?;
    pool.set_active(true)?;

    let period = gst::ClockTime::SECOND * info.fps().denom() as u64 / info.fps().numer() as u64;
    for number in 0u64.. {
        let (pts, now) = (period * number, monotonic_ns());
        let running = element.current_running_time().unwrap_or(pts);
        let due = now + pts.nseconds() - running.nseconds();
        if whole {
            std::thread::sleep(Duration::from_nanos(due.saturating_sub(now)));
        }
        let mut buffer = pool.acquire_buffer(None)?;
        let frame = buffer.make_mut();
        frame.set_pts(pts);
        frame.set_duration(period);
        let mut bytes = frame.map_writable()?;
        // Memory never written would be read from the kernel's one page of zeros.
        if whole || bytes[STAMP] == 0 {
            bytes.fill(shade(number));
        }
        bytes[..STAMP].copy_from_slice([number, due].map(u64::to_le_bytes).as_flattened());
        drop(bytes);
        pad.push(buffer)?;
    }
    Ok(())
}
