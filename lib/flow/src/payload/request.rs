//! A writer's choice of payload backend.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use super::device::Device;
use crate::error::{Error, Result, quoted};
use crate::json::{Object, optional};

const HOST: &str = "host";
pub(super) const PLACEHOLDER: &str = "placeholder";

/// Where a new flow keeps its grains. The default is host memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    /// `None` for host memory.
    device_index: Option<u32>,
    /// `None` on a device leaves the choice to MXL's default.
    pub(super) backend: Option<String>,
}

impl Payload {
    /// Shared host memory, in the flow's grain files.
    pub fn host() -> Self {
        Self::default()
    }

    /// A device flow with no memory behind it: it can be created and listed, but carries no grain.
    pub fn placeholder() -> Self {
        Self {
            device_index: Some(0),
            backend: Some(PLACEHOLDER.into()),
        }
    }

    /// The backend of this name, on device 0. A name is up to 32 lower-case letters, digits and hyphens.
    ///
    /// A family's name alone, such as `cuda`, means `cuda-vmm` where the device supports it, and
    /// otherwise `cuda-linear`.
    pub fn named(name: &str) -> Result<Self> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if !(1..=32).contains(&name.len()) || !name.bytes().all(allowed) || name.starts_with('-') {
            return Err(Error::argument(format!(
                "{} is not the name of a payload backend, such as host or cuda",
                quoted(name)
            )));
        }
        Ok(if name == HOST {
            Self::host()
        } else {
            Self {
                device_index: Some(0),
                backend: Some(name.into()),
            }
        })
    }

    /// Chooses the device by its ordinal in this process. Host memory has none, and is unchanged.
    #[must_use]
    pub fn on_device(mut self, ordinal: u32) -> Self {
        self.device_index = self.device_index.and(Some(ordinal));
        self
    }

    /// The device's ordinal, or `None` for host memory.
    pub fn device_index(&self) -> Option<u32> {
        self.device_index
    }

    /// Reads the payload keys of MXL's flow options, nested or flat.
    pub(crate) fn from_options(options: &Object) -> Result<Self, String> {
        let (keys, location_key, backend_key) =
            match optional(options, "payload", "an object", Value::as_object)? {
                Some(nested) => (nested, "location", "backend"),
                None => (options, "payloadLocation", "payloadBackend"),
            };
        let on_device = optional(
            keys,
            location_key,
            "\"host\" or \"device\"",
            |value| match (value.as_str(), value.as_f64()) {
                (Some("host" | "HOST" | "host_memory"), _) | (_, Some(0.0)) => Some(false),
                (Some("device" | "DEVICE" | "device_memory"), _) | (_, Some(1.0)) => Some(true),
                _ => None,
            },
        )?
        .unwrap_or(false);
        let (range, expected) = match on_device {
            true => (0.0..=f64::from(i32::MAX), "a number from 0 up for a device"),
            false => (-1.0..=-1.0, "-1 for host memory"),
        };
        let index = optional(keys, "deviceIndex", expected, |value| {
            value.as_f64().filter(|n| range.contains(n))
        })?;
        let expected = if on_device {
            "the name of a device backend"
        } else {
            "\"host\" for host memory"
        };
        let named = optional(keys, backend_key, expected, |value| {
            Self::named(value.as_str()?)
                .ok()
                .filter(|named| named.device_index.is_some() == on_device)
        })?;
        Ok(Self {
            device_index: on_device.then(|| index.unwrap_or(0.0) as u32),
            backend: named.and_then(|n| n.backend),
        })
    }
}

impl From<Device> for Payload {
    /// The device's memory, shared by descriptor (`-vmm`) if it supports that.
    fn from(device: Device) -> Self {
        Self {
            device_index: Some(device.ordinal()),
            backend: Some(device.backend().name().into()),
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
        f.pad(
            self.backend
                .as_deref()
                .unwrap_or(if self.device_index.is_some() {
                    "device"
                } else {
                    HOST
                }),
        )
    }
}
