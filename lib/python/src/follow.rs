//! The following reader.

use std::sync::Mutex;

use grainline::{Event, Interrupt};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::Outcome;
use crate::grains::Grain;
use crate::info::describe;
use crate::samples::Window;
use crate::wait::{duration, in_slices, lock};

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Follower {
    interrupt: Interrupt,
    follower: Mutex<grainline::Follower>,
}

impl Follower {
    pub(crate) fn new(follower: grainline::Follower) -> Self {
        Self {
            interrupt: follower.interrupt().clone(),
            follower: Mutex::new(follower),
        }
    }
}

#[pymethods]
impl Follower {
    fn interrupt(&self, py: Python<'_>) {
        py.detach(|| self.interrupt.raise());
    }

    /// The kind of the next event and what it carries; `timeout` if none came.
    fn next(&self, py: Python<'_>, timeout: Option<f64>) -> Outcome<(&'static str, Py<PyAny>)> {
        let follower = &mut *lock(py, &self.follower);
        let event = in_slices(
            py,
            duration(timeout)?,
            |slice| follower.next(slice),
            |result| matches!(result, Ok(None)),
        )??;
        Ok(match event {
            None => ("timeout", py.None()),
            Some(Event::Grain(grain)) => ("grain", Grain(grain).into_py_any(py)?),
            Some(Event::Samples(window)) => ("samples", Window(window).into_py_any(py)?),
            Some(Event::Attached(info)) => {
                let definition =
                    (follower.reader()).and_then(|reader| py.detach(|| reader.definition()).ok());
                (
                    "attached",
                    (
                        describe(py, &info)?,
                        definition.as_ref().map(|found| found.json()),
                    )
                        .into_py_any(py)?,
                )
            }
            Some(Event::Skipped(skip)) => (
                "skipped",
                (
                    skip.first,
                    skip.count,
                    format!("{:?}", skip.cause).to_lowercase(),
                )
                    .into_py_any(py)?,
            ),
            Some(Event::Rewound { to, .. }) => ("rewound", to.into_py_any(py)?),
            Some(Event::Detached) => ("detached", py.None()),
            Some(_) => ("other", py.None()),
        })
    }
}
