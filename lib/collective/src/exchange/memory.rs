//! Copies, folds and private buffers, in host or device memory.

use grainline::payload::{Buffer, Device, DeviceEvent, HostBuffer, Region, Stream};
use memmap2::{MmapMut, MmapRaw};

use super::config::Config;
use crate::error::{Error, Result};
use crate::fold::{Fold, Second, identity, streaming};
use crate::scalar::region_of;
use crate::spec::{MAX_RANKS, Spec};

/// A region of no bytes, aligned for any element.
pub(super) fn nothing() -> Region {
    Region::host(std::ptr::dangling::<u64>().cast(), 0)
}

pub(crate) fn overlap(a: Region, b: Region) -> bool {
    a.address() < b.address() + b.len() as u64 && b.address() < a.address() + a.len() as u64
}

/// Memory that only this rank sees.
pub(super) enum PrivateBuffer {
    Host(MmapRaw),
    Registered(HostBuffer),
    Device(Buffer),
}

impl PrivateBuffer {
    pub fn new(device: Option<Device>, len: usize) -> Result<Self> {
        Ok(match device {
            Some(device) => Self::Device(device.alloc(len.max(1))?),
            None => {
                let map = MmapMut::map_anon(len.max(1)).map_err(Error::io("anonymous memory"))?;
                let _ = map.advise(memmap2::Advice::HugePage);
                Self::Host(map.into())
            }
        })
    }

    /// Room for the largest result, where the exchange computes it.
    pub fn result(config: &Config) -> Result<Self> {
        let len = config.layout(config.spec.max_count)?.output_len(config.me);
        match (config.spec.device, config.callers_device) {
            (None, Some(device)) => Ok(Self::Registered(device.alloc_host(len)?)),
            (device, _) => Self::new(device, len),
        }
    }

    /// The largest block, filled with the operator's identity.
    pub fn identity(spec: &Spec) -> Result<Self> {
        let bytes = identity(spec.element, spec.operator).repeat(spec.max_count);
        let private = Self::new(spec.device, bytes.len())?;
        let stream = spec.device.map(|device| device.stream()).transpose()?;
        let (to, from) = (private.region().slice(0, bytes.len()), region_of(&bytes));
        // SAFETY: both are this function's own until the stream has been waited for.
        unsafe { copy(Worker::new(stream.as_ref(), 0), to, from) }?;
        stream.as_ref().map_or(Ok(()), Stream::synchronize)?;
        Ok(private)
    }

    pub fn region(&self) -> Region {
        match self {
            Self::Host(map) => Region::host(map.as_ptr(), map.len()),
            Self::Registered(buffer) => buffer.region(),
            Self::Device(buffer) => buffer.region(),
        }
    }
}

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
        let events = || {
            (0..depth)
                .map(|_| device.event())
                .collect::<Result<Vec<_>, _>>()
        };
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

/// What copies and folds are done by.
#[derive(Clone, Copy)]
pub(super) enum Worker<'a> {
    Host { bypass_cache: bool },
    Device(&'a Stream),
}

impl<'a> Worker<'a> {
    /// `whole` is the size of the buffer that is being written, of which a call may do a part.
    pub fn new(stream: Option<&'a Stream>, whole: usize) -> Self {
        stream.map_or(
            Self::Host {
                bypass_cache: whole >= streaming::BYPASS_FROM,
            },
            Self::Device,
        )
    }

    fn bypasses_cache(self) -> bool {
        matches!(self, Self::Host { bypass_cache: true })
    }
}

/// Copies at once on the host, or in the order of a stream.
///
/// # Safety
///
/// The regions have one length and stay valid until the copy is done, and nobody else writes
/// them until then. On the host, both are host memory.
pub(super) unsafe fn copy(worker: Worker, to: Region, from: Region) -> Result<()> {
    // SAFETY: the caller's promises.
    unsafe {
        match worker {
            _ if from.is_empty() => {}
            Worker::Device(stream) => stream.copy(to, from)?,
            Worker::Host { bypass_cache: true } if !overlap(to, from) => streaming::copy(
                to.address() as *mut u8,
                from.address() as *const u8,
                from.len(),
            ),
            Worker::Host { .. } => std::ptr::copy(
                from.address() as *const u8,
                to.address() as *mut u8,
                from.len(),
            ),
        }
    }
    Ok(())
}

/// Folds at once on the host, or in the order of a stream. On the host, the same pass can `also`
/// write the result to a second place.
///
/// # Safety
///
/// As for [`copy`]. There is at least one input, and an output is one of them or overlaps none.
pub(super) unsafe fn fold(
    worker: Worker,
    spec: &Spec,
    output: Region,
    also: Option<(Worker, Region)>,
    inputs: &[Region],
) -> Result<()> {
    if let Worker::Device(stream) = worker {
        // SAFETY: the caller's promises.
        return Ok(unsafe { stream.fold(spec.element, spec.operator, output, inputs) }?);
    }
    let mut pointers = [std::ptr::null(); MAX_RANKS];
    for (pointer, input) in pointers.iter_mut().zip(inputs) {
        *pointer = input.address() as *const u8;
    }
    let fold = Fold {
        element: spec.element,
        operator: spec.operator,
        output: output.address() as *mut u8,
        inputs: &pointers[..inputs.len()],
        len: output.len(),
        bypass_cache: worker.bypasses_cache(),
        second: also.map(|(worker, to)| Second {
            output: to.address() as *mut u8,
            bypass_cache: worker.bypasses_cache(),
        }),
    };
    // SAFETY: the caller's promises.
    unsafe { fold.run() };
    Ok(())
}
