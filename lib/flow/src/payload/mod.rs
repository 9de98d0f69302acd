//! Where grains' bytes live: in the grain files, or with a backend on a device.
//!
//! A [`Payload`] puts a flow on a device. Its loans and grains then give a [`Region`] of device
//! addresses, which a [`Stream`] works on, and which any other GPU library can use as well.
//!
//! ```no_run
//! use std::time::Duration;
//! use grainline::payload::{Backend, Conversion};
//! use grainline::{Definition, Domain, Rate, WriterOptions};
//!
//! let gpu = Backend::load("cuda")?.device(0)?;
//! let (domain, stream) = (Domain::open("/dev/shm/studio")?, gpu.stream()?);
//! let video = Definition::video(1920, 1080, Rate::hz(50)).build()?;
//! let picture = Conversion::new(&video)?;
//! let rgb = gpu.alloc(picture.tensor_len())?;
//!
//! let writer = domain.grain_writer(&video, &WriterOptions::new().payload(gpu.into()))?;
//! let index = video.rate().current_index();
//! let mut loan = writer.open(index)?;
//! // SAFETY: the buffer outlives the stream's work, and the commit keeps the slot until then.
//! unsafe { stream.pack(&picture, loan.region()?, rgb.region())? };
//! loan.commit_on(&stream)?;
//!
//! // Usually in another process.
//! let grain = domain.grain_reader(video.id())?.get(index, Duration::from_secs(1))?;
//! // SAFETY: the buffer outlives the stream's work, and the check keeps the grain until then.
//! unsafe { stream.unpack(&picture, rgb.region(), grain.region()?)? };
//! grain.check_after(&stream)?.wait(Duration::from_secs(1))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

/// Returns [`DeviceError::Invalid`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(DeviceError::Invalid(format!($($message)+)));
        }
    };
}

mod conversion;
mod descriptor_socket;
mod device;
mod device_ring;
mod host_pins;
mod manifest;
mod options;
mod private_copy;
mod slot_memory;
mod v210;

pub use conversion::Conversion;
pub use device::*;
pub use device_ring::DeviceRing;
pub(crate) use device_ring::{DeviceChoice, Opener};
pub(crate) use host_pins::HostPins;
pub use options::Payload;
pub use v210::{Picture, Samples};
