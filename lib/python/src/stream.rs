//! A device's stream, and the work that Python queues on it.

use std::sync::Mutex;

use grainline::payload::{self, DeviceEvent};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::Outcome;
use crate::memory::Memory;
use crate::wait::{lock, until_done};

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Stream(pub payload::Stream);

#[pymethods]
impl Stream {
    #[new]
    fn borrow(device: &Device, raw: usize) -> Outcome<Self> {
        // SAFETY: the handle is the caller's word for a live stream, as with any CUDA binding, and
        // the package uses the result for one call.
        Ok(Self(unsafe { device.0.borrow_stream(raw) }?))
    }

    fn is_capturing(&self) -> Outcome<bool> {
        Ok(self.0.is_capturing()?)
    }

    fn synchronize(&self, py: Python<'_>) -> Outcome<()> {
        let event = self.0.device().event()?;
        self.0.record(&event)?;
        until_done(py, None, |slice| Ok(event.wait(slice)?))
    }

    /// Returns when the copy is complete, since the host's side may be freed right afterwards.
    fn copy(&self, py: Python<'_>, to: &Memory, from: &Memory) -> Outcome<()> {
        let to = to.writable()?;
        // SAFETY: both are borrowed until the stream has been waited for.
        Ok(py.detach(|| unsafe { self.0.copy(to, from.region) }.and(self.0.synchronize()))?)
    }

    /// Holds `memory` until a later call finds that the work queued so far is done. A graph's
    /// memory is its owner's to keep.
    fn keep(&self, py: Python<'_>, memory: &Memory) -> Outcome<()> {
        static KEPT: Mutex<Vec<(DeviceEvent, Memory)>> = Mutex::new(Vec::new());
        if self.0.is_capturing()? {
            return Ok(());
        }
        let event = self.0.device().event()?;
        self.0.record(&event)?;
        let mut kept = lock(py, &KEPT);
        let is_done = |(event, _): &mut (DeviceEvent, _)| event.is_complete().unwrap_or(true);
        let done: Vec<_> = kept.extract_if(.., is_done).collect();
        kept.push((event, memory.clone()));
        // Freeing an array can run Python code, which must not find the lock held.
        drop((kept, done));
        Ok(())
    }

    /// Between device memories, with the lifetimes of any queued CUDA work.
    fn queue_copy(&self, to: &Memory, from: &Memory) -> Outcome<()> {
        // SAFETY: freeing our memory waits for the device, and the package keeps others' until the work is done.
        Ok(unsafe { self.0.copy(to.writable()?, from.region) }?)
    }
}
