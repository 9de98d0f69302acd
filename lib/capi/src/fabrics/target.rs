//! Setting a target up, and reading from it.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use grainline::Writer;
use grainline_fabric::mxl::{Arrival, Config, Error, Target};
use serde_json::{Map, Value};

use super::config::mxlFabricsInterfaceConfig;
use super::failure::invalid;
use super::handles::{TARGET_INFOS, mxlFabricsTarget, mxlFabricsTargetInfo, target};
use crate::error::{Failure, Outcome, guard};
use crate::pointer::{self, Out};
use crate::status::*;
use crate::writer::{WRITERS, mxlFlowWriter};

#[repr(C)]
pub struct mxlFabricsTargetConfig {
    version: c_int,
    interface: mxlFabricsInterfaceConfig,
    writer: mxlFlowWriter,
}

fn with_options(mut config: Config, options: &str) -> Outcome<Config> {
    if options.is_empty() {
        return Ok(config);
    }
    let not_an_object =
        |error| Error::Invalid(format!("the options are not a JSON object: {error}"));
    let options: Map<String, Value> = serde_json::from_str(options).map_err(not_an_object)?;
    if let Some(depth) = options.get("cqDepth") {
        let depth = depth
            .as_f64()
            .filter(|&depth| depth >= 1.0)
            .ok_or(invalid("`cqDepth` must be a number from 1 up"))?;
        config = config.queue_depth(depth as usize);
    }
    let Some(ours) = options.get("grainline") else {
        return Ok(config);
    };
    let ours = ours
        .as_object()
        .ok_or(invalid("`grainline` must be an object"))?;
    for (key, value) in ours {
        config = match (key.as_str(), value.as_u64(), value.as_bool()) {
            ("lanes", Some(lanes), _) => config.lanes(lanes as usize),
            ("guard", _, Some(guard)) => config.guard(guard),
            ("lanes", ..) => return Err(invalid("`lanes` must be a whole number")),
            ("guard", ..) => return Err(invalid("`guard` must be true or false")),
            _ => return Err(invalid("`grainline` takes only `lanes` and `guard`")),
        };
    }
    Ok(config)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetSetup(
    in_target: mxlFabricsTarget,
    in_config: *const mxlFabricsTargetConfig,
    in_options: *const c_char,
    out_info: *mut mxlFabricsTargetInfo,
) -> mxlStatus {
    guard("mxlFabricsTargetSetup", || {
        // SAFETY: the crate's contract for pointers.
        let (config, options, out) = unsafe {
            (
                pointer::input(in_config, "in_config")?,
                pointer::optional_text(in_options, "in_options")?,
                Out::new(out_info, "out_info")?,
            )
        };
        target(in_target)?.set_up(|| {
            // SAFETY: the crate's contract for pointers.
            let interface = with_options(
                unsafe { config.interface.for_setup() }?,
                options.unwrap_or(""),
            )?;
            let writer = WRITERS
                .get(config.writer)
                .ok_or(invalid("`writer` is not a live writer"))?;
            let target = match &writer.writer {
                Writer::Grains(grains) => Target::for_grains(grains, &interface),
                Writer::Samples(samples) => Target::for_samples(samples, &interface),
            }?;
            out.write(TARGET_INFOS.insert(target.info().clone())?);
            Ok(target)
        })
    })
}

fn receive(handle: mxlFabricsTarget, timeout_ms: u16) -> Outcome<Arrival> {
    let arrival = target(handle)?
        .with(|target| Ok(target.receive(Duration::from_millis(timeout_ms.into()))?))?;
    arrival.ok_or(Failure::fixed(MXL_ERR_NOT_READY, "nothing has arrived"))
}

/// # Safety
/// The crate's contract for pointers.
unsafe fn read_grain(handle: mxlFabricsTarget, timeout_ms: u16, out_index: *mut u64) -> Outcome {
    // SAFETY: passed on to the caller.
    let out = unsafe { Out::new(out_index, "out_grainIndex") }?;
    let Arrival::Grain { index, .. } = receive(handle, timeout_ms)? else {
        return Err(Failure::fixed(
            MXL_ERR_INVALID_STATE,
            "the flow has samples; use mxlFabricsTargetReadSamples",
        ));
    };
    out.write(index);
    Ok(())
}

/// # Safety
/// The crate's contract for pointers.
unsafe fn read_samples(
    handle: mxlFabricsTarget,
    timeout_ms: u16,
    out_end: *mut u64,
    out_count: *mut usize,
) -> Outcome {
    // SAFETY: passed on to the caller.
    let (out_end, out_count) = unsafe {
        (
            Out::new(out_end, "out_headIndex")?,
            Out::new(out_count, "out_count")?,
        )
    };
    let Arrival::Samples { end, count, .. } = receive(handle, timeout_ms)? else {
        return Err(Failure::fixed(
            MXL_ERR_INVALID_STATE,
            "the flow has grains; use mxlFabricsTargetReadGrain",
        ));
    };
    out_end.write(end);
    out_count.write(count);
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetReadGrainNonBlocking(
    in_target: mxlFabricsTarget,
    out_grainIndex: *mut u64,
) -> mxlStatus {
    // SAFETY: the crate's contract for pointers.
    guard("mxlFabricsTargetReadGrainNonBlocking", || unsafe {
        read_grain(in_target, 0, out_grainIndex)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetReadGrain(
    in_target: mxlFabricsTarget,
    in_timeoutMs: u16,
    out_entryIndex: *mut u64,
) -> mxlStatus {
    // SAFETY: the crate's contract for pointers.
    guard("mxlFabricsTargetReadGrain", || unsafe {
        read_grain(in_target, in_timeoutMs, out_entryIndex)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetReadSamplesNonBlocking(
    in_target: mxlFabricsTarget,
    out_headIndex: *mut u64,
    out_count: *mut usize,
) -> mxlStatus {
    // SAFETY: the crate's contract for pointers.
    guard("mxlFabricsTargetReadSamplesNonBlocking", || unsafe {
        read_samples(in_target, 0, out_headIndex, out_count)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetReadSamples(
    in_target: mxlFabricsTarget,
    in_timeoutMs: u16,
    out_headIndex: *mut u64,
    out_count: *mut usize,
) -> mxlStatus {
    // SAFETY: the crate's contract for pointers.
    guard("mxlFabricsTargetReadSamples", || unsafe {
        read_samples(in_target, in_timeoutMs, out_headIndex, out_count)
    })
}
