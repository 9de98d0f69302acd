//! What a device flow's directory says about its payloads: `payload.json` and `payload/`.
//!
//! For `-linear` flows these are the files of MXL's device extension, with the device's UUID added.

use std::io::{self, Read};
use std::path::Path;

use grainline_backend::HANDLE_LEN;
use serde_json::{Value, json};
use uuid::Uuid;

use super::device::{Backend, Device, DeviceError, family};
use super::options::PLACEHOLDER;
use crate::error::quoted;
use crate::info::GrainLayout;
use crate::json::{self, optional, required, within};
use crate::shm::mapping::Access;
use crate::store::directory::FlowDirectory;

pub(super) const FILE: &str = "payload.json";
pub(super) const FOLDER: &str = "payload";
const VERSION: u64 = 1;

/// How a ring's memory is divided and shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Placeholder,
    /// An allocation for each slot, whose handle is in a file.
    Linear,
    /// One allocation, whose descriptor the writers hand out.
    Vmm,
}

impl Scheme {
    /// The scheme of a full backend name, such as `cuda-vmm`.
    pub(super) fn of(backend: &str) -> Result<Self, String> {
        match backend.split_once('-') {
            None if backend == PLACEHOLDER => Ok(Self::Placeholder),
            Some((_, "linear")) => Ok(Self::Linear),
            Some((_, "vmm")) => Ok(Self::Vmm),
            _ => Err(format!(
                "{} is no known payload backend; a family such as cuda has cuda-linear and cuda-vmm",
                quoted(backend)
            )),
        }
    }
}

/// The distance between the slots of a `-vmm` ring: whole GPU pages, as adapters register them.
pub(super) fn slot_stride(layout: &GrainLayout) -> usize {
    layout.grain_size.max(1).next_multiple_of(64 << 10)
}

pub(super) fn handle_file(slot: u32) -> String {
    format!("{FOLDER}/slot.{slot}")
}

#[derive(Debug)]
pub(super) struct Manifest {
    pub backend: String,
    pub scheme: Scheme,
    /// The device's ordinal in the creator's process.
    pub ordinal: u32,
    /// Absent if MXL made the flow.
    pub uuid: Option<Uuid>,
}

impl Manifest {
    /// Resolves a writer's choice. A family's name alone means `-vmm` where the device supports it.
    pub(super) fn choose(name: &str, ordinal: u32) -> Result<(Self, Option<Device>), DeviceError> {
        let named = (name.contains('-') || name == PLACEHOLDER).then(|| Scheme::of(name));
        let named = named.transpose().map_err(DeviceError::Invalid)?;
        if named == Some(Scheme::Placeholder) {
            return Ok((Self::new(name, Scheme::Placeholder, ordinal), None));
        }
        let device = Backend::load(name)?.device(ordinal)?;
        let family = device.backend().name();
        let (scheme, suffix) = match (named, device.supports_vmm()) {
            (None | Some(Scheme::Vmm), true) => (Scheme::Vmm, "vmm"),
            (Some(Scheme::Vmm), false) => {
                let cause =
                    format!("{device:?} cannot share memory by descriptor; use {family}-linear");
                return Err(DeviceError::Unsupported(cause));
            }
            _ => (Scheme::Linear, "linear"),
        };
        let mut manifest = Self::new(&format!("{family}-{suffix}"), scheme, ordinal);
        manifest.uuid = Some(device.uuid());
        Ok((manifest, Some(device)))
    }

    fn new(backend: &str, scheme: Scheme, ordinal: u32) -> Self {
        Self {
            backend: backend.into(),
            scheme,
            ordinal,
            uuid: None,
        }
    }

    pub(super) fn write(&self, directory: &Path, layout: &GrainLayout) -> io::Result<()> {
        let family = self.backend.split('-').next().unwrap_or_default();
        let size = layout.grain_size;
        let slots = 0..layout.slots;
        let (export, slots): (_, Vec<_>) = match self.scheme {
            Scheme::Placeholder => ("none".into(), Vec::new()),
            Scheme::Linear => (
                format!("{family}-ipc"),
                slots.map(|n| json!({"index": n, "path": handle_file(n), "size": size})).collect(),
            ),
            Scheme::Vmm => (
                "descriptor".into(),
                slots.map(|n| json!({"index": n, "offset": n as usize * slot_stride(layout), "size": size})).collect(),
            ),
        };
        let mut text = json!({
            "backend": self.backend,
            "deviceIndex": self.ordinal,
            "export": export,
            "grainCount": layout.slots,
            "grainSize": size,
            "location": "device",
            "slots": slots,
            "version": VERSION,
        });
        if let Some(uuid) = self.uuid {
            text["deviceUuid"] = uuid.to_string().into();
        }
        std::fs::write(
            directory.join(FILE),
            format!("{text:#}").replace('/', "\\/"),
        )
    }

    /// `ordinal` is the one in the flow's header. As in MXL, no file means `cuda-linear`.
    pub(super) fn read(directory: &FlowDirectory, ordinal: u32) -> Result<Self, String> {
        let bytes = match directory.read_json(FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self::new("cuda-linear", Scheme::Linear, ordinal));
            }
            bytes => bytes.map_err(|error| error.to_string())?,
        };
        let object = json::object(&json::decode(&bytes)?)?;
        optional(&object, "version", "1", within(VERSION, VERSION))?;
        optional(&object, "location", "\"device\"", |value| {
            (value == "device").then_some(())
        })?;
        let backend = required(&object, "backend", "a string", Value::as_str)?;
        family(backend).map_err(|error| error.to_string())?;
        let stated = optional(
            &object,
            "deviceIndex",
            "an ordinal",
            within(0, i32::MAX as u64),
        )?;
        Ok(Self {
            uuid: optional(&object, "deviceUuid", "a UUID", |value| {
                value.as_str()?.parse().ok()
            })?,
            ..Self::new(
                backend,
                Scheme::of(backend)?,
                stated.map_or(ordinal, |stated| stated as u32),
            )
        })
    }
}

pub(super) fn read_handle(directory: &FlowDirectory, slot: u32) -> io::Result<[u8; HANDLE_LEN]> {
    let mut handle = [0; HANDLE_LEN];
    let (mut file, _) = directory.file(&handle_file(slot), Access::Read)?;
    file.read_exact(&mut handle)?;
    Ok(handle)
}
