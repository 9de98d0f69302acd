//! `libmxl.so`, the C entry points. Its Rust API is internal; the public one is `include/mxl/`.
//!
//! Every entry point runs inside [`error::guard`], takes its pointers through [`pointer`] and its
//! handles through a [`handle::Table`]. Items that C can see carry their C names, which lets the
//! tests compare them with the headers.
//!
//! # Safety
//!
//! All entry points share one contract: a pointer argument is NULL, or valid and aligned for its
//! type for the length of the call, and a string ends in NUL. Handles may have any value.

#![allow(non_camel_case_types, non_snake_case)]
// The contract above holds for every entry point, and the headers document each one.
#![allow(clippy::missing_safety_doc)]

mod collective;
mod conversion;
mod data_format;
mod domain;
mod error;
mod fabrics;
mod gpu;
mod handle;
mod instance;
mod layout;
mod logging;
mod payload;
mod pointer;
mod read_grains;
mod reader;
mod registry;
mod samples;
mod status;
mod sync_group;
mod time;
mod version;
mod write_grains;
mod writer;
