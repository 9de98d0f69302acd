//! How flows and hosts are doing. This crate's Rust API is internal.
//!
//! [`status`] looks at flows once, [`monitor`] watches them over time, [`doctor`] checks the
//! host, and [`hardware`] describes it.

pub mod doctor;
pub mod hardware;
pub mod monitor;
pub mod status;
