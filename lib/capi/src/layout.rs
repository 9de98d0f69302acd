//! The structures and constants of `rational.h`, `dataformat.h`, `flowinfo.h` and `flow.h`.

#![allow(dead_code, reason = "C reads what Rust only lays out")]

use std::ffi::{c_uint, c_void};

pub type mxlDataFormat = c_uint;
pub const MXL_DATA_FORMAT_UNSPECIFIED: mxlDataFormat = 0;
pub const MXL_DATA_FORMAT_VIDEO: mxlDataFormat = 1;
pub const MXL_DATA_FORMAT_AUDIO: mxlDataFormat = 2;
pub const MXL_DATA_FORMAT_DATA: mxlDataFormat = 3;

pub type mxlPayloadLocation = c_uint;
pub const MXL_PAYLOAD_LOCATION_HOST_MEMORY: mxlPayloadLocation = 0;
pub const MXL_PAYLOAD_LOCATION_DEVICE_MEMORY: mxlPayloadLocation = 1;

pub type mxlPayloadKind = c_uint;
pub const MXL_PAYLOAD_KIND_HOST_PTR: mxlPayloadKind = 0;
pub const MXL_PAYLOAD_KIND_DEVICE_PTR: mxlPayloadKind = 1;
pub const MXL_PAYLOAD_KIND_DMABUF: mxlPayloadKind = 2;
pub const MXL_PAYLOAD_KIND_OPAQUE: mxlPayloadKind = 3;

pub const MXL_UNDEFINED_INDEX: u64 = u64::MAX;
pub const MXL_MAX_PLANES_PER_GRAIN: usize = 4;
pub const MXL_GRAIN_FLAG_INVALID: u32 = 1;
pub const MXL_GRAIN_VALID_SLICES_ALL: u16 = u16::MAX;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct mxlRational {
    pub numerator: i64,
    pub denominator: i64,
}

#[repr(C)]
pub struct mxlPayloadView {
    pub kind: u32,
    pub grainSize: u32,
    pub deviceIndex: i32,
    pub reserved: u32,
    /// Each member of the C union is 64 bits.
    pub u: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct mxlCommonFlowConfigInfo {
    pub id: [u8; 16],
    pub format: u32,
    pub flags: u32,
    pub grainRate: mxlRational,
    pub maxCommitBatchSizeHint: u32,
    pub maxSyncBatchSizeHint: u32,
    pub payloadLocation: u32,
    pub deviceIndex: i32,
    pub reserved: [u8; 72],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct mxlDiscreteFlowConfigInfo {
    pub sliceSizes: [u32; MXL_MAX_PLANES_PER_GRAIN],
    pub grainCount: u32,
    pub reserved: [u8; 44],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct mxlContinuousFlowConfigInfo {
    pub channelCount: u32,
    pub bufferLength: u32,
    pub reserved: [u8; 56],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct mxlFlowConfigInfo {
    pub common: mxlCommonFlowConfigInfo,
    /// The union of this and [`mxlContinuousFlowConfigInfo`], which has the same size.
    pub _ring: mxlDiscreteFlowConfigInfo,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct mxlFlowRuntimeInfo {
    pub headIndex: u64,
    pub lastWriteTime: u64,
    pub lastReadTime: u64,
    pub reserved: [u8; 40],
}

#[repr(C)]
pub struct mxlFlowInfo {
    pub version: u32,
    pub size: u32,
    pub config: mxlFlowConfigInfo,
    pub runtime: mxlFlowRuntimeInfo,
    pub reserved: [u8; 1784],
}

impl From<[u8; 2048]> for mxlFlowInfo {
    fn from(bytes: [u8; 2048]) -> Self {
        // SAFETY: any bytes are a valid `mxlFlowInfo`.
        unsafe { std::mem::transmute(bytes) }
    }
}

#[repr(C)]
pub struct mxlGrainInfo {
    pub version: u32,
    pub size: u32,
    pub index: u64,
    pub flags: u32,
    pub grainSize: u32,
    pub totalSlices: u16,
    pub validSlices: u16,
    pub reserved: [u8; 4068],
}

#[repr(C)]
pub struct mxlBufferSlice {
    pub pointer: *const c_void,
    pub size: usize,
}

#[repr(C)]
pub struct mxlMutableBufferSlice {
    pub pointer: *mut c_void,
    pub size: usize,
}

#[repr(C)]
pub struct mxlWrappedBufferSlice {
    pub fragments: [mxlBufferSlice; 2],
}

#[repr(C)]
pub struct mxlMutableWrappedBufferSlice {
    pub fragments: [mxlMutableBufferSlice; 2],
}

#[repr(C)]
pub struct mxlWrappedMultiBufferSlice {
    pub base: mxlWrappedBufferSlice,
    pub stride: usize,
    pub count: usize,
}

#[repr(C)]
pub struct mxlMutableWrappedMultiBufferSlice {
    pub base: mxlMutableWrappedBufferSlice,
    pub stride: usize,
    pub count: usize,
}
