//! The invariants of what this crate parses, for property tests and fuzzers.

mod descriptor;
mod headers;
mod text;

pub use descriptor::DESCRIPTOR;
pub use headers::HEADERS;
pub use text::{DEFINITION, NAMES, OPTIONS};

use crate::FlowId;

const ID: FlowId = FlowId::from_bytes([0x42; 16]);
