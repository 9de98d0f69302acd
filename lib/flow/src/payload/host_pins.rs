//! The registration of a host ring with the backends that copy to or from it.

use parking_lot::Mutex;

use super::device::{Access, Backend, Device, DeviceError, Region, Registration};

/// Must be dropped before the ring is unmapped.
#[derive(Debug, Default)]
pub(crate) struct HostPins(Mutex<Vec<(Backend, Outcome)>>);

type Outcome = Result<Vec<Registration>, DeviceError>;

impl HostPins {
    /// Registers the slots with the device's backend, unless that has been tried before.
    ///
    /// # Safety
    /// The slots stay mapped until `self` is dropped.
    pub(crate) unsafe fn ensure(
        &self,
        device: Device,
        slots: impl Iterator<Item = Region>,
    ) -> Result<(), DeviceError> {
        let mut tried = self.0.lock();
        let known = tried
            .iter()
            .position(|(backend, _)| *backend == device.backend());
        let position = known.unwrap_or_else(|| {
            let register = |slot: Region| {
                let access = if slot.is_read_only() {
                    Access::Read
                } else {
                    Access::ReadWrite
                };
                // SAFETY: the caller's promise.
                unsafe { device.register_host(slot, access) }
            };
            let outcome: Outcome = slots
                .filter(|slot| !slot.is_empty())
                .map(register)
                .collect();
            if let Err(error) = &outcome {
                tracing::warn!(
                    "cannot register a host ring with {device:?}, so its copies are slower: {error}"
                );
            }
            tried.push((device.backend(), outcome));
            tried.len() - 1
        });
        tried[position].1.as_ref().map(drop).map_err(Clone::clone)
    }
}
