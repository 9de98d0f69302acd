//! Registered buffers that stand in for a ring, and the copies between the two.

use std::time::{Duration, Instant};

use grainline::payload::{Device, DeviceError, Region, Signal, Stream};
use memmap2::{MmapMut, MmapRaw};

use super::registrar::{Registered, Registrar, Role};
use crate::status::{End, Path};

/// A device that takes longer than this over a copy has faulted.
const COPY_TIMEOUT: Duration = Duration::from_secs(30);

/// Copies on a device, one after another. A fence is the number of a copy.
struct Copier {
    stream: Stream,
    signal: Signal,
    issued: u64,
    /// The signal's value when it was last seen to have moved, and when that was.
    progress: (u64, Instant),
}

pub(super) struct Buffers {
    copier: Option<Copier>,
    pub registered: Registered,
    /// Keeps the buffers' memory.
    _storage: Box<dyn Send + Sync>,
    region: Region,
    stride: usize,
    idle: Vec<usize>,
}

impl Buffers {
    /// Makes `count` buffers of `len` bytes, of the kind that `path` needs for a ring on `device`.
    pub fn new(
        path: Path,
        device: Option<Device>,
        (count, len): (usize, usize),
        role: Role,
        registrar: &dyn Registrar,
    ) -> Result<Self, String> {
        let stride = len.max(1).next_multiple_of(4096);
        let total = count * stride;
        let text = |error: DeviceError| error.to_string();
        let (region, storage): (_, Box<dyn Send + Sync>) = match device {
            Some(device) if path == Path::DeviceBounce => {
                let buffer = device.alloc(total).map_err(text)?;
                (buffer.region(), Box::new(buffer))
            }
            Some(device) => {
                let buffer = device.alloc_host(total).map_err(text)?;
                (buffer.region(), Box::new(buffer))
            }
            None => {
                let refused = |error| format!("cannot allocate {total} bytes: {error}");
                let map = MmapRaw::from(MmapMut::map_anon(total).map_err(refused)?);
                (Region::host(map.as_ptr(), total), Box::new(map))
            }
        };
        // SAFETY: the storage is dropped after the registration, and a ring outlives its writes.
        let registered = unsafe { registrar.register(region, role) }?;
        let copier = |device: Device| {
            Ok(Copier {
                stream: device.stream()?,
                signal: device.signal()?,
                issued: 0,
                progress: (0, Instant::now()),
            })
        };
        let copier = device.map(copier).transpose().map_err(text)?;
        Ok(Self {
            copier,
            registered,
            _storage: storage,
            region,
            stride,
            idle: (0..count).rev().collect(),
        })
    }

    /// An idle buffer, named by its offset. The last one used comes first, being still in the cache.
    pub fn take(&mut self) -> Option<usize> {
        self.idle.pop().map(|buffer| buffer * self.stride)
    }

    pub fn recycle(&mut self, offset: usize) {
        self.idle.push(offset / self.stride);
    }

    /// The offset after the last byte that a buffer could hold.
    pub fn end_of(&self, buffer: usize) -> usize {
        (buffer + 1) * self.stride
    }

    pub fn part(&self, offset: usize, len: usize) -> Region {
        self.region.slice(offset, len)
    }

    /// Starts a copy, and gives its fence.
    ///
    /// # Safety
    /// The regions are equally long, and stay mapped as long as `self`.
    pub unsafe fn copy(&mut self, to: Region, from: Region) -> Result<u64, End> {
        let failed = |error: DeviceError| End::Failed(error.to_string());
        let Some(copier) = &mut self.copier else {
            // SAFETY: the caller's promise. Without a device, both are host memory.
            return unsafe { to.copy_from(from) }.map(|()| 0).map_err(failed);
        };
        if copier.signal.value() == copier.issued {
            copier.progress = (copier.issued, Instant::now());
        }
        copier.issued += 1;
        // SAFETY: the caller's promise; dropping `self` waits for the stream.
        let queued = unsafe { copier.stream.copy(to, from) }
            .and_then(|()| copier.stream.signal(&copier.signal, copier.issued));
        queued.map(|()| copier.issued).map_err(failed)
    }

    /// Whether the copy with this fence has ended, or with `None`, every copy.
    pub fn has_copied(&mut self, fence: Option<u64>) -> Result<bool, End> {
        let Some(copier) = &mut self.copier else {
            return Ok(true);
        };
        let done = copier.signal.value();
        if done >= fence.unwrap_or(copier.issued) {
            return Ok(true);
        }
        if done != copier.progress.0 {
            copier.progress = (done, Instant::now());
        } else if copier.progress.1.elapsed() > COPY_TIMEOUT {
            let device = copier.stream.device();
            return Err(End::Failed(format!(
                "a copy on {} did not end",
                device.name()
            )));
        }
        Ok(false)
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        if let Some(copier) = &self.copier {
            // A stream that has failed copies nothing more either.
            let _ = copier.stream.synchronize();
        }
    }
}
