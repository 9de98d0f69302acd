//! Mapping a flow's files. They are input: every size is checked here, once, and kept privately.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::directory::{FileIdentity, FlowDirectory, c_path, is_absent};
use super::names;
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::{FlowInfo, GrainLayout, Layout, SampleLayout};
use crate::media::Format;
use crate::payload::{DeviceRing, HostPins};
use crate::rate::Rate;
use crate::shm::header::{self, FlowHeader};
use crate::shm::mapping::{Access, Mapping};
use crate::shm::slot::{self, Slot};

/// The most that MXL's wire can number.
const MOST_SLOTS: u32 = 1 << 16;

/// A flow whose header is mapped. It holds no descriptor.
#[derive(Clone, Debug)]
pub(crate) struct OpenFlow {
    pub info: FlowInfo,
    pub header: Arc<FlowHeader>,
    pub path: PathBuf,
    pub identity: FileIdentity,
    data_path: CString,
}

#[derive(Debug)]
pub(crate) struct GrainRing {
    // Before the slots, which must stay mapped while they are registered.
    pub pins: HostPins,
    pub writable: bool,
    pub layout: GrainLayout,
    pub slots: Box<[Slot]>,
    /// Holds the payloads of a device flow, whose grain files then serve only as headers.
    pub device: Option<Box<DeviceRing>>,
}

impl std::panic::RefUnwindSafe for GrainRing {}

#[derive(Debug)]
pub(crate) struct SampleRing {
    pub layout: SampleLayout,
    pub mapping: Mapping,
}

#[derive(Debug)]
pub(crate) enum Ring {
    Grains(GrainRing),
    Samples(SampleRing),
}

pub(crate) fn not_found(id: FlowId, flow_path: &Path) -> Error {
    Error::NotFound {
        flow: id,
        domain: flow_path.parent().unwrap_or(flow_path).to_owned(),
        refusal: None,
    }
}

/// Opens the directory of flow `id`, which must hold a `data` file.
pub(crate) fn find(domain: &Path, id: FlowId) -> Result<FlowDirectory> {
    let path = names::flow_path(domain, id);
    FileIdentity::at(&c_path(&path.join(names::DATA)))
        .and_then(|_| FlowDirectory::open(&path))
        .map_err(|error| {
            if is_absent(&error) {
                not_found(id, &path)
            } else {
                Error::io("open", &path, error)
            }
        })
}

/// The folder that holds the grain files, if there is one.
pub(crate) fn grain_folder(directory: &FlowDirectory) -> Option<&'static str> {
    [names::GRAINS, names::HIDDEN_GRAINS]
        .into_iter()
        .find(|folder| directory.contains(folder))
}

struct Files<'a> {
    directory: &'a FlowDirectory,
    id: FlowId,
    access: Access,
}

impl Files<'_> {
    fn failure(&self, name: &str, error: io::Error) -> Error {
        if !self.directory.is_current() || (name == names::DATA && is_absent(&error)) {
            not_found(self.id, self.directory.path())
        } else if is_absent(&error) {
            self.damaged(format!("`{name}` is missing"))
        } else if error.kind() == io::ErrorKind::InvalidData {
            self.damaged(format!("`{name}` is not a regular file"))
        } else {
            Error::io("open", &self.directory.path().join(name), error)
        }
    }

    fn open(&self, name: &str, least: usize) -> Result<(File, std::fs::Metadata)> {
        let (file, metadata) = self
            .directory
            .file(name, self.access)
            .map_err(|error| self.failure(name, error))?;
        if metadata.len() < least as u64 {
            let reason = format!(
                "`{name}` has {} bytes where it needs {least}",
                metadata.len()
            );
            return Err(self.damaged(reason));
        }
        Ok((file, metadata))
    }

    fn damaged(&self, reason: String) -> Error {
        Error::damaged(self.id, reason)
    }

    fn map_failure(&self, name: &str, error: io::Error) -> Error {
        Error::io("map", &self.directory.path().join(name), error)
    }

    fn grain_folder(&self) -> Result<&'static str> {
        grain_folder(self.directory).ok_or_else(|| match self.access {
            Access::Read => not_found(self.id, self.directory.path()),
            Access::Write => self.damaged(format!("`{}` is missing", names::GRAINS)),
        })
    }

    fn info(&self, header: &FlowHeader) -> Result<FlowInfo> {
        let fields = header.fields();
        let version = fields.version.load(Relaxed);
        if version != header::VERSION {
            return Err(self.damaged(format!(
                "its header has version {version}, and only version 1 is known"
            )));
        }
        let code = fields.format.load(Relaxed);
        let format = (Format::ALL
            .into_iter()
            .find(|&format| format as u32 == code))
        .ok_or_else(|| self.damaged(format!("its header has the unknown format {code}")))?;
        let [numerator, denominator] = [0, 1].map(|term| fields.rate[term].load(Relaxed));
        let rate = Rate::reduce(numerator, denominator).ok_or_else(|| {
            self.damaged(format!(
                "its header has the rate {}/{}",
                numerator as i64, denominator as i64
            ))
        })?;
        let [a, b, c, d, slots] = [0, 1, 2, 3, 4].map(|word| fields.geometry[word].load(Relaxed));
        let layout = match format {
            Format::Audio => Layout::Samples(self.sample_layout(a, b)?),
            Format::Video | Format::Data => Layout::Grains(self.grain_layout([a, b, c, d], slots)?),
        };
        let device_index = (fields.device_index.load(Relaxed) as i32).max(0) as u32;
        Ok(FlowInfo {
            id: self.id,
            format,
            rate,
            commit_batch: fields.commit_batch.load(Relaxed),
            sync_batch: fields.sync_batch.load(Relaxed),
            device_index: (fields.on_device.load(Relaxed) != 0).then_some(device_index),
            layout,
        })
    }

    fn sample_layout(&self, channels: u32, ring_len: u32) -> Result<SampleLayout> {
        let len = self.open(names::CHANNELS, 0)?.1.len();
        match len.checked_div(u64::from(channels) * u64::from(ring_len)) {
            Some(size @ (4 | 8)) if ring_len >= 2 => Ok(SampleLayout {
                channels,
                ring_len,
                sample_size: size as u32,
            }),
            _ => Err(self.damaged(format!(
                    "`channels` has {len} bytes, which does not fit {channels} channels of {ring_len} samples"
                ),
            )),
        }
    }

    fn grain_layout(&self, slice_sizes: [u32; 4], slots: u32) -> Result<GrainLayout> {
        if !(1..=MOST_SLOTS).contains(&slots) {
            return Err(self.damaged(format!("its header gives it {slots} slots")));
        }
        // Only the grain files say how many slices there are.
        let name = names::slot_file(self.grain_folder()?, 0);
        let mut sizes = [0; 6];
        let (file, _) = self.open(&name, slot::PAYLOAD_OFFSET)?;
        file.read_exact_at(&mut sizes, slot::SIZES_OFFSET)
            .map_err(|error| self.failure(&name, error))?;
        let [a, b, c, d, e, f] = sizes;
        let (grain_size, total_slices) =
            (u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]));
        let layout = GrainLayout::new(slots, slice_sizes, total_slices);
        if grain_size == 0 || layout.grain_size != grain_size as usize {
            let reason = format!(
                "{total_slices} slices of {slice_sizes:?} bytes do not make a grain of {grain_size}"
            );
            return Err(self.damaged(reason));
        }
        Ok(layout)
    }

    fn slots(&self, layout: &GrainLayout, flow: &OpenFlow) -> Result<Box<[Slot]>> {
        let folder = self.grain_folder()?;
        let least = slot::host_len(layout, flow.info.is_on_device());
        let open = |number| {
            let name = names::slot_file(folder, number);
            let (file, metadata) = self.open(&name, least)?;
            // Never past the end of the file, where a touch is SIGBUS.
            let mut len = slot::file_len(layout).min(metadata.len() as usize);
            // Stock MXL made this file, and writers claim a slot in its trailer. A full disk leaves it without.
            if self.access == Access::Write
                && len == least
                && slot::add_trailer(&file, layout).is_ok()
            {
                len = slot::file_len(layout);
            }
            let mapping = Mapping::new(&file, len, self.access, &flow.header.truncated)
                .map_err(|error| self.map_failure(&name, error))?;
            let slot = Slot::new(mapping, layout);
            let version = slot.state().header.version.load(Relaxed);
            if version != slot::VERSION {
                return Err(self.damaged(format!(
                    "`{name}` has version {version}, and only version 1 is known"
                )));
            }
            Ok(slot)
        };
        (0..layout.slots).map(open).collect()
    }
}

impl OpenFlow {
    pub(crate) fn open(directory: &FlowDirectory, id: FlowId, access: Access) -> Result<Self> {
        let files = Files {
            directory,
            id,
            access,
        };
        let (file, metadata) = files.open(names::DATA, header::STOCK_LEN)?;
        let header = FlowHeader::map(&file, metadata.len(), access)
            .map_err(|error| files.map_failure(names::DATA, error))?;
        Ok(Self {
            info: files.info(&header)?,
            header: Arc::new(header),
            path: directory.path().to_owned(),
            identity: FileIdentity::of(&metadata),
            data_path: c_path(&directory.path().join(names::DATA)),
        })
    }

    /// The same flow after its directory was renamed.
    pub(crate) fn moved_to(self, path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            data_path: c_path(&path.join(names::DATA)),
            ..self
        }
    }

    /// Maps the ring. `device` supplies the payloads of a device flow.
    pub(crate) fn ring(
        &self,
        directory: &FlowDirectory,
        access: Access,
        device: impl FnOnce(&GrainLayout) -> Result<DeviceRing>,
    ) -> Result<Ring> {
        let files = Files {
            directory,
            id: self.info.id,
            access,
        };
        match self.info.layout {
            Layout::Samples(layout) => {
                Files {
                    access: Access::Read,
                    ..files
                }
                .open(names::DEFINITION, 0)?;
                let (file, _) = files.open(names::CHANNELS, layout.byte_len())?;
                let mapping =
                    Mapping::new(&file, layout.byte_len(), access, &self.header.truncated)
                        .map_err(|error| files.map_failure(names::CHANNELS, error))?;
                mapping.prefault();
                Ok(Ring::Samples(SampleRing { layout, mapping }))
            }
            Layout::Grains(layout) => {
                if access == Access::Write {
                    files.open(names::ACCESS, 0)?;
                }
                let slots = files.slots(&layout, self)?;
                let device = self
                    .info
                    .is_on_device()
                    .then(|| device(&layout).map(Box::new))
                    .transpose()?;
                if device.is_none() {
                    slots.iter().for_each(|slot| slot.mapping().prefault());
                }
                Ok(Ring::Grains(GrainRing {
                    pins: HostPins::default(),
                    writable: access == Access::Write,
                    layout,
                    slots,
                    device,
                }))
            }
        }
    }

    #[inline]
    pub(crate) fn check_truncation(&self) -> Result<()> {
        match self.header.is_truncated() {
            true => Err(Error::damaged(
                self.info.id,
                "one of its files was cut short",
            )),
            false => Ok(()),
        }
    }

    /// Whether the flow was deleted, replaced or cut short. A device flow also goes with its last writer.
    pub(crate) fn has_ended(&self) -> bool {
        self.header.is_marked_deleted()
            || self.header.is_truncated()
            || !self.is_current()
            || (self.info.is_on_device() && self.is_writerless())
    }

    fn is_writerless(&self) -> bool {
        let Ok(directory) = FlowDirectory::open(&self.path) else {
            return false;
        };
        // A read must not wait for another process; the next look will tell.
        let Some(_directory_lock) = directory.lock_directory(std::time::Duration::ZERO) else {
            return false;
        };
        directory
            .lock_out_writers()
            .is_ok_and(|lock| lock.is_some())
    }

    /// Whether the domain still has this very flow under its id. It costs one system call.
    pub(crate) fn is_current(&self) -> bool {
        match FileIdentity::at(&self.data_path) {
            Ok(identity) => identity == self.identity,
            Err(error) => !is_absent(&error),
        }
    }
}
