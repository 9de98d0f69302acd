//! libfabric's types and constants: those of the 1.17 headers that we use, and a few later ones.
//!
//! `generate.sh` writes `generated.rs`. Later releases only append to these structures.
#![allow(missing_docs, non_camel_case_types)]

mod generated;

use std::ffi::{c_int, c_void};

pub use generated::*;

pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
/// From 1.18.
pub const FI_OPT_CUDA_API_PERMITTED: c_int = 10;
/// From 1.20: `fi_mr_attr::mr_iov` points at an [`fi_mr_dmabuf`].
pub const FI_MR_DMABUF: u64 = 1 << 40;
/// From 2.2.
pub const FI_RESCAN: u64 = 1 << 35;
/// In 2.x.
pub const FI_SOCKADDR_IP: u32 = 17;

#[repr(C)]
pub struct fi_mr_dmabuf {
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub base_addr: *mut c_void,
}

/// A structure, followed by zeros for the members that later releases append.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Extended<T>(pub T, pub [usize; 8]);
