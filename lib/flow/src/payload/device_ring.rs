//! The payloads of a device flow.

use std::path::Path;

use super::request::{PLACEHOLDER, Payload};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::{FlowInfo, GrainLayout};
use crate::shm::mapping::Access;

const DESCRIPTOR: &str = "payload.json";

/// The device memory behind a ring's slots.
#[derive(Debug)]
pub struct DeviceRing {
    flow: FlowId,
}

impl DeviceRing {
    /// Allocates the payloads and describes them in `staging`, which is about to be renamed `published`.
    pub(crate) fn create(
        flow: FlowId,
        request: &Payload,
        staging: &Path,
        _published: &Path,
        layout: &GrainLayout,
    ) -> Result<Self> {
        if request
            .backend
            .as_deref()
            .is_some_and(|name| name != PLACEHOLDER)
        {
            return Err(Error::payload(
                flow,
                format!("the payload backend `{request}` is not installed"),
            ));
        }
        let descriptor = serde_json::json!({
            "backend": PLACEHOLDER,
            "deviceIndex": request.device_index(),
            "export": "none",
            "grainCount": layout.slots,
            "grainSize": layout.grain_size,
            "location": "device",
            "slots": [],
            "version": 1,
        });
        let path = staging.join(DESCRIPTOR);
        std::fs::write(&path, format!("{descriptor:#}"))
            .map_err(|error| Error::io("write", &path, error))?;
        Ok(Self { flow })
    }

    /// Attaches to the payloads of the flow at `path`. Importing them waits until their first use.
    pub(crate) fn open(
        info: &FlowInfo,
        _path: &Path,
        _layout: &GrainLayout,
        _access: Access,
    ) -> Result<Self> {
        Ok(Self { flow: info.id })
    }

    /// Whether the grain files go where stock readers do not look.
    pub(crate) fn hides_from_stock_readers(&self) -> bool {
        false
    }

    /// The backend's name.
    pub fn backend(&self) -> &str {
        PLACEHOLDER
    }

    /// The device address of a slot's payload.
    pub fn address(&self, _slot: u32) -> Result<u64> {
        Err(self.no_memory())
    }

    /// Copies `bytes` to `offset` in a slot, and returns when they are there.
    pub(crate) fn upload(&self, _slot: u32, _offset: usize, _bytes: &[u8]) -> Result<()> {
        Err(self.no_memory())
    }

    /// Fills `out` from `offset` in a slot.
    pub(crate) fn download(&self, _slot: u32, _offset: usize, _out: &mut [u8]) -> Result<()> {
        Err(self.no_memory())
    }

    fn no_memory(&self) -> Error {
        Error::payload(
            self.flow,
            "its `placeholder` payloads have no memory behind them",
        )
    }
}
