//! A loaded backend and its devices.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use grainline_backend::{self as abi, DeviceInfo, Failure, Status, Table};
use parking_lot::Mutex;
use uuid::Uuid;

use super::loader;
use crate::device_error::{DeviceError, Result};

/// More devices than any host has; a backend that claims more is broken.
const MOST_DEVICES: u32 = 1024;

struct Loaded {
    name: String,
    path: PathBuf,
    driver: String,
    table: Table,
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
        let mut backends = BACKENDS.lock();
        if let Some(backend) = backends.iter().find(|backend| backend.name() == family) {
            return Ok(*backend);
        }
        let (table, path) = loader::load(family)?;
        let backend = family.to_owned();
        // SAFETY: `open` has no preconditions.
        let driver = match unsafe { table.open() } {
            Ok(driver) if driver.devices > 0 => driver,
            Ok(_) => return Err(no_device(family, "its driver found none".into())),
            Err(Failure {
                status: Status::NO_DEVICE,
                message,
            }) => return Err(no_device(family, message)),
            Err(Failure { message: cause, .. }) => {
                return Err(DeviceError::NoDriver { backend, cause });
            }
        };
        let describe = |ordinal| {
            // SAFETY: the ordinal is in range.
            let info = unsafe { table.describe(ordinal) }?;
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
            name: backend,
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
        self.devices().nth(ordinal as usize).ok_or_else(|| {
            let last = self.0.devices.len() - 1;
            let cause = format!("device {ordinal} was asked for, and the last one is {last}");
            no_device(self.name(), cause)
        })
    }

    /// The device with this UUID, whatever its ordinal in this process.
    pub fn device_by_uuid(self, uuid: Uuid) -> Result<Device> {
        self.devices()
            .find(|device| device.uuid() == uuid)
            .ok_or_else(|| {
                let cause = format!(
                    "device {uuid} is hidden from this process; check CUDA_VISIBLE_DEVICES, or the \
                 devices that its container was given"
                );
                no_device(self.name(), cause)
            })
    }

    /// The device that holds an address, whichever devices it is mapped for.
    pub fn device_of(self, address: u64) -> Result<Device> {
        // SAFETY: the backend checks the address.
        self.device(unsafe { self.0.table.device_of(address) }?)
    }
}

fn no_device(family: &str, cause: String) -> DeviceError {
    let backend = family.into();
    DeviceError::NoDevice { backend, cause }
}

impl From<Failure> for DeviceError {
    fn from(Failure { status, message }: Failure) -> Self {
        match status {
            Status::OUT_OF_MEMORY => Self::OutOfMemory(message),
            Status::UNSUPPORTED => Self::Unsupported(message),
            Status::INVALID => Self::Invalid(message),
            _ => Self::Failed(message),
        }
    }
}

/// The outcome of one of the table's optional functions, or `None` if the backend lacks it.
pub(crate) fn if_supported<T>(outcome: abi::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if failure.status == Status::UNSUPPORTED => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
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

    pub(crate) fn table(self) -> &'static Table {
        &self.backend.0.table
    }

    fn has(self, feature: u32) -> bool {
        self.properties().info.features & feature != 0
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

    /// Its place on the PCI bus as `sysfs` spells it, such as `0000:3b:00.0`.
    pub fn pci_address(self) -> Option<String> {
        // SAFETY: the ordinal is in range.
        let address = unsafe { self.table().pci_address(self.ordinal) };
        Some(address.ok()?.read().to_lowercase())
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
        self.has(DeviceInfo::SHARES_DESCRIPTORS)
    }

    /// Whether it can describe its memory as a dma-buf.
    pub fn supports_dma_buf(self) -> bool {
        self.has(DeviceInfo::EXPORTS_DMA_BUF)
    }

    /// Whether kernels on this device can reach the memory of `peer`.
    pub fn can_access(self, peer: Device) -> Result<bool> {
        if self == peer || self.backend != peer.backend {
            return Ok(self == peer);
        }
        // SAFETY: both ordinals are in range.
        Ok(unsafe { self.table().can_access(self.ordinal, peer.ordinal) }?)
    }

    pub(crate) fn require_access(self, holder: Device) -> Result<()> {
        self.can_access(holder)?
            .then_some(())
            .ok_or(DeviceError::NoPeerAccess {
                device: self.ordinal,
                holder: holder.ordinal,
            })
    }

    /// Waits until every device can see what a network adapter has finished writing to this one.
    /// Call it between a transfer's completion and the commit.
    pub fn flush_remote_writes(self) -> Result<()> {
        // SAFETY: the ordinal is in range.
        if_supported(unsafe { self.table().flush_remote_writes(self.ordinal) }).map(drop)
    }

    /// The state of its memory.
    pub fn usage(self) -> Result<Usage> {
        Ok(Usage {
            // SAFETY: the ordinal is in range.
            free: unsafe { self.table().free_memory(self.ordinal) }?,
            total: self.properties().info.memory,
            allocations: self.properties().allocations.load(Relaxed),
        })
    }

    pub(super) fn count_allocation(self) {
        self.properties().allocations.fetch_add(1, Relaxed);
    }

    /// The vendor's handle of the context in use: for CUDA, the primary `CUcontext`.
    pub fn context(self) -> Result<usize> {
        // SAFETY: the ordinal is in range.
        Ok(unsafe { self.table().context(self.ordinal) }? as usize)
    }

    /// Makes that context current on this thread until the guard is dropped. Grainline's own calls
    /// do not need it; it is for calling other libraries with the device's memory.
    pub fn enter(self) -> Result<ContextGuard> {
        // SAFETY: the ordinal is in range.
        unsafe { self.table().enter(self.ordinal) }?;
        Ok(ContextGuard {
            device: self,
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
        let mention = |has, feature| if has { feature } else { "" };
        let vmm = mention(self.supports_vmm(), ", vmm");
        let dma_buf = mention(self.supports_dma_buf(), ", dma-buf");
        let (name, uuid) = (self.name(), self.uuid());
        write!(f, "{self:?} {name} ({gib:.0} GiB{vmm}{dma_buf}, {uuid})")
    }
}

/// Keeps a device's context current on this thread; see [`Device::enter`].
#[derive(Debug)]
#[must_use = "the context is left when the guard is dropped"]
pub struct ContextGuard {
    device: Device,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        // SAFETY: this thread entered a context. A failure means that the driver has shut down.
        let _ = unsafe { self.device.table().leave() };
    }
}
