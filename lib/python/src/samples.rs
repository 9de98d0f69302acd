//! Audio writers, readers and windows. Samples cross as interleaved arrays.

use grainline::Sample;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Outcome;
use crate::info::describe;
use crate::memory::Memory;
use crate::reader::Reader;
use crate::wait::until_done;

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct SampleWriter(pub grainline::SampleWriter);

impl SampleWriter {
    fn write_as<T: Sample + Sync>(&self, py: Python<'_>, end: u64, source: &Memory) -> Outcome<()> {
        // SAFETY: `source` keeps the samples valid, and they are only copied.
        let samples = unsafe { &*source.host_elements::<T>()? };
        Ok(py.detach(|| self.0.write_interleaved(end, samples))?)
    }
}

#[pymethods]
impl SampleWriter {
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe(py, self.0.info())
    }

    fn head(&self) -> Option<u64> {
        self.0.head()
    }

    /// `source` holds samples of the ring's own size.
    fn write(&self, py: Python<'_>, end: u64, source: &Memory) -> Outcome<()> {
        match self.0.layout().sample_size {
            4 => self.write_as::<f32>(py, end, source),
            _ => self.write_as::<f64>(py, end, source),
        }
    }
}

#[pyclass(frozen, extends = Reader, module = "grainline._native")]
pub(crate) struct SampleReader(pub grainline::SampleReader);

#[pymethods]
impl SampleReader {
    /// How many samples from `start` up to `end` no writer wrote.
    fn unwritten(&self, start: u64, end: u64) -> u64 {
        std::iter::successors(self.0.next_gap(start), |gap| self.0.next_gap(gap.end))
            .take_while(|gap| gap.start < end)
            .map(|gap| gap.end.min(end) - gap.start.max(start))
            .sum()
    }

    fn get(&self, py: Python<'_>, end: u64, count: usize, timeout: Option<f64>) -> Outcome<Window> {
        until_done(py, timeout, |slice| self.0.get(end, count, slice)).map(Window)
    }
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Window(pub grainline::Window);

impl Window {
    fn copy_as<T: Sample + Send>(&self, py: Python<'_>, out: &Memory) -> Outcome<()> {
        out.writable()?;
        // SAFETY: `out` keeps the samples valid, and the package made it for this call.
        let samples = unsafe { &mut *out.host_elements::<T>()? };
        Ok(py.detach(|| self.0.copy_interleaved(samples))?)
    }
}

#[pymethods]
impl Window {
    /// The start, end, timestamp, channel count and sample size.
    fn fields(&self) -> (u64, u64, u64, u32, u32) {
        let layout = self.0.layout();
        (
            self.0.start(),
            self.0.end(),
            self.0.timestamp(),
            layout.channels,
            layout.sample_size,
        )
    }

    /// `out` holds samples of the ring's own size.
    fn copy_to(&self, py: Python<'_>, out: &Memory) -> Outcome<()> {
        match self.0.layout().sample_size {
            4 => self.copy_as::<f32>(py, out),
            _ => self.copy_as::<f64>(py, out),
        }
    }
}
