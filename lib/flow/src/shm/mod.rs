//! The structures that processes share, and the rules for touching them.

pub(crate) mod atomic;
pub(crate) mod gaps;
pub(crate) mod header;
pub(crate) mod mapping;
pub(crate) mod slot;
pub(crate) mod slot_state;
