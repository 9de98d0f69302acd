//! How flows and hosts are doing. This crate's Rust API is internal.
//!
//! [`status`] looks at flows once, [`monitor`] watches them over time, and [`doctor`] checks the
//! host.

pub mod doctor;
pub mod monitor;
pub mod status;
