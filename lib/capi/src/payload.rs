//! The two ways in which a call hands back a payload: a host pointer, or an `mxlPayloadView`.

use grainline::payload::{DeviceRing, Region};
use grainline::{FlowInfo, GrainLayout};

use crate::error::{Failure, Outcome};
use crate::layout::*;
use crate::pointer::Out;
use crate::status::MXL_ERR_UNSUPPORTED_OPERATION;

/// A kind of output argument for a payload.
pub trait PayloadOutput: Sized {
    fn from_host(pointer: *mut u8, layout: &GrainLayout) -> Self;

    /// `region` is called only if the output can hold its address, since it may import device memory.
    fn write_device(
        out: &Out<Self>,
        flow: DeviceFlow,
        region: impl FnOnce() -> grainline::Result<Region>,
    ) -> Outcome;
}

#[derive(Clone, Copy)]
pub struct DeviceFlow<'a> {
    pub info: &'a FlowInfo,
    pub layout: &'a GrainLayout,
    pub ring: &'a DeviceRing,
}

impl DeviceFlow<'_> {
    pub fn is_placeholder(self) -> bool {
        self.ring.backend() == "placeholder"
    }
}

impl PayloadOutput for *mut u8 {
    #[inline]
    fn from_host(pointer: *mut u8, _: &GrainLayout) -> Self {
        pointer
    }

    fn write_device(
        _: &Out<Self>,
        _: DeviceFlow,
        _: impl FnOnce() -> grainline::Result<Region>,
    ) -> Outcome {
        Err(Failure::fixed(
            MXL_ERR_UNSUPPORTED_OPERATION,
            "the flow's payloads are on a device; use the Ex form of this function",
        ))
    }
}

impl PayloadOutput for mxlPayloadView {
    #[inline]
    fn from_host(pointer: *mut u8, layout: &GrainLayout) -> Self {
        Self {
            kind: MXL_PAYLOAD_KIND_HOST_PTR,
            grainSize: layout.grain_size as u32,
            deviceIndex: -1,
            reserved: 0,
            u: pointer.expose_provenance() as u64,
        }
    }

    fn write_device(
        out: &Out<Self>,
        flow: DeviceFlow,
        region: impl FnOnce() -> grainline::Result<Region>,
    ) -> Outcome {
        let view = |address, device: u32| Self {
            kind: MXL_PAYLOAD_KIND_DEVICE_PTR,
            grainSize: flow.layout.grain_size as u32,
            deviceIndex: device.cast_signed(),
            reserved: 0,
            u: address,
        };
        if flow.is_placeholder() {
            out.write(view(0, flow.info.device_index.unwrap_or(0)));
            return Err(Failure::fixed(
                MXL_ERR_UNSUPPORTED_OPERATION,
                "the flow's placeholder payloads have no memory behind them",
            ));
        }
        // The ordinal is this process's, which need not be the writer's.
        let region = region()?;
        out.write(view(
            region.address(),
            region.location().map_or(0, |device| device.ordinal()),
        ));
        Ok(())
    }
}
