//! The table through which Grainline drives a payload backend.
//!
//! A backend is a shared object, `libmxl-payload-<family>.so`, that exports one function,
//! `grainline_payload_backend`, which returns a [`Table`]. Write it in C against
//! `include/grainline_backend.h`, or in Rust by implementing [`Backend`] and naming the type in
//! [`export_backend!`].
//!
//! Grainline validates lengths, alignment and ordinals before it calls a backend, and lays out the
//! flow directory itself. A backend keeps these rules:
//!
//! - Any function may be called from any thread, and leaves that thread's state, such as its
//!   current CUDA context, as it was.
//! - Work put on a stream runs in order, and the call does not wait for it.
//! - Work that was queued before memory is released or unpinned does not fault.
//!
//! ```
//! use grainline_backend::{Element, Picture, Samples};
//!
//! let picture = Picture { width: 1920, height: 1080, samples: Samples::PLANAR_16, kr: 0.0, kb: 0.0 };
//! assert_eq!(picture.packed_stride(), 5120);
//! assert_eq!(Element::BF16.size(), Some(2));
//! ```

mod table;
mod types;

pub use table::{Backend, Failure, Result, Table};
pub use types::*;

/// The version of [`Table`]. It changes only when an existing member does; new members are
/// appended, found through [`Table::size`], and may be null.
pub const ABI_VERSION: u32 = 1;

/// The name of the function that returns a backend's table.
pub const ENTRY_POINT: &std::ffi::CStr = c"grainline_payload_backend";

/// Exports the entry point for a type that implements [`Backend`].
#[macro_export]
macro_rules! export_backend {
    ($backend:ty) => {
        /// Returns this backend's table.
        #[unsafe(no_mangle)]
        pub extern "C" fn grainline_payload_backend() -> *const $crate::Table {
            static TABLE: $crate::Table = $crate::Table::of::<$backend>();
            &TABLE
        }
    };
}
