//! The caller's buffers that steps may write their results to.

use std::collections::BTreeMap;
use std::sync::Arc;

use grainline::payload::Region;
use parking_lot::Mutex;

use crate::error::{Error, Result, require};

/// Buffers by their first address. Host and device addresses share one space.
#[derive(Default)]
pub(crate) struct RegisteredBuffers(Mutex<BTreeMap<u64, Arc<Region>>>);

fn end(region: &Region) -> u64 {
    region.address().saturating_add(region.len() as u64)
}

impl RegisteredBuffers {
    pub fn add(&self, buffer: Region) -> Result<()> {
        let (start, len) = (buffer.address(), buffer.len());
        require!(
            start != 0 && len > 0,
            "a registered buffer needs an address and at least one byte"
        );
        let mut buffers = self.0.lock();
        let before = buffers.range(..end(&buffer)).next_back();
        require!(
            before.is_none_or(|(_, other)| end(other) <= start),
            "the {len} bytes at {start:#x} overlap a buffer that is already registered"
        );
        buffers.insert(start, Arc::new(buffer));
        Ok(())
    }

    pub fn remove(&self, address: u64) -> Result<()> {
        let mut buffers = self.0.lock();
        let free = (buffers.get_mut(&address)).map(|buffer| Arc::get_mut(buffer).is_some());
        if free == Some(false) {
            let why = "a step may still write to the buffer; wait for it first";
            return Err(Error::Busy(why));
        }
        let found = buffers.remove(&address).is_some();
        require!(found, "no registered buffer starts at {address:#x}");
        Ok(())
    }

    /// The buffer around `output`. It stays registered for as long as the result is held.
    pub fn hold(&self, output: Region) -> Result<Arc<Region>> {
        let (buffers, start, len) = (self.0.lock(), output.address(), output.len());
        let before = buffers.range(..=start).next_back().map(|(_, found)| found);
        let found = before
            .filter(|buffer| end(&output) <= end(buffer) && buffer.location() == output.location());
        found.cloned().ok_or_else(|| {
            Error::Invalid(format!(
                "the {len} bytes at {start:#x} are not inside a registered buffer"
            ))
        })
    }
}
