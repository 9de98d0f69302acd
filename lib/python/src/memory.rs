//! An address range together with whatever keeps it valid.

use std::any::Any;
use std::sync::Arc;

use grainline::payload::Region;
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{Outcome, invalid};

pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

#[pyclass(frozen, module = "grainline._native")]
#[derive(Clone)]
pub(crate) struct Memory {
    pub region: Region,
    #[pyo3(get)]
    pub read_only: bool,
    _owner: Owner,
}

impl Memory {
    pub(crate) fn new(region: Region, read_only: bool, owner: Owner) -> Self {
        Self {
            region,
            read_only,
            _owner: owner,
        }
    }

    pub(crate) fn writable(&self) -> Outcome<Region> {
        if self.read_only {
            Err(invalid("the output is read-only"))
        } else {
            Ok(self.region)
        }
    }

    /// The memory as a slice of plain numbers.
    pub(crate) fn host_elements<T: grainline::Sample>(&self) -> Outcome<*mut [T]> {
        let start = self.host_bytes()?.cast::<T>();
        if !start.is_aligned() || !self.region.len().is_multiple_of(size_of::<T>()) {
            return Err(invalid("the array is not aligned"));
        }
        Ok(std::ptr::slice_from_raw_parts_mut(
            start,
            self.region.len() / size_of::<T>(),
        ))
    }

    pub(crate) fn host_bytes(&self) -> Outcome<*mut [u8]> {
        if self.region.location().is_some() {
            return Err(invalid("this call needs an array in host memory"));
        }
        let start = match self.region.is_empty() {
            true => std::ptr::dangling_mut::<u64>().cast(),
            false => self.region.address() as *mut u8,
        };
        Ok(std::ptr::slice_from_raw_parts_mut(start, self.region.len()))
    }
}

#[pymethods]
impl Memory {
    /// Wraps the memory of `owner`, as its array interface states it.
    #[new]
    fn foreign(
        address: u64,
        nbytes: usize,
        read_only: bool,
        device: Option<PyRef<'_, Device>>,
        owner: Py<PyAny>,
    ) -> Self {
        let region = match device {
            Some(device) => Region::device(device.0, address, nbytes),
            None => Region::host(address as *const u8, nbytes),
        };
        Self::new(region, read_only, Arc::new(owner))
    }

    #[staticmethod]
    fn allocate(py: Python<'_>, device: &Device, nbytes: usize) -> Outcome<Self> {
        let buffer = py.detach(|| device.0.alloc(nbytes.max(1)))?;
        Ok(Self::new(
            buffer.region().slice(0, nbytes),
            false,
            Arc::new(buffer),
        ))
    }

    fn first(&self, nbytes: usize) -> Self {
        Self {
            region: self.region.slice(0, nbytes.min(self.region.len())),
            ..self.clone()
        }
    }

    #[getter]
    fn address(&self) -> u64 {
        self.region.address()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.region.len()
    }

    #[getter]
    fn device(&self) -> Option<Device> {
        self.region.location().map(Device)
    }
}
