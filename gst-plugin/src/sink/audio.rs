//! Interleaved audio into a flow's planar rings.

use std::borrow::Cow;

use grainline::{Sample, SampleWriter};

use super::indexing::{Placement, SampleIndexer};
use super::report::Report;
use crate::timeline::Due;

pub(super) struct AudioOutput {
    writer: SampleWriter,
    indexer: SampleIndexer,
}

impl AudioOutput {
    pub(super) fn new(writer: SampleWriter) -> Self {
        let indexer = SampleIndexer::new(writer.info().rate, writer.layout().max_window() as u64);
        Self { writer, indexer }
    }

    pub(super) fn write(
        &mut self,
        buffer: &gst::BufferRef,
        due: Due,
        offset: i64,
        report: &mut Report,
    ) -> grainline::Result<()> {
        let layout = self.writer.layout();
        let frame_size = layout.channels as usize * layout.sample_size as usize;
        let bytes = buffer.map_readable().ok();
        let Some(bytes) = bytes.filter(|bytes| bytes.len().is_multiple_of(frame_size)) else {
            let size = buffer.size();
            let warning =
                format!("dropped an audio buffer of {size} bytes, which are not whole samples");
            report.discard(1, warning);
            return Ok(());
        };
        let discont = buffer.flags().contains(gst::BufferFlags::DISCONT);
        let Placement {
            first,
            left_out,
            count,
        } = (self.indexer).place(due, (bytes.len() / frame_size) as u64, discont);
        if left_out > 0 {
            let warning = format!(
                "dropped {left_out} samples whose timestamps overlap those already written"
            );
            report.discard(left_out, warning);
        }
        let first = first.saturating_add_signed(offset);
        let bytes = &bytes[left_out as usize * frame_size..];
        match layout.sample_size {
            4 => self.commit(first, count, &floats(bytes, f32::from_le_bytes), |x| {
                x as f32
            }),
            _ => self.commit(first, count, &floats(bytes, f64::from_le_bytes), |x| x),
        }?;
        report.copy(count, first.saturating_add(count));
        Ok(())
    }

    fn commit<T: Sample + Into<f64>>(
        &self,
        first: u64,
        count: u64,
        samples: &[T],
        from_f64: fn(f64) -> T,
    ) -> grainline::Result<()> {
        let layout = self.writer.layout();
        let channels = layout.channels as usize;
        let samples = match samples.len() == count as usize * channels {
            true => Cow::Borrowed(samples),
            false => stretch(samples, channels, count as usize)
                .map(from_f64)
                .collect(),
        };
        let mut end = first;
        for chunk in samples.chunks(layout.max_window() * channels) {
            end = end.saturating_add((chunk.len() / channels) as u64);
            let mut loan = self.writer.open(end, chunk.len() / channels)?;
            loan.write_interleaved(chunk)?;
            loan.commit()?;
        }
        Ok(())
    }
}

fn floats<T: Sample, const SIZE: usize>(bytes: &[u8], decode: fn([u8; SIZE]) -> T) -> Cow<'_, [T]> {
    // SAFETY: samples are floats, for which any bytes are a value.
    match unsafe { bytes.align_to::<T>() } {
        ([], samples, []) => samples.into(),
        _ => bytes.as_chunks().0.iter().copied().map(decode).collect(),
    }
}

/// Resamples to `count` samples, two or more. The ends stay, so there is no click between buffers.
fn stretch<T: Copy + Into<f64>>(
    samples: &[T],
    channels: usize,
    count: usize,
) -> impl Iterator<Item = f64> {
    let last = samples.len() / channels - 1;
    (0..count * channels).map(move |n| {
        let position = (n / channels * last) as f64 / (count - 1) as f64;
        let at = |index: usize| samples[index.min(last) * channels + n % channels].into();
        let (before, after): (f64, f64) = (at(position as usize), at(position as usize + 1));
        before + (after - before) * position.fract()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn stretching_keeps_the_ends_and_the_channels_apart() {
        let stretched: Vec<_> = super::stretch(&[0f32, 8.0, 2.0, 4.0, 4.0, 0.0], 2, 5).collect();
        assert_eq!(
            stretched,
            [0.0, 8.0, 1.0, 6.0, 2.0, 4.0, 3.0, 2.0, 4.0, 0.0]
        );
    }
}
