//! Pictures to and from tensors, and graphs that are replayed on grain after grain.

use std::sync::{Arc, Mutex};

use grainline::Definition;
use grainline::payload::{self, Picture, Samples};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{Outcome, invalid};
use crate::grains::{Grain, GrainWriter};
use crate::memory::Memory;
use crate::stream::Stream;
use crate::wait::lock;

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Conversion(payload::Conversion);

#[pymethods]
impl Conversion {
    #[new]
    fn new(
        definition: &str,
        element: &str,
        size: (u32, u32),
        channels_last: bool,
        normal: [[f32; 3]; 2],
        indirect: bool,
    ) -> Outcome<Self> {
        let mut conversion = payload::Conversion::new(&Definition::parse(definition)?)?
            .element(element.parse()?)?
            .resize(size.0, size.1)?
            .normalize(normal[0], normal[1])?;
        if channels_last {
            conversion = conversion.channels_last();
        }
        if indirect {
            conversion = conversion.indirect();
        }
        Ok(Self(conversion))
    }

    fn picture_len(&self) -> usize {
        self.0.picture_len()
    }

    /// With no stream, both are in host memory and this thread does the work.
    fn run(
        &self,
        py: Python<'_>,
        packs: bool,
        to: &Memory,
        from: &Memory,
        stream: Option<&Stream>,
    ) -> Outcome<()> {
        let (conversion, region) = (&self.0, to.writable()?);
        if let Some(Stream(stream)) = stream {
            // SAFETY: as in `Stream::queue_copy`.
            return Ok(unsafe {
                match packs {
                    true => stream.pack(conversion, region, from.region),
                    false => stream.unpack(conversion, region, from.region),
                }
            }?);
        }
        let end = |memory: &Memory| memory.region.address() + memory.region.len() as u64;
        if region.address() < end(from) && from.region.address() < end(to) {
            return Err(invalid("the packed and unpacked pictures overlap"));
        }
        // SAFETY: both keep their bytes valid, which are apart and are only used as numbers.
        let (to, from) = unsafe { (&mut *to.host_bytes()?, &*from.host_bytes()?) };
        Ok(py.detach(|| match packs {
            true => conversion.pack(to, from),
            false => conversion.unpack(to, from),
        })?)
    }
}

/// Queues the packing or unpacking of 16-bit planes.
#[pyfunction]
pub(crate) fn convert_planes(
    packs: bool,
    to: &Memory,
    from: &Memory,
    size: (u32, u32),
    stream: &Stream,
) -> Outcome<()> {
    let (picture, to) = (
        Picture::new(size.0, size.1, Samples::Planar16)?,
        to.writable()?,
    );
    // SAFETY: as in `Stream::queue_copy`.
    Ok(unsafe {
        match packs {
            true => stream.0.pack_v210(&picture, to, from.region),
            false => stream.0.unpack_v210(&picture, to, from.region),
        }
    }?)
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct GraphFilter {
    device: payload::Device,
    filter: Arc<Mutex<grainline::GraphFilter>>,
    inputs: usize,
}

#[pymethods]
impl GraphFilter {
    #[new]
    fn new(py: Python<'_>, device: &Device, inputs: Vec<String>, output: &str) -> Outcome<Self> {
        let inputs = inputs
            .iter()
            .map(Definition::parse)
            .collect::<Result<Vec<_>, _>>()?;
        let output = Definition::parse(output)?;
        let filter = py.detach(|| grainline::GraphFilter::new(device.0, &inputs, &output))?;
        Ok(Self {
            device: device.0,
            filter: Arc::new(Mutex::new(filter)),
            inputs: inputs.len(),
        })
    }

    /// Each input's word, then the output's.
    fn words(&self, py: Python<'_>) -> Vec<Memory> {
        let filter = lock(py, &self.filter);
        let words = (0..self.inputs).map(|number| filter.input(number));
        let memory = |word| Memory::new(word, false, Arc::clone(&self.filter) as _);
        words.chain([filter.output()]).map(memory).collect()
    }

    fn run(
        &self,
        writer: &GrainWriter,
        index: u64,
        grains: Vec<PyRef<'_, Grain>>,
        launch: &Bound<'_, PyAny>,
        stream: usize,
    ) -> Outcome<()> {
        let (py, sources) = (
            launch.py(),
            Vec::from_iter(grains.iter().map(|grain| grain.0.clone())),
        );
        let (filter, launch) = (&mut *lock(py, &self.filter), launch.as_unbound());
        // SAFETY: as in `Stream::borrow`.
        let stream = unsafe { self.device.borrow_stream(stream) }?;
        let launch = || Ok(Python::attach(|py| launch.call0(py).map(drop))?);
        py.detach(|| filter.run(&stream, writer.0.open(index)?, &sources, launch))
    }
}
