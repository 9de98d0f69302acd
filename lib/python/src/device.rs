//! A device of a payload backend.

use grainline::payload::{self, Backend};
use pyo3::prelude::*;

use crate::error::Outcome;

#[pyclass(frozen, eq, module = "grainline._native")]
#[derive(PartialEq)]
pub(crate) struct Device(pub payload::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, backend: &str, ordinal: u32) -> Outcome<Self> {
        Ok(Self(py.detach(|| Backend::load(backend)?.device(ordinal))?))
    }

    #[staticmethod]
    fn holding(py: Python<'_>, backend: &str, address: u64) -> Outcome<Self> {
        Ok(Self(
            py.detach(|| Backend::load(backend)?.device_of(address))?,
        ))
    }

    #[getter]
    fn backend(&self) -> &'static str {
        self.0.backend().name()
    }

    #[getter]
    fn ordinal(&self) -> u32 {
        self.0.ordinal()
    }
}
