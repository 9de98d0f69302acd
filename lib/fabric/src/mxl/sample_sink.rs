//! An audio target: samples land in private entries, and are copied into the ring from there.

use std::slice;

use grainline::SampleWriter;
use grainline_ofi::sys;

use super::error::{Error, Result};
use super::guard_messages::Commit;
use super::local_interface::LocalInterface;
use super::sink::{Arrival, Sink, SinkLayout};
use super::target_info::{BounceBuffer, Remote};
use super::wire::SAMPLES_HEADER;
use crate::Path;
use crate::carrier::ofi::Buffer;

pub(super) struct SampleSink {
    shape: BounceBuffer,
    entries: Buffer,
    /// The bytes of one sample in every channel.
    frame: usize,
    most: usize,
    writer: SampleWriter,
}

impl SampleSink {
    pub fn new(writer: SampleWriter, interface: &LocalInterface) -> Result<Self> {
        let layout = writer.layout();
        let batch = writer.info().sync_batch.max(1) as usize;
        let frame = layout.channels as usize * layout.sample_size as usize;
        let size = frame.saturating_mul(batch).saturating_add(SAMPLES_HEADER);
        if size > u32::MAX as usize {
            return Err(Error::Unsupported(format!(
                "flow {}: {batch} samples take 4 GiB or more; lower maxSyncBatchSizeHint",
                writer.id()
            )));
        }
        let count = (layout.ring_len as usize).div_ceil(batch);
        Ok(Self {
            shape: BounceBuffer {
                entry_count: count as u64,
                entry_size: size as u64,
            },
            entries: interface.buffer(count * size, sys::FI_REMOTE_WRITE)?,
            frame,
            most: batch.min(layout.max_window()),
            writer,
        })
    }

    /// Copies the entry at `at` in `buffer` into the ring.
    fn land(&self, buffer: &Buffer, at: usize) -> Result<Option<Arrival>> {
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
        Ok(Some(Arrival::Samples { end, count }))
    }
}

impl Sink for SampleSink {
    fn layout(&self) -> SinkLayout {
        // One registration serves all the entries.
        let (region, len) = (&self.entries.region, self.shape.entry_size);
        let entry = |entry| Remote {
            address: region.remote_address() + entry * len,
            len,
            key: region.key(),
        };
        SinkLayout {
            regions: (0..self.shape.entry_count).map(entry).collect(),
            bounce_buffer: Some(self.shape),
            canary: 0,
            inline_room: SAMPLES_HEADER + self.most * self.frame,
            path: Path::HostBounce,
        }
    }

    fn land_plain(&mut self, entry: u32) -> Result<Option<Arrival>> {
        if u64::from(entry) >= self.shape.entry_count {
            return Err(Error::Malformed(format!(
                "flow {}: the initiator names entry {entry}, which does not exist",
                self.writer.id()
            )));
        }
        let at = u64::from(entry) * self.shape.entry_size;
        self.land(&self.entries, at as usize)
    }

    fn land_commit(&mut self, _: &Commit, mailbox: &Buffer, at: usize) -> Result<Option<Arrival>> {
        self.land(mailbox, at)
    }
}
