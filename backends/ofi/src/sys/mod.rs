//! libfabric's types and constants: those of the 1.17 headers, and what 1.20 added for dma-buf.
//!
//! `generate.sh` writes `generated.rs`. Later releases only append to these structures.
#![allow(missing_docs, non_camel_case_types, non_upper_case_globals)]

#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    unsafe_op_in_unsafe_fn
)]
mod generated;

use std::ffi::{c_int, c_void};

pub use generated::*;

/// Registration flag: `fi_mr_attr::mr_iov` points at an [`fi_mr_dmabuf`].
pub const FI_MR_DMABUF: u64 = 1 << 40;
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;

#[repr(C)]
pub struct fi_mr_dmabuf {
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub base_addr: *mut c_void,
}

/// `fi_mr_attr` with the members that later releases read.
#[repr(C)]
pub struct fi_mr_attr_extended {
    pub base: fi_mr_attr,
    pub hmem_data: *mut c_void,
    pub page_size: usize,
    pub base_mr: *const fid_mr,
    pub sub_mr_cnt: usize,
}
