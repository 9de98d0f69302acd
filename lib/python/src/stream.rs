//! A device's stream, and the work that Python queues on it.

use std::time::Duration;

use grainline::payload::{self, DeviceError, Matrix, Picture, Samples};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{Outcome, invalid};
use crate::memory::Memory;
use crate::wait::in_slices;

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Stream(pub payload::Stream);

fn picture(width: u32, height: u32, matrix: Option<&str>) -> Outcome<Picture> {
    let samples = match matrix {
        None => Samples::Planar16,
        Some("BT601") => Samples::RgbF32(Matrix::Bt601),
        Some("BT709") => Samples::RgbF32(Matrix::Bt709),
        Some("BT2020" | "BT2100") => Samples::RgbF32(Matrix::Bt2020),
        Some(other) => {
            return Err(invalid(format!(
                "{other:?} is none of BT601, BT709, BT2020 and BT2100"
            )));
        }
    };
    Ok(Picture::new(width, height, samples)?)
}

#[pymethods]
impl Stream {
    #[new]
    fn borrow(device: &Device, raw: usize) -> Outcome<Self> {
        // SAFETY: the handle is the caller's word for a live stream, as with any CUDA binding, and
        // the package uses the result for one call.
        Ok(Self(unsafe { device.0.borrow_stream(raw) }?))
    }

    fn synchronize(&self, py: Python<'_>) -> Outcome<()> {
        let event = self.0.device().event()?;
        self.0.record(&event)?;
        let is_pending = |result: &_| matches!(result, Err(DeviceError::TimedOut));
        Ok(in_slices(
            py,
            Duration::MAX,
            |slice| event.wait(slice),
            is_pending,
        )??)
    }

    /// Returns when the copy is complete, since the host's side may be freed right afterwards.
    fn copy(&self, py: Python<'_>, to: &Memory, from: &Memory) -> Outcome<()> {
        let to = to.writable()?;
        // SAFETY: both are borrowed until the stream has been waited for.
        Ok(py.detach(|| unsafe { self.0.copy(to, from.region) }.and(self.0.synchronize()))?)
    }

    /// Between device memories, with the lifetimes of any queued CUDA work.
    fn queue_copy(&self, to: &Memory, from: &Memory) -> Outcome<()> {
        // SAFETY: freeing our memory waits for the device, and array libraries free theirs in stream order.
        Ok(unsafe { self.0.copy(to.writable()?, from.region) }?)
    }

    fn unpack_v210(
        &self,
        to: &Memory,
        from: &Memory,
        width: u32,
        height: u32,
        matrix: Option<&str>,
    ) -> Outcome<()> {
        // SAFETY: as in `queue_copy`.
        Ok(unsafe {
            self.0.unpack_v210(
                &picture(width, height, matrix)?,
                to.writable()?,
                from.region,
            )
        }?)
    }

    fn pack_v210(
        &self,
        to: &Memory,
        from: &Memory,
        width: u32,
        height: u32,
        matrix: Option<&str>,
    ) -> Outcome<()> {
        // SAFETY: as in `queue_copy`.
        Ok(unsafe {
            self.0.pack_v210(
                &picture(width, height, matrix)?,
                to.writable()?,
                from.region,
            )
        }?)
    }
}
