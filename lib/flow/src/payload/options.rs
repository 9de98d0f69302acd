//! A writer's choice of payload backend.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use super::device::{Backend, Device, family};
use crate::error::{Error, Result};
use crate::json::{Object, optional, within};

const HOST: &str = "host";
/// For a device flow that names no backend. Stock readers would see zeros in `cuda-linear`.
const DEFAULT_BACKEND: &str = "cuda-vmm";
pub(super) const PLACEHOLDER: &str = "placeholder";

/// Where a new flow keeps its grains. The default is host memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    /// The backend's name and the device's ordinal; `None` for host memory.
    pub(super) device: Option<(String, u32)>,
}

impl Payload {
    /// Shared host memory, in the flow's grain files.
    pub fn host() -> Self {
        Self::default()
    }

    /// A device flow with no memory behind it: it can be created and listed, but carries no grain.
    pub fn placeholder() -> Self {
        Self {
            device: Some((PLACEHOLDER.into(), 0)),
        }
    }

    /// The backend of this name, on device 0. A name is up to 32 lower-case letters, digits and hyphens.
    ///
    /// A family's name alone, such as `cuda`, means `cuda-vmm` where the device supports it, and
    /// otherwise `cuda-linear`.
    pub fn named(name: &str) -> Result<Self> {
        family(name).map_err(|error| Error::argument(error.to_string()))?;
        Ok(Self {
            device: (name != HOST).then(|| (name.into(), 0)),
        })
    }

    /// Chooses the device by its ordinal in this process. Host memory has none, and is unchanged.
    #[must_use]
    pub fn on_device(mut self, ordinal: u32) -> Self {
        self.device = self.device.map(|(backend, _)| (backend, ordinal));
        self
    }

    /// The device's ordinal, or `None` for host memory.
    pub fn device_index(&self) -> Option<u32> {
        self.device.as_ref().map(|&(_, ordinal)| ordinal)
    }

    /// Reads the payload keys of MXL's flow options, nested or flat. With no location, a backend
    /// or a device's UUID implies one.
    pub(crate) fn from_options(options: &Object) -> Result<Self, String> {
        let (keys, location_key, backend_key) =
            match optional(options, "payload", "an object", Value::as_object)? {
                Some(nested) => (nested, "location", "backend"),
                None => (options, "payloadLocation", "payloadBackend"),
            };
        let location = optional(keys, location_key, "\"host\" or \"device\"", is_device)?;
        let expected = match location {
            Some(true) => "the name of a device backend",
            Some(false) => "\"host\" for host memory",
            None => "the name of a payload backend",
        };
        let backend = optional(keys, backend_key, expected, |value| {
            let name = value.as_str().filter(|name| family(name).is_ok())?;
            (location != Some(name == HOST)).then_some(name)
        })?;
        // nvidia-smi puts `GPU-` in front.
        let uuid = optional(keys, "deviceUuid", "a UUID", |value| {
            value.as_str()?.trim_start_matches("GPU-").parse().ok()
        })?;
        if !location.unwrap_or(backend.map_or(uuid.is_some(), |name| name != HOST)) {
            optional(keys, "deviceIndex", "-1 for host memory", |value| {
                (value.as_f64() == Some(-1.0)).then_some(())
            })?;
            return match uuid {
                Some(_) => Err("`deviceUuid` does not apply to host memory".into()),
                None => Ok(Self::host()),
            };
        }
        let (backend, expected) = (
            backend.unwrap_or(DEFAULT_BACKEND),
            "a number from 0 up for a device",
        );
        let index = optional(keys, "deviceIndex", expected, within(0, i32::MAX as u64))?;
        // Ordinals differ from process to process, so a UUID wins.
        let ordinal = match uuid.filter(|_| backend != PLACEHOLDER) {
            Some(uuid) => Backend::load(backend)
                .and_then(|backend| backend.device_by_uuid(uuid))
                .map_err(|error| error.to_string())?
                .ordinal(),
            None => index.unwrap_or(0) as u32,
        };
        Ok(Self {
            device: Some((backend.into(), ordinal)),
        })
    }
}

fn is_device(location: &Value) -> Option<bool> {
    match (location.as_str(), location.as_f64()) {
        (Some("host" | "HOST" | "host_memory"), _) | (_, Some(0.0)) => Some(false),
        (Some("device" | "DEVICE" | "device_memory"), _) | (_, Some(1.0)) => Some(true),
        _ => None,
    }
}

impl From<Device> for Payload {
    /// The device's memory, shared by descriptor (`-vmm`) if it supports that.
    fn from(device: Device) -> Self {
        Self {
            device: Some((device.backend().name().into(), device.ordinal())),
        }
    }
}

impl FromStr for Payload {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::named(name)
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.device.as_ref().map_or(HOST, |(backend, _)| backend))
    }
}
