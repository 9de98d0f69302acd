//! The payloads of a device flow.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use grainline_backend::HANDLE_LEN;
use parking_lot::Mutex;

use super::descriptor_socket;
use super::device::{Access, Backend, Device, DeviceError, Region, poll};
use super::manifest::{self, Manifest, Scheme};
use super::options::Payload;
use super::private_copy::PrivateCopy;
use super::slot_memory::{SlotMemory, sharing_failure};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::{FlowInfo, GrainLayout};
use crate::interrupt::Interrupt;
use crate::shm::slot_state::SlotStamp;
use crate::store::directory::FlowDirectory;

/// A dying process gives up its device memory a moment before its locks.
const EXIT_TIMEOUT: Duration = Duration::from_millis(250);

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
    slots: SlotMemory,
    copy: Option<PrivateCopy>,
    read_only: bool,
}

/// The device memory behind a ring's slots.
///
/// A reader imports it once, at its first use, so that listing a flow needs no device.
pub struct DeviceRing {
    flow: FlowId,
    layout: GrainLayout,
    manifest: Manifest,
    /// Its creator named `-linear`, which alone is laid out as stock readers expect.
    open_to_stock_readers: bool,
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
        let (name, ordinal) = request.device.as_ref().expect("a device flow has a device");
        let (manifest, device) = Manifest::choose(name, *ordinal).map_err(failure)?;
        let memory = OnceLock::new();
        if let Some(device) = device {
            let slots = SlotMemory::create(device, manifest.scheme, layout, staging, published)
                .map_err(failure)?;
            memory.get_or_init(|| Memory {
                slots,
                copy: None,
                read_only: false,
            });
        }
        (manifest.write(staging, layout))
            .map_err(|error| Error::io("write", &published.join(manifest::FILE), error))?;
        Ok(Self {
            flow,
            layout: *layout,
            open_to_stock_readers: manifest.scheme != Scheme::Vmm && *name == manifest.backend,
            manifest,
            source: None,
            memory,
        })
    }

    /// Attaches to the payloads of the flow in `directory`.
    pub(crate) fn open(
        info: &FlowInfo,
        directory: &FlowDirectory,
        layout: &GrainLayout,
        opener: Opener,
    ) -> Result<Self> {
        let (flow, ordinal) = (info.id, info.device_index.unwrap_or(0));
        let damaged = |file: &str, reason: String| match opener.is_gone() {
            true => Error::Gone { flow },
            false => Error::damaged(flow, format!("`{file}`: {reason}")),
        };
        let manifest =
            Manifest::read(directory, ordinal).map_err(|reason| damaged(manifest::FILE, reason))?;
        let handle_count = match manifest.scheme {
            Scheme::Linear => layout.slots,
            _ => 0,
        };
        let read_handle = |slot| {
            manifest::read_handle(directory, slot)
                .map_err(|error| damaged(&manifest::handle_file(slot), error.to_string()))
        };
        let handles = (0..handle_count).map(read_handle).collect::<Result<_>>()?;
        let at_once = match &opener {
            Opener::Writer => true,
            Opener::Reader { choice, .. } => choice.import_at_open || choice.ordinal.is_some(),
        };
        let source = Source {
            opener,
            directory: directory.path().into(),
            handles,
        };
        let source = (manifest.scheme != Scheme::Placeholder).then(|| Mutex::new(source));
        let ring = Self {
            flow,
            layout: *layout,
            manifest,
            open_to_stock_readers: false,
            source,
            memory: OnceLock::new(),
        };
        if at_once && ring.source.is_some() {
            ring.memory()?;
        }
        Ok(ring)
    }

    /// Whether a new flow's grain files go where stock readers, who would see zeros, do not look.
    pub(crate) fn hides_from_stock_readers(&self) -> bool {
        !self.open_to_stock_readers
    }

    /// The backend's full name, such as `cuda-vmm`.
    pub fn backend(&self) -> &str {
        &self.manifest.backend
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
        grain: SlotStamp,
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
        let source = source.lock();
        if let Some(memory) = self.memory.get() {
            return Ok(memory);
        }
        let imported = self.import(&source);
        if imported.is_err() && source.opener.is_interrupted() {
            return Err(Error::Interrupted);
        }
        // Asked after a success too: what was imported may belong to the flow's successor.
        let patience = if matches!(imported, Err(DeviceError::Failed(_))) {
            EXIT_TIMEOUT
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
        let holder = match self.manifest.uuid {
            Some(uuid) => backend.device_by_uuid(uuid)?,
            None => backend.device(self.manifest.ordinal)?,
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
        let slots = if self.manifest.scheme == Scheme::Linear {
            SlotMemory::from_handles(device, &source.handles, &self.layout)?
        } else {
            let directory = &source.directory;
            let give_up = || source.opener.is_interrupted() || source.opener.is_gone();
            let descriptor =
                descriptor_socket::fetch(directory, &give_up).map_err(sharing_failure)?;
            let slots = SlotMemory::from_descriptor(device, &descriptor, &self.layout, access)?;
            match access {
                Access::ReadWrite => slots.serving(descriptor, directory, directory)?,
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
            .field("manifest", &self.manifest)
            .finish_non_exhaustive()
    }
}
