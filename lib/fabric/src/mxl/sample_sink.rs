//! An audio target: samples land in private entries, and are copied into the ring from there.

use std::slice;

use grainline::SampleWriter;
use grainline_ofi::sys;

use super::error::{Error, Result};
use super::fabric::Fabric;
use super::target_info::{BounceBuffer, Remote};
use super::wire::SAMPLES_HEADER;
use crate::carrier::ofi::Buffer;

pub(super) struct SampleSink {
    pub shape: BounceBuffer,
    entries: Buffer,
    /// The bytes of one sample in every channel.
    frame: usize,
    most: usize,
    writer: SampleWriter,
}

impl SampleSink {
    pub fn new(writer: SampleWriter, fabric: &Fabric) -> Result<Self> {
        let layout = writer.layout();
        let batch = writer.info().sync_batch.max(1) as usize;
        let frame = layout.channels as usize * layout.sample_size as usize;
        let size = (frame
            .checked_mul(batch)
            .and_then(|bytes| u32::try_from(SAMPLES_HEADER + bytes).ok()))
        .ok_or_else(|| {
            Error::Unsupported(format!(
                "flow {}: {batch} samples take 4 GiB or more; lower maxSyncBatchSizeHint",
                writer.id()
            ))
        })?;
        let count = (layout.ring_len as usize).div_ceil(batch);
        Ok(Self {
            shape: BounceBuffer {
                entry_count: count as u64,
                entry_size: size.into(),
            },
            entries: fabric.buffer(count * size as usize, sys::FI_REMOTE_WRITE)?,
            frame,
            most: batch.min(layout.max_window()),
            writer,
        })
    }

    /// One registration serves all the entries.
    pub fn regions(&self) -> Vec<Remote> {
        let (region, len) = (&self.entries.region, self.shape.entry_size);
        let entry = |entry| Remote {
            address: region.remote_address() + entry * len,
            len,
            key: region.key(),
        };
        (0..self.shape.entry_count).map(entry).collect()
    }

    pub fn inline_room(&self) -> usize {
        SAMPLES_HEADER + self.most * self.frame
    }

    pub fn land_entry(&self, entry: u32) -> Result<(u64, usize)> {
        if u64::from(entry) >= self.shape.entry_count {
            return Err(Error::Malformed(format!(
                "flow {}: the initiator names entry {entry}, which does not exist",
                self.writer.id()
            )));
        }
        self.land(
            &self.entries,
            entry as usize * self.shape.entry_size as usize,
        )
    }

    /// Copies the entry at `at` in `buffer` into the ring, and gives its end and its count.
    pub fn land(&self, buffer: &Buffer, at: usize) -> Result<(u64, usize)> {
        let [end, count] = [at, at + 8].map(|at| u64::from_ne_bytes(buffer.load(at)));
        if !(1..=self.most as u64).contains(&count) || end == u64::MAX {
            let (flow, most) = (self.writer.id(), self.most);
            return Err(Error::Invalid(format!(
                "flow {flow}: the initiator sent {count} samples before {end}; 1 to {most} fit"
            )));
        }
        let (count, len) = (count as usize, count as usize * self.frame);
        // SAFETY: `pointer` checks the range. The bytes are only copied, so a stock initiator that
        // laps us meanwhile can spoil their values and nothing else.
        let bytes = unsafe { slice::from_raw_parts(buffer.pointer(at + SAMPLES_HEADER, len), len) };
        self.writer.land_planar_bytes(end, count, bytes)?;
        Ok((end, count))
    }
}
