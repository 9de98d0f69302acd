//! Setting an initiator up, and sending with it.

use std::ffi::{c_char, c_int, c_uint};
use std::time::Duration;

use grainline_fabric::mxl::{Initiator, Progress, TargetState};
use serde_json::Value;

use super::config::mxlFabricsInterfaceConfig;
use super::failure::invalid;
use super::handles::{initiator, mxlFabricsInitiator, mxlFabricsTargetInfo, target_info};
use crate::error::{Failure, Outcome, guard};
use crate::pointer::{self, Out};
use crate::reader::{READERS, mxlFlowReader};
use crate::status::*;

#[repr(C)]
pub struct mxlFabricsInitiatorConfig {
    version: c_int,
    interface: mxlFabricsInterfaceConfig,
    reader: mxlFlowReader,
}

pub type mxlFabricsTargetState = c_uint;
const MXL_FABRICS_TARGET_CONNECTING: mxlFabricsTargetState = 0;
const MXL_FABRICS_TARGET_READY: mxlFabricsTargetState = 1;
const MXL_FABRICS_TARGET_STALLED: mxlFabricsTargetState = 2;
const MXL_FABRICS_TARGET_RECONNECTING: mxlFabricsTargetState = 3;
const MXL_FABRICS_TARGET_ABANDONED: mxlFabricsTargetState = 4;

#[repr(C)]
pub struct mxlFabricsTargetStatus {
    state: mxlFabricsTargetState,
    lanes: u16,
    guarded: bool,
    pending: u64,
    delivered: u64,
    lost: u64,
    reserved: [u64; 4],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsInitiatorSetup(
    in_initiator: mxlFabricsInitiator,
    in_config: *const mxlFabricsInitiatorConfig,
    in_options: *const c_char,
) -> mxlStatus {
    guard("mxlFabricsInitiatorSetup", || {
        // SAFETY: the crate's contract for pointers.
        let (config, options) = unsafe {
            (
                pointer::input(in_config, "in_config")?,
                pointer::bytes(in_options, "in_options"),
            )
        };
        // MXL has long ignored an initiator's options, so programs may pass anything.
        let options: Value =
            serde_json::from_slice(options.unwrap_or_default()).unwrap_or_default();
        initiator(in_initiator)?.set_up(|| {
            // SAFETY: the crate's contract for pointers.
            let interface = unsafe { config.interface.for_setup() }?
                .guard(options["grainline"]["guard"] != false)
                .queue_depth(options["cqDepth"].as_f64().unwrap_or(0.0) as usize);
            let reader = READERS
                .get(config.reader)
                .ok_or(invalid("`reader` is not a live reader"))?;
            Ok(Initiator::new((*reader).clone(), &interface)?)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsInitiatorAddTarget(
    in_initiator: mxlFabricsInitiator,
    in_targetInfo: mxlFabricsTargetInfo,
) -> mxlStatus {
    guard("mxlFabricsInitiatorAddTarget", || {
        let info = target_info(in_targetInfo)?;
        initiator(in_initiator)?.with(|initiator| Ok(initiator.add_target(&info)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsInitiatorRemoveTarget(
    in_initiator: mxlFabricsInitiator,
    in_targetInfo: mxlFabricsTargetInfo,
) -> mxlStatus {
    guard("mxlFabricsInitiatorRemoveTarget", || {
        let info = target_info(in_targetInfo)?;
        initiator(in_initiator)?.with(|initiator| Ok(initiator.remove_target(&info)?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsInitiatorGetTargetStatus(
    in_initiator: mxlFabricsInitiator,
    in_targetInfo: mxlFabricsTargetInfo,
    out_status: *mut mxlFabricsTargetStatus,
) -> mxlStatus {
    guard("mxlFabricsInitiatorGetTargetStatus", || {
        // SAFETY: the crate's contract for pointers.
        let (out, info) = (
            unsafe { Out::new(out_status, "out_status") }?,
            target_info(in_targetInfo)?,
        );
        let status =
            initiator(in_initiator)?.with(|initiator| Ok(initiator.target_status(&info)?))?;
        out.write(mxlFabricsTargetStatus {
            state: match status.state {
                TargetState::Ready => MXL_FABRICS_TARGET_READY,
                TargetState::Stalled => MXL_FABRICS_TARGET_STALLED,
                TargetState::Reconnecting => MXL_FABRICS_TARGET_RECONNECTING,
                TargetState::Abandoned => MXL_FABRICS_TARGET_ABANDONED,
                _ => MXL_FABRICS_TARGET_CONNECTING,
            },
            lanes: status.lanes as u16,
            guarded: status.guarded,
            pending: status.pending,
            delivered: status.delivered,
            lost: status.lost,
            reserved: [0; 4],
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsInitiatorTransferGrain(
    in_initiator: mxlFabricsInitiator,
    in_grainIndex: u64,
    in_startSlice: u16,
    in_endSlice: u16,
) -> mxlStatus {
    guard("mxlFabricsInitiatorTransferGrain", || {
        initiator(in_initiator)?.with(|initiator| {
            Ok(initiator.transfer_grain(in_grainIndex, in_startSlice..in_endSlice)?)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsInitiatorTransferSamples(
    in_initiator: mxlFabricsInitiator,
    in_headIndex: u64,
    in_count: usize,
) -> mxlStatus {
    guard("mxlFabricsInitiatorTransferSamples", || {
        initiator(in_initiator)?
            .with(|initiator| Ok(initiator.transfer_samples(in_headIndex, in_count)?))
    })
}

fn make_progress(handle: mxlFabricsInitiator, timeout_ms: u16) -> Outcome {
    match initiator(handle)?
        .with(|initiator| Ok(initiator.progress(Duration::from_millis(timeout_ms.into()))?))?
    {
        Progress::Done => Ok(()),
        Progress::NoTargets => Err(Failure::fixed(MXL_ERR_INTERRUPTED, "no target is left")),
        _ => Err(Failure::fixed(
            MXL_ERR_NOT_READY,
            "a target is still connecting, or a transfer is on its way",
        )),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsInitiatorMakeProgressNonBlocking(
    in_initiator: mxlFabricsInitiator,
) -> mxlStatus {
    guard("mxlFabricsInitiatorMakeProgressNonBlocking", || {
        make_progress(in_initiator, 0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsInitiatorMakeProgressBlocking(
    in_initiator: mxlFabricsInitiator,
    in_timeoutMs: u16,
) -> mxlStatus {
    guard("mxlFabricsInitiatorMakeProgressBlocking", || {
        make_progress(in_initiator, in_timeoutMs)
    })
}
