//! A rank's private buffers, in host or device memory.

use grainline::payload::{Buffer, Device, HostBuffer, Region, Stream};
use memmap2::{MmapMut, MmapRaw};

use super::config::Config;
use super::processor::Processor;
use crate::error::{Error, Result};
use crate::fold::identity;
use crate::scalar::region_of;
use crate::spec::Spec;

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
        unsafe { Processor::new(stream.as_ref(), 0).copy(to, from) }?;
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
