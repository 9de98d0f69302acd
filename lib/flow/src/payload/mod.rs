//! Where grains' bytes live: in the grain files, or with a backend on a device.

#[expect(dead_code, reason = "descriptors are for device rings")]
mod device;
mod device_ring;
mod request;

pub use device::*;
pub use device_ring::DeviceRing;
pub use request::Payload;
