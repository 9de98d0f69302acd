//! The atomics of shared memory. Unit tests get ones that the model can take over.

#[cfg(not(test))]
pub(crate) use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};

#[cfg(test)]
pub(crate) use crate::model::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};
