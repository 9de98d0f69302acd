//! A loaded backend and its devices.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use grainline_backend::{self as abi, DeviceInfo, Status, Table};
use uuid::Uuid;

use super::loader;
use crate::device_error::{DeviceError, Result};
use crate::thread::lock;

/// More devices than any host has; a backend that claims more is broken.
const MOST_DEVICES: u32 = 1024;

struct Loaded {
    name: String,
    path: PathBuf,
    driver: String,
    table: &'static Table,
    devices: Vec<Properties>,
}

struct Properties {
    name: String,
    info: DeviceInfo,
    allocations: AtomicU64,
}

/// A payload backend, loaded for the life of the process.
#[derive(Clone, Copy)]
pub struct Backend(&'static Loaded);

impl Backend {
    /// Loads the backend of a family (`cuda`) or of one of its payloads (`cuda-vmm`), and starts
    /// its driver. A backend with no device is an error.
    ///
    /// `libmxl-payload-<family>.so` is looked for in the folders of `MXL_PAYLOAD_PLUGIN_PATH`; then
    /// beside the running library and program, in their parent folders and in `../lib`; then by the
    /// system's loader.
    pub fn load(name: &str) -> Result<Self> {
        static BACKENDS: Mutex<Vec<Backend>> = Mutex::new(Vec::new());
        let family = loader::family(name)?;
        let mut backends = lock(&BACKENDS);
        if let Some(backend) = backends.iter().find(|backend| backend.name() == family) {
            return Ok(*backend);
        }
        let (table, path) = loader::load(family)?;
        // SAFETY: `open` only writes its result.
        let driver = unsafe { fetch(family, table, |out| (table.open)(out)) }?;
        if driver.devices == 0 {
            let cause = "its driver found none".into();
            return Err(DeviceError::NoDevice {
                backend: family.into(),
                cause,
            });
        }
        let describe = |ordinal| {
            // SAFETY: the ordinal is in range, and `describe` writes its result.
            let info = unsafe { fetch(family, table, |out| (table.describe)(ordinal, out)) }?;
            Ok(Properties {
                name: info.name.read(),
                info,
                allocations: AtomicU64::new(0),
            })
        };
        let devices = (0..driver.devices.min(MOST_DEVICES))
            .map(describe)
            .collect::<Result<_>>()?;
        let driver = driver.description.read();
        tracing::debug!(backend = family, path = %path.display(), driver, "loaded a payload backend");
        let backend = Self(Box::leak(Box::new(Loaded {
            name: family.into(),
            path,
            driver,
            table,
            devices,
        })));
        backends.push(backend);
        Ok(backend)
    }

    /// The backend's family, such as `cuda`.
    pub fn name(self) -> &'static str {
        &self.0.name
    }

    /// The library that was loaded.
    pub fn path(self) -> &'static Path {
        &self.0.path
    }

    /// The driver's name and version.
    pub fn driver(self) -> &'static str {
        &self.0.driver
    }

    /// The devices that this process can see.
    pub fn devices(self) -> impl ExactSizeIterator<Item = Device> {
        (0..self.0.devices.len() as u32).map(move |ordinal| Device {
            backend: self,
            ordinal,
        })
    }

    /// The device with this ordinal in this process.
    pub fn device(self, ordinal: u32) -> Result<Device> {
        let count = self.0.devices.len();
        match (ordinal as usize) < count {
            true => Ok(Device {
                backend: self,
                ordinal,
            }),
            false => Err(self.no_device(format!(
                "device {ordinal} was asked for, and the last one is {}",
                count - 1
            ))),
        }
    }

    /// The device with this UUID, whatever its ordinal in this process.
    pub fn device_by_uuid(self, uuid: Uuid) -> Result<Device> {
        self.devices()
            .find(|device| device.uuid() == uuid)
            .ok_or_else(|| {
                self.no_device(format!(
                    "device {uuid} is hidden from this process; check CUDA_VISIBLE_DEVICES, or the \
                 devices that its container was given"
                ))
            })
    }

    /// The device that holds an address.
    pub fn device_of(self, address: u64) -> Result<Device> {
        // SAFETY: the backend checks the address, and writes its result.
        self.device(unsafe { self.fetch(|table, out| (table.device_of)(address, out)) }?)
    }

    fn no_device(self, cause: String) -> DeviceError {
        DeviceError::NoDevice {
            backend: self.name().into(),
            cause,
        }
    }

    /// Calls a function of the table.
    pub(super) fn call(self, call: impl FnOnce(&Table) -> Status) -> Result<()> {
        check(self.name(), self.0.table, call(self.0.table))
    }

    /// Calls a function of the table that has a result.
    ///
    /// # Safety
    /// On success, `call` has written through its pointer.
    pub(super) unsafe fn fetch<T>(self, call: impl FnOnce(&Table, *mut T) -> Status) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe { fetch(self.name(), self.0.table, |out| call(self.0.table, out)) }
    }
}

/// # Safety
/// On success, `call` has written through its pointer.
unsafe fn fetch<T>(name: &str, table: &Table, call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut result = MaybeUninit::zeroed();
    check(name, table, call(result.as_mut_ptr()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { result.assume_init() })
}

fn check(name: &str, table: &Table, status: Status) -> Result<()> {
    if status == Status::OK {
        return Ok(());
    }
    let (backend, cause) = (name.to_owned(), loader::last_error(table));
    Err(match status {
        Status::NO_DRIVER => DeviceError::NoDriver { backend, cause },
        Status::NO_DEVICE => DeviceError::NoDevice { backend, cause },
        Status::OUT_OF_MEMORY => DeviceError::OutOfMemory(cause),
        Status::UNSUPPORTED => DeviceError::Unsupported(cause),
        Status::INVALID => DeviceError::Invalid(cause),
        _ => DeviceError::Failed(cause),
    })
}

impl PartialEq for Backend {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Backend {}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.name()).finish()
    }
}

/// How a device's memory is registered with a network adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// It cannot be, so it is staged through host memory.
    None,
    /// Like host memory.
    System,
    /// As CUDA memory.
    Cuda,
}

/// The state of a device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes that no process uses.
    pub free: u64,
    /// Bytes in all.
    pub total: u64,
    /// Allocations and imports that this library has ever made on the device in this process.
    pub allocations: u64,
}

/// One device of a backend. Naming it costs nothing; its context is made at first use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device {
    backend: Backend,
    ordinal: u32,
}

impl Device {
    fn properties(self) -> &'static Properties {
        &self.backend.0.devices[self.ordinal as usize]
    }

    /// The backend that drives it.
    pub fn backend(self) -> Backend {
        self.backend
    }

    /// Its number in this process. Another process may number it differently.
    pub fn ordinal(self) -> u32 {
        self.ordinal
    }

    /// Its name in every process.
    pub fn uuid(self) -> Uuid {
        Uuid::from_bytes(self.properties().info.uuid)
    }

    /// The product's name.
    pub fn name(self) -> &'static str {
        &self.properties().name
    }

    /// How its memory is registered with a network adapter.
    pub fn interface(self) -> Interface {
        match self.properties().info.interface {
            abi::Interface::SYSTEM => Interface::System,
            abi::Interface::CUDA => Interface::Cuda,
            _ => Interface::None,
        }
    }

    /// Whether it can hold `-vmm` payloads.
    pub fn supports_vmm(self) -> bool {
        self.properties().info.features & DeviceInfo::SHARES_DESCRIPTORS != 0
    }

    /// Whether it can describe its memory as a dma-buf.
    pub fn supports_dma_buf(self) -> bool {
        self.properties().info.features & DeviceInfo::EXPORTS_DMA_BUF != 0
    }

    /// Whether kernels on this device can reach the memory of `peer`.
    pub fn can_access(self, peer: Device) -> Result<bool> {
        if self == peer || self.backend != peer.backend {
            return Ok(self == peer);
        }
        // SAFETY: both ordinals are in range, and the backend writes its result.
        unsafe {
            self.backend
                .fetch(|table, out| (table.can_access)(self.ordinal, peer.ordinal, out))
        }
    }

    pub(crate) fn require_access(self, holder: Device) -> Result<()> {
        let denied = DeviceError::NoPeerAccess {
            device: self.ordinal,
            holder: holder.ordinal,
        };
        if self.can_access(holder)? {
            Ok(())
        } else {
            Err(denied)
        }
    }

    /// The state of its memory.
    pub fn usage(self) -> Result<Usage> {
        // SAFETY: the ordinal is in range, and the backend writes its result.
        let free = unsafe {
            self.backend
                .fetch(|table, out| (table.free_memory)(self.ordinal, out))
        }?;
        let Properties {
            info, allocations, ..
        } = self.properties();
        Ok(Usage {
            free,
            total: info.memory,
            allocations: allocations.load(Ordering::Relaxed),
        })
    }

    pub(super) fn count_allocation(self) {
        self.properties()
            .allocations
            .fetch_add(1, Ordering::Relaxed);
    }

    /// The vendor's handle of the context in use: for CUDA, the primary `CUcontext`.
    pub fn context(self) -> Result<usize> {
        // SAFETY: the ordinal is in range, and the backend writes its result.
        unsafe {
            self.backend
                .fetch(|table, out| (table.context)(self.ordinal, out))
        }
        .map(|context| context as usize)
    }

    /// Makes that context current on this thread until the guard is dropped. Grainline's own calls
    /// do not need it; it is for calling other libraries with the device's memory.
    pub fn enter(self) -> Result<ContextGuard> {
        self.backend
            // SAFETY: the ordinal is in range.
            .call(|table| unsafe { (table.enter)(self.ordinal) })?;
        Ok(ContextGuard {
            backend: self.backend,
            _this_thread: PhantomData,
        })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.backend.name(), self.ordinal)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gib = self.properties().info.memory as f64 / f64::from(1 << 30);
        let vmm = if self.supports_vmm() { ", vmm" } else { "" };
        let dma_buf = if self.supports_dma_buf() {
            ", dma-buf"
        } else {
            ""
        };
        write!(
            f,
            "{self:?} {} ({gib:.0} GiB{vmm}{dma_buf}, {})",
            self.name(),
            self.uuid()
        )
    }
}

/// Keeps a device's context current on this thread; see [`Device::enter`].
#[derive(Debug)]
#[must_use = "the context is left when the guard is dropped"]
pub struct ContextGuard {
    backend: Backend,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        // SAFETY: this thread entered a context. A failure means that the driver has shut down.
        let _ = self.backend.call(|table| unsafe { (table.leave)() });
    }
}
