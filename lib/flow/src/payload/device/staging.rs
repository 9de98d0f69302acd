//! Blocking copies between slices and device memory, always through registered memory.
//!
//! A slice that is itself registered is copied directly. Any other goes through two registered
//! chunks in turn, so that the processor fills one while the device moves the other.

use std::time::Duration;

use parking_lot::Mutex;

use super::backend::Device;
use super::memory::{Buffer, HostBuffer, is_registered};
use super::region::Region;
use super::stream::{DeviceEvent, Stream};
use crate::device_error::{DeviceError, Result};

/// Small enough to stay in the processor's cache, and large enough to dwarf a driver call.
const CHUNK: usize = 512 << 10;

/// A chunk takes microseconds, unless other processes are keeping the device very busy.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);

struct Stager {
    stream: Stream,
    chunks: [(HostBuffer, DeviceEvent); 2],
}

/// Lends a stager for the device of `region`. There are as many as have been in use at once.
fn with_stager(region: Region, work: impl FnOnce(&mut Stager) -> Result<()>) -> Result<()> {
    static IDLE: Mutex<Vec<Stager>> = Mutex::new(Vec::new());
    let device = region
        .location()
        .ok_or_else(|| DeviceError::Invalid("not device memory".into()))?;
    let idle = IDLE
        .lock()
        .extract_if(.., |stager| stager.stream.device() == device)
        .next();
    let mut stager = idle.map_or_else(|| Stager::new(device), Ok)?;
    let outcome = work(&mut stager);
    // Also after a failure, nothing may be left that uses the caller's memory.
    stager.stream.synchronize()?;
    IDLE.lock().push(stager);
    outcome
}

impl Stager {
    fn new(device: Device) -> Result<Self> {
        let chunk = || -> Result<_> { Ok((device.alloc_host(CHUNK)?, device.event()?)) };
        Ok(Self {
            stream: device.stream()?,
            chunks: [chunk()?, chunk()?],
        })
    }
}

impl Region {
    /// Sets every byte of this device region, and waits for that.
    ///
    /// # Safety
    /// The region is valid.
    pub(crate) unsafe fn fill(self, byte: u8) -> Result<()> {
        // SAFETY: the caller's promise, and the stream is synchronized before this returns.
        with_stager(self, |stager| unsafe { stager.stream.fill(self, byte) })
    }

    /// Copies from an equally long region, in host or device memory, and waits for the copy.
    ///
    /// # Safety
    /// Both regions are valid, and they do not overlap.
    pub unsafe fn copy_from(self, from: Region) -> Result<()> {
        let on_device = match (self.location(), from.location()) {
            (None, None) if self.len() == from.len() && !self.is_read_only() => {
                let (to, len) = (self.address() as *mut u8, self.len());
                // SAFETY: the caller's promise.
                unsafe { to.copy_from_nonoverlapping(from.address() as *const u8, len) };
                return Ok(());
            }
            (Some(ours), Some(theirs)) if ours.backend() != theirs.backend() => {
                let mut bytes = vec![0; from.len()];
                // SAFETY: the caller's promise.
                return unsafe {
                    from.download(0, &mut bytes)
                        .and_then(|()| self.upload(0, &bytes))
                };
            }
            (Some(_), _) => self,
            (None, _) => from,
        };
        // SAFETY: the caller's promise, and the stream is synchronized before this returns.
        with_stager(on_device, |stager| unsafe {
            stager.stream.copy(self, from)
        })
    }

    /// Copies `bytes` to this device region at `offset`, and waits for the copy.
    ///
    /// # Safety
    /// The region is valid.
    pub(crate) unsafe fn upload(self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.try_slice(offset, bytes.len())?;
        let from = Region::host(bytes.as_ptr(), bytes.len());
        with_stager(to, |Stager { stream, chunks }| {
            if is_registered(stream.device().backend(), from) {
                // SAFETY: the stream is synchronized before the borrow of `bytes` ends.
                return unsafe { stream.copy(to, from) };
            }
            for (number, part) in bytes.chunks(CHUNK).enumerate() {
                let (chunk, left) = &mut chunks[number % 2];
                left.wait(CHUNK_TIMEOUT)?;
                chunk.bytes_mut()[..part.len()].copy_from_slice(part);
                let from = chunk.region().slice(0, part.len());
                // SAFETY: the chunk is not written again until the event is complete.
                unsafe { stream.copy(to.slice(number * CHUNK, part.len()), from) }?;
                stream.record(left)?;
            }
            Ok(())
        })
    }

    /// Fills `bytes` from this device region at `offset`, and waits for the copy.
    ///
    /// # Safety
    /// The region is valid.
    pub(crate) unsafe fn download(self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = self.try_slice(offset, bytes.len())?;
        let to = Region::host(bytes.as_mut_ptr(), bytes.len());
        with_stager(from, |Stager { stream, chunks }| {
            if is_registered(stream.device().backend(), to) {
                // SAFETY: the stream is synchronized before the borrow of `bytes` ends.
                return unsafe { stream.copy(to, from) };
            }
            let request = |number: usize| {
                let (chunk, arrived) = &chunks[number % 2];
                let start = from.len().min(number * CHUNK);
                let len = CHUNK.min(from.len() - start);
                // SAFETY: the chunk is not read until the event is complete.
                unsafe { stream.copy(chunk.region().slice(0, len), from.slice(start, len)) }?;
                stream.record(arrived)
            };
            request(0)?;
            for (number, part) in bytes.chunks_mut(CHUNK).enumerate() {
                request(number + 1)?;
                let (chunk, arrived) = &chunks[number % 2];
                arrived.wait(CHUNK_TIMEOUT)?;
                part.copy_from_slice(&chunk.bytes()[..part.len()]);
            }
            Ok(())
        })
    }
}

impl Stream {
    /// Waits for the queued work, then copies `bytes` into a buffer at `offset` and waits again.
    pub fn upload(&self, to: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the buffer is borrowed throughout.
        unsafe { to.region().upload(offset, bytes) }
    }

    /// Waits for the queued work, then fills `bytes` from a buffer at `offset`.
    pub fn download(&self, bytes: &mut [u8], from: &Buffer, offset: usize) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the buffer is borrowed throughout.
        unsafe { from.region().download(offset, bytes) }
    }
}
