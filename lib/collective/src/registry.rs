//! The caller's buffers that steps may write their results to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use grainline::payload::Region;

use crate::error::{Error, Result, require};
use crate::sync::lock;

/// Held by a step for as long as it may write to a registered buffer.
pub(crate) type Claim = Arc<Region>;

/// Buffers by their first address. Host and device addresses share one space.
#[derive(Default)]
pub(crate) struct Registry(Mutex<BTreeMap<u64, Claim>>);

fn end(region: &Region) -> u64 {
    region.address().saturating_add(region.len() as u64)
}

impl Registry {
    pub fn add(&self, buffer: Region) -> Result<()> {
        let (start, len) = (buffer.address(), buffer.len());
        require!(
            start != 0 && len > 0,
            "a registered buffer needs an address and at least one byte"
        );
        let mut buffers = lock(&self.0);
        let clash = buffers
            .range(..end(&buffer))
            .next_back()
            .filter(|(_, other)| end(other) > start);
        require!(
            clash.is_none(),
            "the {len} bytes at {start:#x} overlap a buffer that is already registered"
        );
        buffers.insert(start, Arc::new(buffer));
        Ok(())
    }

    pub fn remove(&self, address: u64) -> Result<()> {
        let mut buffers = lock(&self.0);
        match buffers
            .get_mut(&address)
            .map(|claim| Arc::get_mut(claim).is_some())
        {
            None => Err(Error::Invalid(format!(
                "no registered buffer starts at {address:#x}"
            ))),
            Some(false) => Err(Error::Busy(
                "a step may still write to the buffer; wait for it first",
            )),
            Some(true) => {
                buffers.remove(&address);
                Ok(())
            }
        }
    }

    pub fn claim(&self, output: Region) -> Result<Claim> {
        let buffers = lock(&self.0);
        let candidate = buffers
            .range(..=output.address())
            .next_back()
            .map(|(_, buffer)| buffer);
        let found = candidate
            .filter(|buffer| end(&output) <= end(buffer) && buffer.location() == output.location());
        found.cloned().ok_or_else(|| {
            let (start, len) = (output.address(), output.len());
            Error::Invalid(format!(
                "the {len} bytes at {start:#x} are not inside a registered buffer"
            ))
        })
    }
}
