//! Interleaved audio into a flow's planar rings.

use grainline::{Sample, SampleWriter};

use super::stats::{Outcome, Stats};
use super::timing::SampleCadence;

pub(super) struct AudioOutput {
    pub(super) writer: SampleWriter,
    cadence: SampleCadence,
}

impl AudioOutput {
    pub(super) fn new(writer: SampleWriter) -> Self {
        let cadence = SampleCadence::new(writer.info().rate, writer.layout().max_window() as u64);
        Self { writer, cadence }
    }

    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        time: u64,
        offset: i64,
    ) -> grainline::Result<Outcome> {
        let layout = self.writer.layout();
        let frame_size = layout.channels as usize * layout.sample_size as usize;
        let Some(bytes) = buffer
            .map_readable()
            .ok()
            .filter(|bytes| bytes.len().is_multiple_of(frame_size))
        else {
            return Ok(Outcome::discarded(format!(
                "dropped an audio buffer of {} bytes, which are not whole samples",
                buffer.size()
            )));
        };
        let count = (bytes.len() / frame_size) as u64;
        let discont = buffer.flags().contains(gst::BufferFlags::DISCONT);
        let (first, discarded) = self.cadence.place(time, count, discont);

        let mut end = first.saturating_add_signed(offset);
        for chunk in
            bytes[discarded as usize * frame_size..].chunks(layout.max_window() * frame_size)
        {
            let count = chunk.len() / frame_size;
            end = end.saturating_add(count as u64);
            match layout.sample_size {
                4 => self.commit(end, count, chunk, f32::from_le_bytes)?,
                _ => self.commit(end, count, chunk, f64::from_le_bytes)?,
            }
        }
        let stats = Stats {
            copied: count - discarded,
            discarded,
            index: end,
            ..Stats::default()
        };
        Ok(match discarded {
            0 => Outcome::Handled(stats),
            _ => Outcome::Flawed(
                stats,
                format!(
                    "dropped {discarded} samples whose timestamps overlap those already written"
                ),
            ),
        })
    }

    fn commit<T: Sample, const SIZE: usize>(
        &self,
        end: u64,
        count: usize,
        bytes: &[u8],
        decode: fn([u8; SIZE]) -> T,
    ) -> grainline::Result<()> {
        let mut loan = self.writer.open(end, count)?;
        // SAFETY: samples are floats, for which any bytes are a value.
        match unsafe { bytes.align_to::<T>() } {
            ([], samples, []) => loan.write_interleaved(samples)?,
            _ => loan.write_interleaved(
                &bytes
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(decode)
                    .collect::<Vec<T>>(),
            )?,
        }
        loan.commit()
    }
}
