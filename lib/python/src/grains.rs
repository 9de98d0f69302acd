//! Writers, loans, readers and grains.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::device::Device;
use crate::error::{Outcome, invalid};
use crate::info::describe;
use crate::memory::{Memory, Owner};
use crate::reader::Reader;
use crate::stream::Stream;
use crate::wait::{lock, until_done};

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct GrainWriter(pub grainline::GrainWriter);

#[pymethods]
impl GrainWriter {
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe(py, self.0.info())
    }

    fn head(&self) -> Option<u64> {
        self.0.head()
    }

    fn device(&self) -> Outcome<Option<Device>> {
        Ok(self
            .0
            .device_ring()
            .map(|ring| ring.device().map(Device))
            .transpose()?)
    }

    fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> Outcome<()> {
        until_done(py, timeout, |slice| self.0.flush(slice))
    }

    fn open(&self, py: Python<'_>, index: u64) -> Outcome<GrainLoan> {
        let loan = py.detach(|| self.0.open(index))?;
        Ok(GrainLoan {
            loan: Mutex::new(Some(loan)),
            mapping: self.0.keep_mapped(),
        })
    }
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct GrainLoan {
    loan: Mutex<Option<grainline::GrainLoan>>,
    mapping: Owner,
}

impl GrainLoan {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut grainline::GrainLoan) -> grainline::Result<T> + Send,
    ) -> Outcome<T> {
        let mut loan = lock(py, &self.loan);
        let loan = loan.as_mut().ok_or_else(|| invalid(ENDED))?;
        Ok(py.detach(|| work(loan))?)
    }

    fn take(&self, py: Python<'_>) -> Outcome<grainline::GrainLoan> {
        lock(py, &self.loan).take().ok_or_else(|| invalid(ENDED))
    }
}

/// A kernel's handle, as C lays it out.
pub(crate) fn bytes_of<T: Copy>(handle: T) -> Vec<u8> {
    // SAFETY: the handles are numbers with no padding between them.
    unsafe { std::slice::from_raw_parts((&raw const handle).cast(), size_of::<T>()) }.into()
}

const ENDED: &str = "the loan has been committed or cancelled";

#[pymethods]
impl GrainLoan {
    fn memory(&self, py: Python<'_>) -> Outcome<Memory> {
        Ok(Memory::new(
            self.with(py, |loan| loan.region())?,
            false,
            Arc::clone(&self.mapping),
        ))
    }

    fn memory_on(&self, py: Python<'_>, device: &Device) -> Outcome<Memory> {
        let region = self.with(py, |loan| loan.region_on(device.0))?;
        Ok(Memory::new(region, false, Arc::clone(&self.mapping)))
    }

    fn kernel_writer(
        &self,
        py: Python<'_>,
        device: &Device,
        bands: u32,
        parts: u32,
    ) -> Outcome<Vec<u8>> {
        Ok(bytes_of(self.with(py, |loan| {
            loan.kernel_writer(device.0, bands, parts)
        })?))
    }

    fn set_len(&self, py: Python<'_>, len: usize) -> Outcome<()> {
        self.with(py, |loan| loan.set_len(len))
    }

    fn write(&self, py: Python<'_>, source: &Memory) -> Outcome<()> {
        // SAFETY: `source` keeps the bytes valid, and they are only copied.
        let bytes = unsafe { &*source.host_bytes()? };
        self.with(py, |loan| loan.write_at(0, bytes))
    }

    fn commit_slices(&self, py: Python<'_>, slices: u16, stream: Option<&Stream>) -> Outcome<()> {
        self.with(py, |loan| match stream {
            Some(stream) => loan.commit_slices_on(&stream.0, slices),
            None => loan.commit_slices(slices),
        })
    }

    fn commit(&self, py: Python<'_>, stream: Option<&Stream>) -> Outcome<()> {
        let loan = self.take(py)?;
        Ok(py.detach(|| match stream {
            Some(stream) => loan.commit_on(&stream.0),
            None => loan.commit(),
        })?)
    }

    fn commit_invalid(&self, py: Python<'_>) -> Outcome<()> {
        Ok(self.take(py)?.commit_invalid()?)
    }

    fn cancel(&self, py: Python<'_>) {
        let loan = lock(py, &self.loan).take();
        py.detach(|| drop(loan));
    }
}

#[pyclass(frozen, extends = Reader, module = "grainline._native")]
pub(crate) struct GrainReader(pub grainline::GrainReader);

#[pymethods]
impl GrainReader {
    fn get(&self, py: Python<'_>, index: u64, slices: u16, timeout: Option<f64>) -> Outcome<Grain> {
        until_done(py, timeout, |slice| self.0.get_slices(index, slices, slice)).map(Grain)
    }
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Grain(pub grainline::Grain);

#[pymethods]
impl Grain {
    /// The index, timestamp, valid slices, length and whether it is invalid.
    fn fields(&self) -> (u64, u64, u16, usize, bool) {
        (
            self.0.index(),
            self.0.timestamp(),
            self.0.valid_slices(),
            self.0.len(),
            self.0.is_invalid(),
        )
    }

    /// Whether it has every slice. An invalid grain is an error.
    fn is_whole(&self) -> Outcome<bool> {
        // Its slot holds some other grain's bytes, and copying is the call that says so.
        if self.0.is_invalid() {
            self.0.copy_to(&mut [])?;
        }
        Ok(self.0.is_complete())
    }

    fn memory(&self, py: Python<'_>) -> Outcome<Memory> {
        self.is_whole()?;
        Ok(Memory::new(
            py.detach(|| self.0.region())?,
            true,
            Arc::new(self.0.clone()),
        ))
    }

    fn memory_on(&self, py: Python<'_>, device: &Device) -> Outcome<Memory> {
        self.is_whole()?;
        let region = py.detach(|| self.0.region_on(device.0))?;
        Ok(Memory::new(region, true, Arc::new(self.0.clone())))
    }

    fn kernel_reader(&self, py: Python<'_>, device: &Device) -> Outcome<Vec<u8>> {
        Ok(bytes_of(py.detach(|| self.0.kernel_reader(device.0))?))
    }

    fn copy_to(&self, py: Python<'_>, out: &Memory) -> Outcome<()> {
        out.writable()?;
        // SAFETY: `out` keeps the bytes valid, and the package made it for this call.
        let bytes = unsafe { &mut *out.host_bytes()? };
        Ok(py.detach(|| self.0.copy_to(bytes)).map(drop)?)
    }

    fn verify(&self, py: Python<'_>, stream: Option<&Stream>) -> Outcome<()> {
        let Some(stream) = stream else {
            return Ok(self.0.verify()?);
        };
        let check = self.0.check_after(&stream.0)?;
        until_done(py, None, |slice| check.wait(slice))
    }
}
