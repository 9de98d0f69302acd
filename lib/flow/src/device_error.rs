//! The error of payload backends, which the crate's own error wraps.

use std::path::PathBuf;

pub(crate) type Result<T> = std::result::Result<T, DeviceError>;

/// Why a payload backend or one of its devices could not do something.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The backend's library was not found.
    #[error(
        "the {backend} payload backend is not installed: libmxl-payload-{backend}.so is not in {} \
         or on the system's library path. It comes with Grainline's packages and with \
         scripts/install; MXL_PAYLOAD_PLUGIN_PATH can name its folder",
        list(searched)
    )]
    NotInstalled {
        /// The backend's family.
        backend: String,
        /// The folders that were searched.
        searched: Vec<PathBuf>,
    },
    /// The backend's library is there, but is no loadable backend.
    #[error("cannot load the payload backend {}: {cause}", path.display())]
    Unloadable {
        /// The library.
        path: PathBuf,
        /// What the system's loader said.
        cause: String,
    },
    /// The backend's table has another version than this library's.
    #[error(
        "the payload backend {} has interface version {found}, and this program needs {needed}; \
         install both from the same release",
        path.display()
    )]
    Version {
        /// The library.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// Ours.
        needed: u32,
    },
    /// The backend is there, but its driver is not.
    #[error("the {backend} payload backend has no usable driver: {cause}")]
    NoDriver {
        /// The backend's family.
        backend: String,
        /// What the backend said.
        cause: String,
    },
    /// There is no device, or not the one that was asked for.
    #[error("the {backend} payload backend has no device to use: {cause}")]
    NoDevice {
        /// The backend's family.
        backend: String,
        /// Which device is missing.
        cause: String,
    },
    /// One device cannot reach another's memory.
    #[error(
        "device {device} has no peer access to device {holder}, which holds the memory; use \
         device {holder}, or ask for a copy"
    )]
    NoPeerAccess {
        /// The ordinal of the device that was asked for.
        device: u32,
        /// The ordinal of the device that holds the memory.
        holder: u32,
    },
    /// The device is full.
    #[error("out of device memory: {0}")]
    OutOfMemory(String),
    /// The device or this kind of memory cannot do that.
    #[error("{0}")]
    Unsupported(String),
    /// An argument, or something that another process wrote, is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The device did not finish in time.
    #[error("timed out waiting for the device")]
    TimedOut,
    /// The driver or the system failed.
    #[error("{0}")]
    Failed(String),
}

fn list(folders: &[PathBuf]) -> String {
    folders
        .iter()
        .map(|folder| folder.display().to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
