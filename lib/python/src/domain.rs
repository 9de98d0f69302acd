//! A domain, and opening flows in it.

use std::path::PathBuf;

use grainline::{Definition, Interrupt, Reader, ReaderOptions, Start, Writer, WriterOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Outcome;
use crate::follow::Follower;
use crate::grains::{GrainReader, GrainWriter};
use crate::info::describe;
use crate::samples::{SampleReader, SampleWriter};
use crate::wait::on_thread;

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Domain(grainline::Domain);

fn reader_options(wait: &str, device: Option<u32>) -> Outcome<ReaderOptions> {
    let options = ReaderOptions::new().wait(wait.parse()?);
    Ok(device.into_iter().fold(options, ReaderOptions::device))
}

#[pymethods]
impl Domain {
    #[new]
    fn new(path: PathBuf) -> Outcome<Self> {
        Ok(Self(grainline::Domain::open(path)?))
    }

    #[getter]
    fn path(&self) -> PathBuf {
        self.0.path().into()
    }

    fn flows(&self) -> Outcome<Vec<String>> {
        Ok(self.0.flows()?.iter().map(ToString::to_string).collect())
    }

    /// The flow's description, state, head and losses.
    fn status<'py>(
        &self,
        py: Python<'py>,
        id: &str,
    ) -> Outcome<(Bound<'py, PyDict>, String, Option<u64>, u64)> {
        let id = id.parse()?;
        let status = py.detach(|| self.0.status(id))?;
        Ok((
            describe(py, &status.info)?,
            status.state.to_string(),
            status.runtime.head,
            status.runtime.lost,
        ))
    }

    fn definition(&self, py: Python<'_>, id: &str) -> Outcome<Vec<u8>> {
        let id = id.parse()?;
        Ok(py.detach(|| self.0.definition_bytes(id))?)
    }

    fn collect_garbage(&self, py: Python<'_>) -> Outcome<Vec<String>> {
        let collected = py.detach(|| self.0.collect_garbage())?;
        match collected.failures.into_iter().next() {
            Some(failure) => Err(failure.into()),
            None => Ok(collected.flows.iter().map(ToString::to_string).collect()),
        }
    }

    fn writer(
        &self,
        py: Python<'_>,
        definition: &str,
        options: &str,
        standby: bool,
    ) -> Outcome<Py<PyAny>> {
        let (definition, interrupt) = (Definition::parse(definition)?, Interrupt::new());
        let options = WriterOptions::from_json(options)?
            .standby(standby)
            .interrupt(interrupt.clone());
        let open = || self.0.writer(&definition, &options);
        let writer = match standby {
            true => on_thread(py, &interrupt, open)?,
            false => py.detach(open)?,
        };
        Ok(match writer {
            Writer::Grains(writer) => GrainWriter(writer).into_py_any(py)?,
            Writer::Samples(writer) => SampleWriter(writer).into_py_any(py)?,
        })
    }

    fn reader(
        &self,
        py: Python<'_>,
        id: &str,
        wait: &str,
        device: Option<u32>,
    ) -> Outcome<Py<PyAny>> {
        let (id, options) = (id.parse()?, reader_options(wait, device)?);
        let reader = py.detach(|| self.0.reader_with(id, &options))?;
        let base = PyClassInitializer::from(crate::reader::Reader(reader.clone()));
        Ok(match reader {
            Reader::Grains(reader) => {
                Py::new(py, base.add_subclass(GrainReader(reader)))?.into_any()
            }
            Reader::Samples(reader) => {
                Py::new(py, base.add_subclass(SampleReader(reader)))?.into_any()
            }
        })
    }

    fn follow(
        &self,
        id: &str,
        from_oldest: bool,
        batch: Option<usize>,
        wait: &str,
        device: Option<u32>,
    ) -> Outcome<Follower> {
        let start = if from_oldest {
            Start::Oldest
        } else {
            Start::Head
        };
        let follower = self
            .0
            .follow(id.parse()?)
            .start(start)
            .options(reader_options(wait, device)?);
        Ok(Follower::new(match batch {
            Some(samples) => follower.batch(samples),
            None => follower,
        }))
    }
}
