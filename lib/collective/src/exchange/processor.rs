//! Copies and folds: at once on the host, or in the order of a device's stream.

use grainline::payload::{Device, DeviceEvent, Region, Stream};

use super::memory::overlap;
use crate::error::Result;
use crate::fold::{Fold, Output, streaming};
use crate::spec::Spec;

/// An exchange's streams and events.
pub(super) struct Streams {
    /// Carries the plans' copies and folds.
    pub work: Stream,
    /// Carries copies of the caller's inputs, which must not queue behind an earlier step.
    pub input: Stream,
    pub fence: DeviceEvent,
    /// By slot: when the input has been written, and when the caller has read the result.
    pub filled: Vec<DeviceEvent>,
    pub read: Vec<DeviceEvent>,
}

impl Streams {
    pub fn new(device: Device, depth: usize) -> Result<Self> {
        let events = || Result::<_, _>::from_iter((0..depth).map(|_| device.event()));
        Ok(Self {
            work: device.stream()?,
            input: device.stream()?,
            fence: device.event()?,
            filled: events()?,
            read: events()?,
        })
    }

    /// Waits for this rank's own work, which is finite, so that its memory can be let go.
    pub fn drain(&self) {
        let _ = self.input.synchronize();
        let _ = self.work.synchronize();
    }
}

#[derive(Clone, Copy)]
pub(super) enum Processor<'a> {
    Host { bypass_cache: bool },
    Device(&'a Stream),
}

impl<'a> Processor<'a> {
    /// `whole` is the size of the buffer that is being written, of which a call may do a part.
    pub fn new(stream: Option<&'a Stream>, whole: usize) -> Self {
        let bypass_cache = whole >= streaming::BYPASS_FROM;
        stream.map_or(Self::Host { bypass_cache }, Self::Device)
    }

    /// # Safety
    ///
    /// The regions have one length and stay valid until the copy is done, and nobody else writes
    /// them until then. On the host, both are host memory.
    pub unsafe fn copy(self, to: Region, from: Region) -> Result<()> {
        let (target, source) = (to.address() as *mut u8, from.address() as *const u8);
        // SAFETY: the caller's promises.
        unsafe {
            match self {
                _ if from.is_empty() => {}
                Self::Device(stream) => stream.copy(to, from)?,
                Self::Host { bypass_cache: true } if !overlap(to, from) => {
                    streaming::copy(target, source, from.len());
                }
                Self::Host { .. } => target.copy_from(source, from.len()),
            }
        }
        Ok(())
    }

    /// On the host, the same pass can `also` write the result to a second place.
    ///
    /// # Safety
    ///
    /// As for [`Self::copy`]. There is an input, and an output is one of them or overlaps none.
    pub unsafe fn fold(
        self,
        spec: &Spec,
        to: Region,
        also: Option<Output>,
        inputs: &[Region],
    ) -> Result<()> {
        let (element, operator) = (spec.element, spec.operator);
        // SAFETY: the caller's promises.
        unsafe {
            match self {
                Self::Device(stream) => stream.fold(element, operator, to, inputs)?,
                Self::Host { bypass_cache } => {
                    let output = Output { to, bypass_cache };
                    Fold {
                        inputs,
                        output,
                        also,
                    }
                    .run(element, operator);
                }
            }
        }
        Ok(())
    }
}
