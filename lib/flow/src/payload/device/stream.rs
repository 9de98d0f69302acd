//! Queues of device work, and ways to learn how far they have come.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use grainline_backend::{self as abi, Place, Transfer};
use parking_lot::Mutex;

use super::backend::{Device, if_supported};
use super::memory::HostBuffer;
use super::region::Region;
use crate::device_error::{DeviceError, Result};

/// An ordered queue of work on a device. Calls return as soon as the work is queued.
///
/// The calls that take a [`Region`] are unsafe for one reason: the memory must stay valid, and no
/// Rust reference may conflict with the work, until the stream has passed it.
///
/// While a stream is captured into a graph, it takes copies and kernels. It refuses commits,
/// checks, events, signals and waits.
#[derive(Debug)]
pub struct Stream {
    device: Device,
    handle: u64,
    owned: bool,
}

/// Marks a point in a stream, for the host or another stream to wait for.
#[derive(Debug)]
pub struct DeviceEvent {
    device: Device,
    handle: u64,
}

/// A number in host memory that streams set. Reading it calls no driver. It starts at zero.
#[derive(Debug)]
pub struct Signal {
    word: HostBuffer,
    device: Device,
}

impl Device {
    /// Makes a stream, which does not synchronize with the default stream.
    pub fn stream(self) -> Result<Stream> {
        Ok(Stream {
            device: self,
            // SAFETY: the ordinal is in range.
            handle: unsafe { self.table().create_stream(self.ordinal()) }?,
            owned: true,
        })
    }

    /// Uses a caller's stream of any context, such as a `CUstream` or `cudaStream_t`.
    ///
    /// 0 is the default stream: that of the context which is current at each call, if this is on
    /// the device, and otherwise that of the primary context.
    ///
    /// # Safety
    /// `raw` is a stream of this device, and outlives the result.
    pub unsafe fn borrow_stream(self, raw: usize) -> Result<Stream> {
        Ok(Stream {
            device: self,
            handle: raw as u64,
            owned: false,
        })
    }

    /// Makes an event, which is complete until it is first recorded.
    pub fn event(self) -> Result<DeviceEvent> {
        Ok(DeviceEvent {
            device: self,
            // SAFETY: the ordinal is in range.
            handle: unsafe { self.table().create_event(self.ordinal()) }?,
        })
    }

    /// Fails once the device has faulted, after which its streams make no progress.
    pub(crate) fn check_health(self) -> Result<()> {
        static IDLE: Mutex<Vec<Stream>> = Mutex::new(Vec::new());
        let mut idle = IDLE.lock();
        if let Some(stream) = idle.iter().find(|stream| stream.device == self) {
            return stream.synchronize();
        }
        idle.push(self.stream()?);
        Ok(())
    }

    /// Makes a signal.
    pub fn signal(self) -> Result<Signal> {
        Ok(Signal {
            word: self.alloc_host(size_of::<u64>())?,
            device: self,
        })
    }
}

impl Stream {
    /// The device that runs it.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The vendor's handle: for CUDA, a `CUstream`.
    pub fn raw(&self) -> usize {
        self.handle as usize
    }

    pub(crate) fn abi(&self) -> abi::Stream {
        abi::Stream {
            handle: self.handle,
            device: self.device.ordinal(),
        }
    }

    /// Whether work put on it now goes into a graph instead of being run.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        let capturing = if_supported(unsafe { self.device.table().is_capturing(self.abi()) });
        Ok(capturing? == Some(true))
    }

    /// Whether it is known to have done all its work. Asking queues nothing.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        let idle = if_supported(unsafe { self.device.table().is_idle(self.uncaptured()?) });
        Ok(idle? == Some(true))
    }

    /// The stream, for a call that is about one moment. A graph has none: it runs later, any
    /// number of times or never.
    fn uncaptured(&self) -> Result<abi::Stream> {
        ensure!(
            !self.is_capturing()?,
            "the stream is being captured into a graph; commit, check or wait after launching it"
        );
        Ok(self.abi())
    }

    pub(super) fn same_backend(&self, other: Device) -> Result<()> {
        let ours = self.device;
        ensure!(
            other.backend() == ours.backend(),
            "a stream of {ours:?} cannot use {other:?}"
        );
        Ok(())
    }

    fn place(&self, region: Region, stride: usize, row_len: usize, rows: usize) -> Result<Place> {
        let (needed, len) = (
            stride.saturating_mul(rows - 1).saturating_add(row_len),
            region.len(),
        );
        ensure!(
            row_len <= stride && needed <= len,
            "{rows} rows of {row_len} bytes, {stride} apart, do not fit in {len} bytes"
        );
        let device = region.location();
        device.map_or(Ok(()), |device| self.same_backend(device))?;
        Ok(Place {
            address: region.address(),
            stride: stride as u64,
            device: device.map_or(-1, |device| device.ordinal() as i32),
        })
    }

    /// Queues a copy between equally long regions, on the host or any devices. It is asynchronous, and at
    /// full speed, if host memory is registered.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn copy(&self, to: Region, from: Region) -> Result<()> {
        let (len, room) = (from.len(), to.len());
        ensure!(len == room, "cannot copy {len} bytes to {room} bytes");
        // SAFETY: the caller's promise.
        unsafe { self.copy_rows(to, len, from, len, len, 1) }
    }

    /// Queues a copy of `rows` rows of `row_len` bytes, between layouts with different strides.
    ///
    /// # Safety
    /// See [`Stream`].
    pub unsafe fn copy_rows(
        &self,
        to: Region,
        to_stride: usize,
        from: Region,
        from_stride: usize,
        row_len: usize,
        rows: usize,
    ) -> Result<()> {
        if row_len == 0 || rows == 0 {
            return Ok(());
        }
        let to = self.place(to.writable()?, to_stride, row_len, rows)?;
        let from = self.place(from, from_stride, row_len, rows)?;
        let (row_len, rows) = match to_stride == row_len && from_stride == row_len {
            true => (row_len * rows, 1),
            false => (row_len, rows),
        };
        let transfer = Transfer {
            to,
            from,
            row_len: row_len as u64,
            rows: rows as u64,
        };
        let (table, stream) = (self.device.table(), self.abi());
        let is_local = |place: Place| place.device < 0 || place.device as u32 == stream.device;
        // SAFETY: the rows lie in the regions, for which the caller vouches.
        unsafe {
            if (is_local(to) && is_local(from))
                || if_supported(table.copy_peer(stream, &transfer))?.is_none()
            {
                table.copy(stream, &transfer)?;
            }
        }
        Ok(())
    }

    /// Makes `event` complete when the work queued so far is.
    pub fn record(&self, event: &DeviceEvent) -> Result<()> {
        let (ours, theirs) = (self.device, event.device);
        ensure!(
            ours == theirs,
            "an event of {theirs:?} cannot be recorded on {ours:?}"
        );
        // SAFETY: the stream and the event are alive.
        Ok(unsafe { ours.table().record_event(self.uncaptured()?, event.handle) }?)
    }

    /// Holds back later work until the latest recording of `event` is complete.
    pub fn wait_for(&self, event: &DeviceEvent) -> Result<()> {
        self.same_backend(event.device)?;
        // SAFETY: the stream and the event are alive.
        Ok(unsafe {
            self.device
                .table()
                .wait_event(self.uncaptured()?, event.handle)
        }?)
    }

    /// Sets `signal` to `value` when the work queued so far is complete.
    pub fn signal(&self, signal: &Signal, value: u64) -> Result<()> {
        self.same_backend(signal.device)?;
        // SAFETY: the word is only used atomically, and unpinning it waits for queued work.
        unsafe { self.signal_at(signal.word.region().address(), value) }
    }

    /// # Safety
    /// `address` is an aligned word of registered memory that outlives the queued work.
    pub(super) unsafe fn signal_at(&self, address: u64, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe {
            self.device
                .table()
                .signal(self.uncaptured()?, address, value)
        }?)
    }

    /// Queues a store to a word of device memory.
    ///
    /// # Safety
    /// See [`Stream`].
    pub(crate) unsafe fn store(&self, word: Region, value: u64) -> Result<()> {
        let (table, address) = (self.device.table(), self.operand(word, 8, 8)?);
        // SAFETY: the caller's promise.
        Ok(unsafe { table.store(self.uncaptured()?, address, value) }?)
    }

    /// Waits for the work queued so far. For a wait with a deadline, use an [`DeviceEvent`].
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        Ok(unsafe { self.device.table().synchronize(self.uncaptured()?) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours. A failure means that the driver has shut down.
            let _ = unsafe { self.device.table().destroy_stream(self.abi()) };
        }
    }
}

impl DeviceEvent {
    /// Whether the work before its latest recording is complete.
    pub fn is_complete(&self) -> Result<bool> {
        let Self { device, handle } = *self;
        // SAFETY: the event is alive.
        Ok(unsafe { device.table().query_event(device.ordinal(), handle) }?)
    }

    /// Waits until it is complete, or gives [`DeviceError::TimedOut`].
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        poll(timeout, |_| self.is_complete())
    }
}

impl Drop for DeviceEvent {
    fn drop(&mut self) {
        let Self { device, handle } = *self;
        // SAFETY: the event is ours. A failure means that the driver has shut down.
        let _ = unsafe { device.table().destroy_event(device.ordinal(), handle) };
    }
}

impl Signal {
    /// The value that a stream set last.
    pub fn value(&self) -> u64 {
        // SAFETY: the word is page-aligned, and only used atomically. The load pairs with the
        // backend's store, which follows the stream's earlier work.
        unsafe { AtomicU64::from_ptr(self.word.as_ptr().cast()) }.load(Ordering::Acquire)
    }

    /// Waits until the value is `at_least`, or gives [`DeviceError::TimedOut`].
    pub fn wait(&self, at_least: u64, timeout: Duration) -> Result<()> {
        poll(timeout, |slow| {
            if slow {
                self.device.check_health()?;
            }
            Ok(self.value() >= at_least)
        })
    }
}

/// How long to sleep before looking again, when a wait has lasted `waited`.
///
/// Devices wake nobody cheaply, so waits poll: without sleeping for as long as a grain's copy
/// takes, then with sleeps that stay a small share of the time already spent.
pub(crate) fn pause_after(waited: Duration) -> Option<Duration> {
    const BUSY: Duration = Duration::from_micros(600);
    const LONGEST: Duration = Duration::from_micros(500);
    (waited >= BUSY).then(|| (waited / 32).min(LONGEST))
}

/// Calls `is_done` until it is true, telling it whether the wait has become a long one.
pub(crate) fn poll(timeout: Duration, mut is_done: impl FnMut(bool) -> Result<bool>) -> Result<()> {
    let (start, mut waited) = (Instant::now(), Duration::ZERO);
    while !is_done(pause_after(waited).is_some())? {
        match pause_after(waited) {
            _ if waited >= timeout => return Err(DeviceError::TimedOut),
            Some(pause) => std::thread::sleep(pause),
            None => std::thread::yield_now(),
        }
        waited = start.elapsed();
    }
    Ok(())
}
