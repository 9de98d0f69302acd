//! Where grains' bytes live: in the grain files, or with a backend on a device.

mod device_ring;
mod request;

pub use device_ring::DeviceRing;
pub use request::Payload;
