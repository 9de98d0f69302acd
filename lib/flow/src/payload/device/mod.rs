//! Devices, their memory and their streams, over a loaded backend. Knows nothing of flows.

/// Returns [`DeviceError::Invalid`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(DeviceError::Invalid(format!($($message)+)));
        }
    };
}

mod backend;
mod export;
mod kernels;
mod loader;
mod memory;
mod region;
mod staging;
mod stream;
mod ticket;

pub use crate::definition::{ChannelLayout, Colorimetry, Matrix, Range, Transfer};
pub use crate::device_error::DeviceError;
pub use backend::{Backend, ContextGuard, Device, Interface, Usage};
pub use export::Export;
pub use kernels::{Element, Operator, Picture, Samples};
pub use memory::{Access, Buffer, HostBuffer, Registration};
pub use region::{DmaBuf, MemoryKind, Region};
pub use stream::{Event, Signal, Stream};

pub(crate) use loader::family;
pub(crate) use stream::{pause_after, poll};
pub(crate) use ticket::Ticket;
