//! Moves flows between hosts with libfabric RMA writes.

mod error;
pub mod mxl;
mod provider;

pub use error::{Error, Result};
pub use provider::{Hmem, Provider};
