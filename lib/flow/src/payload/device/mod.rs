//! Devices, their memory and their streams, over a loaded backend. Knows nothing of flows.

mod backend;
mod bands;
mod export;
mod kernels;
mod loader;
mod memory;
mod region;
mod staging;
mod stream;
mod stream_marker;

pub use crate::definition::Matrix;
pub use crate::device_error::DeviceError;
pub use backend::{Backend, ContextGuard, Device, Interface, Usage};
pub use bands::{Bands, KernelReader, KernelWriter};
pub use export::Export;
pub use kernels::{Element, Operator};
pub use memory::{Access, Buffer, HostBuffer, Registration};
pub use region::{DmaBuf, MemoryKind, Region};
pub use stream::{DeviceEvent, Signal, Stream};

pub(super) use backend::if_supported;
pub(crate) use loader::family;
pub(crate) use stream::{pause_after, poll};
pub(crate) use stream_marker::StreamMarker;
