//! The base class of grain and sample readers.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::info::describe;

#[pyclass(frozen, subclass, name = "_Reader", module = "grainline._native")]
pub(crate) struct Reader(pub grainline::Reader);

#[pymethods]
impl Reader {
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe(py, self.0.info())
    }

    fn definition(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| self.0.definition())
            .ok()
            .map(|definition| definition.json().into())
    }

    fn head(&self) -> Option<u64> {
        self.0.head()
    }

    fn oldest(&self) -> Option<u64> {
        self.0.oldest()
    }

    fn interrupt(&self, py: Python<'_>) {
        py.detach(|| self.0.interrupt().raise());
    }
}
