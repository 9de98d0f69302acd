//! The payloads of a device flow.

use std::fmt;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use grainline_backend::HANDLE_LEN;

use super::descriptor::{self, Descriptor, Scheme};
use super::device::{Access, Backend, Device, DeviceError, Region, poll};
use super::handover;
use super::private_copy::PrivateCopy;
use super::request::{PLACEHOLDER, Payload};
use super::slots::{Slots, sharing_failure};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::{FlowInfo, GrainLayout};
use crate::interrupt::Interrupt;
use crate::shm::slot_state::Snapshot;
use crate::thread::lock;

/// A dying process gives up its device memory a moment before its locks.
const DEATH_PATIENCE: Duration = Duration::from_millis(250);

/// Where and when a reader wants a device flow's payloads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DeviceChoice {
    /// `None` for the writer's device.
    pub ordinal: Option<u32>,
    pub copy_without_peer_access: bool,
    pub import_at_open: bool,
}

/// Who opens an existing ring.
pub(crate) enum Opener {
    Writer,
    Reader {
        choice: DeviceChoice,
        interrupt: Interrupt,
        /// Whether the flow has been deleted, replaced or left by its last writer.
        is_gone: Box<dyn Fn() -> bool + Send + Sync>,
    },
}

impl Opener {
    fn is_interrupted(&self) -> bool {
        matches!(self, Self::Reader { interrupt, .. } if interrupt.is_raised())
    }

    fn is_gone(&self) -> bool {
        matches!(self, Self::Reader { is_gone, .. } if is_gone())
    }
}

/// What is needed to import a ring later.
struct Source {
    opener: Opener,
    directory: PathBuf,
    handles: Vec<[u8; HANDLE_LEN]>,
}

struct Memory {
    slots: Slots,
    copy: Option<PrivateCopy>,
    read_only: bool,
}

/// The device memory behind a ring's slots.
///
/// A reader imports it once, at its first use, so that listing a flow needs no device.
pub struct DeviceRing {
    flow: FlowId,
    layout: GrainLayout,
    descriptor: Descriptor,
    /// `None` in the creator, and for a placeholder.
    source: Option<Mutex<Source>>,
    memory: OnceLock<Memory>,
}

impl DeviceRing {
    /// Allocates the payloads and describes them in `staging`, which is about to be renamed `published`.
    pub(crate) fn create(
        flow: FlowId,
        request: &Payload,
        staging: &Path,
        published: &Path,
        layout: &GrainLayout,
    ) -> Result<Self> {
        let failure = |error| Error::payload(flow, error);
        let ordinal = request.device_index().unwrap_or(0);
        let name = request
            .backend
            .as_deref()
            .unwrap_or_else(|| default_backend());
        let (descriptor, device) = choose(name, ordinal).map_err(failure)?;
        let memory = OnceLock::new();
        if let Some(device) = device {
            let slots = Slots::create(device, descriptor.scheme, layout, staging, published)
                .map_err(failure)?;
            memory.get_or_init(|| Memory {
                slots,
                copy: None,
                read_only: false,
            });
        }
        (descriptor.write(staging, layout))
            .map_err(|error| Error::io("write", &published.join(descriptor::FILE), error))?;
        Ok(Self {
            flow,
            layout: *layout,
            descriptor,
            source: None,
            memory,
        })
    }

    /// Attaches to the payloads of the flow that is open as `directory`, at `path`.
    pub(crate) fn open(
        info: &FlowInfo,
        directory: BorrowedFd,
        path: &Path,
        layout: &GrainLayout,
        opener: Opener,
    ) -> Result<Self> {
        let (flow, ordinal) = (info.id, info.device_index.unwrap_or(0));
        let damaged = |file: &str, reason: String| match opener.is_gone() {
            true => Error::Gone { flow },
            false => Error::damaged(flow, format!("`{file}`: {reason}")),
        };
        let descriptor = match Descriptor::read(directory, ordinal) {
            Ok(Some(descriptor)) => descriptor,
            Ok(None) if opener.is_gone() => return Err(Error::Gone { flow }),
            Ok(None) => {
                let backend = default_backend();
                let scheme = Scheme::of(backend).map_err(Error::argument)?;
                Descriptor {
                    backend: backend.into(),
                    scheme,
                    ordinal,
                    uuid: None,
                }
            }
            Err(reason) => return Err(damaged(descriptor::FILE, reason)),
        };
        let handle_count = if descriptor.scheme == Scheme::Linear {
            layout.slots
        } else {
            0
        };
        let read_handle = |slot| {
            descriptor::read_handle(directory, slot)
                .map_err(|error| damaged(&descriptor::handle_file(slot), error.to_string()))
        };
        let handles = (0..handle_count).map(read_handle).collect::<Result<_>>()?;
        let at_once = match &opener {
            Opener::Writer => true,
            Opener::Reader { choice, .. } => choice.import_at_open || choice.ordinal.is_some(),
        };
        let source = Source {
            opener,
            directory: path.into(),
            handles,
        };
        let source = (descriptor.scheme != Scheme::Placeholder).then(|| Mutex::new(source));
        let ring = Self {
            flow,
            layout: *layout,
            descriptor,
            source,
            memory: OnceLock::new(),
        };
        if at_once && ring.source.is_some() {
            ring.memory()?;
        }
        Ok(ring)
    }

    /// Whether the grain files go where stock readers do not look.
    pub(crate) fn hides_from_stock_readers(&self) -> bool {
        self.descriptor.scheme == Scheme::Vmm
    }

    /// The backend's full name, such as `cuda-vmm`.
    pub fn backend(&self) -> &str {
        &self.descriptor.backend
    }

    /// The device that the slots' addresses belong to.
    pub fn device(&self) -> Result<Device> {
        Ok(self.memory()?.slots.device)
    }

    /// A slot's payload. For a reader that takes copies, this is still the writer's memory: its
    /// grains give the copies.
    #[inline]
    pub fn region(&self, slot: u32) -> Result<Region> {
        let memory = self.memory()?;
        match memory.slots.regions.get(slot as usize) {
            Some(region) if memory.read_only => Ok(region.read_only()),
            Some(region) => Ok(*region),
            None => Err(Error::argument(format!(
                "flow {} has no slot {slot}",
                self.flow
            ))),
        }
    }

    /// The address of [`region`](Self::region).
    pub fn address(&self, slot: u32) -> Result<u64> {
        self.region(slot).map(|region| region.address())
    }

    /// A grain's payload on the reader's own device. A copy takes only the `committed` bytes.
    #[inline]
    pub(crate) fn grain_region(
        &self,
        slot: u32,
        grain: Snapshot,
        committed: impl Iterator<Item = Range<usize>>,
    ) -> Result<Region> {
        let original = self.region(slot)?;
        match &self.memory()?.copy {
            // SAFETY: `self` keeps the original mapped.
            Some(copy) => unsafe { copy.refresh(slot, original, grain, committed) }
                .map_err(|error| self.failure(error)),
            None => Ok(original),
        }
    }

    pub(crate) fn failure(&self, error: DeviceError) -> Error {
        Error::payload(self.flow, error)
    }

    #[inline]
    fn memory(&self) -> Result<&Memory> {
        self.memory.get().map_or_else(|| self.import_once(), Ok)
    }

    #[cold]
    fn import_once(&self) -> Result<&Memory> {
        let Some(source) = &self.source else {
            return Err(Error::payload(
                self.flow,
                "its `placeholder` payloads have no memory behind them",
            ));
        };
        let source = lock(source);
        if let Some(memory) = self.memory.get() {
            return Ok(memory);
        }
        let imported = self.import(&source);
        if imported.is_err() && source.opener.is_interrupted() {
            return Err(Error::Interrupted);
        }
        // Asked after a success too: what was imported may belong to the flow's successor.
        let patience = if matches!(imported, Err(DeviceError::Failed(_))) {
            DEATH_PATIENCE
        } else {
            Duration::ZERO
        };
        if poll(patience, |_| Ok(source.opener.is_gone())).is_ok() {
            return Err(Error::Gone { flow: self.flow });
        }
        let memory = imported.map_err(|error| self.failure(error))?;
        let (device, copying) = (memory.slots.device, memory.copy.is_some());
        tracing::debug!(flow = %self.flow, backend = self.backend(), ?device, copying, "imported the payloads");
        Ok(self.memory.get_or_init(|| memory))
    }

    fn import(&self, source: &Source) -> Result<Memory, DeviceError> {
        let backend = Backend::load(self.backend())?;
        let holder = match self.descriptor.uuid {
            Some(uuid) => backend.device_by_uuid(uuid)?,
            None => backend.device(self.descriptor.ordinal)?,
        };
        let (choice, access) = match &source.opener {
            Opener::Writer => (DeviceChoice::default(), Access::ReadWrite),
            Opener::Reader { choice, .. } => (*choice, Access::Read),
        };
        let wanted = choice
            .ordinal
            .map_or(Ok(holder), |ordinal| backend.device(ordinal))?;
        let (device, copy) = match wanted.require_access(holder) {
            Ok(()) => (wanted, None),
            Err(DeviceError::NoPeerAccess { .. }) if choice.copy_without_peer_access => {
                (holder, Some(PrivateCopy::new(wanted, &self.layout)?))
            }
            Err(error) => return Err(error),
        };
        let slots = if self.descriptor.scheme == Scheme::Linear {
            Slots::from_handles(device, &source.handles, &self.layout)?
        } else {
            let directory = &source.directory;
            let give_up = || source.opener.is_interrupted() || source.opener.is_gone();
            let share = handover::fetch(directory, &give_up).map_err(sharing_failure)?;
            let slots = Slots::from_share(device, &share, &self.layout, access)?;
            match access {
                Access::ReadWrite => slots.serving(share, directory, directory)?,
                Access::Read => slots,
            }
        };
        Ok(Memory {
            slots,
            copy,
            read_only: access == Access::Read,
        })
    }
}

impl fmt::Debug for DeviceRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceRing")
            .field("flow", &self.flow)
            .field("descriptor", &self.descriptor)
            .finish_non_exhaustive()
    }
}

/// MXL's choice for a device flow that names no backend.
fn default_backend() -> &'static str {
    match Backend::load("cuda") {
        Ok(_) => "cuda-linear",
        Err(error) => {
            tracing::warn!("a device flow that names no backend is a placeholder here: {error}");
            PLACEHOLDER
        }
    }
}

/// Resolves a writer's request. A family's name alone means `-vmm` where the device supports it.
fn choose(name: &str, ordinal: u32) -> Result<(Descriptor, Option<Device>), DeviceError> {
    if name == PLACEHOLDER {
        return Ok((
            Descriptor {
                backend: name.into(),
                scheme: Scheme::Placeholder,
                ordinal,
                uuid: None,
            },
            None,
        ));
    }
    let asked = name
        .contains('-')
        .then(|| Scheme::of(name))
        .transpose()
        .map_err(DeviceError::Invalid)?;
    let device = Backend::load(name)?.device(ordinal)?;
    let family = device.backend().name();
    let (scheme, backend) = match (asked, device.supports_vmm()) {
        (None | Some(Scheme::Vmm), true) => (Scheme::Vmm, format!("{family}-vmm")),
        (Some(Scheme::Vmm), false) => {
            let message =
                format!("{device:?} cannot share memory by descriptor; use {family}-linear");
            return Err(DeviceError::Unsupported(message));
        }
        _ => (Scheme::Linear, format!("{family}-linear")),
    };
    Ok((
        Descriptor {
            backend,
            scheme,
            ordinal,
            uuid: Some(device.uuid()),
        },
        Some(device),
    ))
}
