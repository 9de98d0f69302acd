//! Sharing a range of a caller's device memory, as the handle of its allocation and an offset.

use std::ops::Range;

use grainline_backend::HANDLE_LEN;
use parking_lot::Mutex;
use uuid::Uuid;

use super::backend::Device;
use super::memory::{Buffer, Reference};
use super::region::Region;
use crate::device_error::{DeviceError, Result};

/// The last byte is the format's version. Numbers are little-endian, and the rest is zero.
const MAGIC: &[u8; 8] = b"GLEXPRT1";
const UUID: Range<usize> = 8..24;
const OFFSET: Range<usize> = 24..32;
const LEN: Range<usize> = 32..40;
const HANDLE: Range<usize> = 64..64 + HANDLE_LEN;

/// This process's exports.
static EXPORTED: Mutex<Vec<[u8; Export::LEN]>> = Mutex::new(Vec::new());

/// A range of device memory that [`Device::import`] can open for as long as this is kept.
#[derive(Debug)]
pub struct Export {
    bytes: [u8; Self::LEN],
    _allocation: Reference,
}

impl Export {
    /// The length of [`Self::as_bytes`].
    pub const LEN: usize = 128;

    /// A versioned description, which anything can carry to another process on this host.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The backend's own handle, which names the whole allocation.
    pub(crate) fn handle(&self) -> &[u8] {
        &self.bytes[HANDLE]
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        EXPORTED
            .lock()
            .extract_if(.., |bytes| *bytes == self.bytes)
            .next();
    }
}

fn field<const N: usize>(bytes: &[u8], range: Range<usize>) -> [u8; N] {
    std::array::from_fn(|at| bytes[range.start + at])
}

impl Device {
    /// Whether `handle` names memory of this process on this device, which needs no import.
    pub(super) fn has_exported(self, handle: &[u8; HANDLE_LEN]) -> bool {
        let is_it = |bytes: &[u8; Export::LEN]| {
            bytes[HANDLE] == *handle && bytes[UUID] == *self.uuid().as_bytes()
        };
        EXPORTED.lock().iter().any(is_it)
    }

    /// Shares a range of this device's memory, which may start anywhere in its allocation.
    /// Importers gain access to that whole allocation.
    ///
    /// # Safety
    /// The memory is not freed while the export or an import of it exists.
    pub unsafe fn export(self, region: Region) -> Result<Export> {
        ensure!(
            region.location() == Some(self),
            "the memory to export is not on {self:?}"
        );
        let (address, len) = (region.address(), region.len() as u64);
        // SAFETY: the backend checks the range.
        let export = unsafe { self.table().export_handle(self.ordinal(), address, len) }?;
        let mut bytes = [0; Export::LEN];
        bytes[..MAGIC.len()].copy_from_slice(MAGIC);
        bytes[UUID].copy_from_slice(self.uuid().as_bytes());
        bytes[OFFSET].copy_from_slice(&address.wrapping_sub(export.memory.address).to_le_bytes());
        bytes[LEN].copy_from_slice(&len.to_le_bytes());
        bytes[HANDLE].copy_from_slice(&export.handle);
        EXPORTED.lock().push(bytes);
        Ok(Export {
            bytes,
            _allocation: Reference(self, export.memory.id),
        })
    }

    /// Opens an [`Export`] for use on this device, in any process. The buffer's region is exactly
    /// the exported range. Memory of another device needs peer access.
    pub fn import(self, export: &[u8]) -> Result<Buffer> {
        ensure!(
            export.len() == Export::LEN && export.starts_with(MAGIC),
            "these bytes describe no device memory, or come from a later release"
        );
        let holder = Uuid::from_bytes(field(export, UUID));
        self.require_access(self.backend().device_by_uuid(holder)?)?;
        let [offset, len] = [OFFSET, LEN].map(|at| u64::from_le_bytes(field(export, at)) as usize);
        self.import_handle(&field(export, HANDLE))?
            .narrow(offset, len)
    }
}
