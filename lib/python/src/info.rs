//! A flow's description, and the clock.

use grainline::{FlowInfo, Layout, Rate};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Outcome;

pub(crate) fn describe<'py>(py: Python<'py>, info: &FlowInfo) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("id", info.id.to_string())?;
    fields.set_item("format", info.format.to_string())?;
    fields.set_item("rate", info.rate.to_string())?;
    fields.set_item("commit_batch", info.commit_batch)?;
    match info.layout {
        Layout::Grains(ring) => {
            fields.set_item("on_device", info.device_index.is_some())?;
            fields.set_item("slots", ring.slots)?;
            fields.set_item("total_slices", ring.total_slices)?;
            fields.set_item("grain_size", ring.grain_size)?;
        }
        Layout::Samples(ring) => {
            fields.set_item("channels", ring.channels)?;
            fields.set_item("sample_size", ring.sample_size)?;
            fields.set_item("max_window", ring.max_window())?;
        }
    }
    Ok(fields)
}

#[pyfunction]
pub(crate) fn now() -> u64 {
    grainline::time::now()
}

#[pyfunction]
pub(crate) fn index_at(rate: &str, timestamp: u64) -> Outcome<u64> {
    Ok(rate.parse::<Rate>()?.index_at(timestamp))
}

#[pyfunction]
pub(crate) fn time_of(rate: &str, index: u64) -> Outcome<u64> {
    Ok(rate.parse::<Rate>()?.time_of(index))
}
