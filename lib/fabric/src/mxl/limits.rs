//! What the wire cannot carry, at either end.

use std::time::{Duration, Instant};

use grainline::{FlowInfo, Layout};

use super::destination::MAX_SLOTS;
use super::error::{Error, Result};
use super::wire::HEADER;

pub(super) fn check(flow: &FlowInfo) -> Result<()> {
    let refuse = |reason: &str| Err(Error::Unsupported(format!("flow {}: {reason}", flow.id)));
    match flow.layout {
        Layout::Grains(layout) if layout.slots as usize > MAX_SLOTS => {
            refuse("MXL's wire takes at most 65,536 slots")
        }
        Layout::Grains(layout) if HEADER + layout.grain_size > u32::MAX as usize => {
            refuse("MXL's wire takes grains below 4 GiB")
        }
        Layout::Samples(_) if flow.device_index.is_some() => {
            refuse("audio cannot be sent as a device flow; create it on the host")
        }
        _ => Ok(()),
    }
}

/// Waits are cut to a year, which `Instant` can always hold.
pub(super) fn deadline(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(365 * 86_400))
}
