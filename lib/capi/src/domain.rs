//! Questions about a domain and its flows that need no reader.

use std::ffi::{OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use grainline::FlowState;

use crate::error::{Failure, guard};
use crate::instance::{flow_id, lookup, mxlInstance};
use crate::pointer::{self, Out};
use crate::status::*;

#[repr(C)]
pub struct mxlFlowId {
    text: [c_char; 37],
}

pub type mxlFlowState = c_uint;
const MXL_FLOW_STATE_LIVE: mxlFlowState = 0;
const MXL_FLOW_STATE_STALLED: mxlFlowState = 1;
const MXL_FLOW_STATE_WRITERLESS: mxlFlowState = 2;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlIsTmpFs(path: *const c_char, is_tmpfs: *mut bool) -> mxlStatus {
    guard("mxlIsTmpFs", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (path, is_tmpfs) = unsafe {
            (
                pointer::bytes(path, "in_path")?,
                Out::new(is_tmpfs, "out_isTmpFs")?,
            )
        };
        let path = Path::new(OsStr::from_bytes(path));
        let failure = |error| {
            Failure::new(
                MXL_ERR_UNKNOWN,
                format_args!("cannot examine {path:?}: {error}"),
            )
        };
        is_tmpfs.write(grainline::os::is_tmpfs(path).map_err(failure)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlGarbageCollectFlows(instance: mxlInstance) -> mxlStatus {
    guard("mxlGarbageCollectFlows", || {
        // As in MXL, what cannot be removed does not fail the call.
        match lookup(instance)?.domain().collect_garbage() {
            Ok(collected) => collected
                .failures
                .iter()
                .for_each(|failure| tracing::debug!("{failure}")),
            Err(error) => tracing::warn!("{error}"),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlIsFlowActive(
    instance: mxlInstance,
    id: *const c_char,
    is_active: *mut bool,
) -> mxlStatus {
    guard("mxlIsFlowActive", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (id, is_active) = unsafe { (flow_id(id)?, Out::new(is_active, "isActive")?) };
        let answer = lookup(instance)?.domain().is_active(id);
        is_active.write(
            answer.map_err(|error| Failure::from(error).with_status(MXL_ERR_FLOW_NOT_FOUND))?,
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGetFlowDef(
    instance: mxlInstance,
    id: *const c_char,
    buffer: *mut c_char,
    size: *mut usize,
) -> mxlStatus {
    guard("mxlGetFlowDef", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (id, size) = unsafe { (flow_id(id)?, Out::new(size, "bufferSize")?) };
        let instance = lookup(instance)?;
        let domain = instance.domain();
        let mut text = domain.definition_bytes(id).or_else(|cause| match cause {
            // Programs ask for this before they make a reader, so it too has the node fetch the flow.
            grainline::Error::NotFound { .. } => domain
                .reader(id)
                .and_then(|_| domain.definition_bytes(id))
                .or(Err(cause)),
            cause => Err(cause),
        })?;
        text.push(0);
        // SAFETY: with a buffer, the size is an input too.
        let fits = !buffer.is_null() && unsafe { size.as_ptr().read() } >= text.len();
        size.write(text.len());
        if !fits {
            let reason = format_args!(
                "flow {id}: the definition needs a buffer of {} bytes",
                text.len()
            );
            return Err(Failure::new(MXL_ERR_INVALID_ARG, reason));
        }
        // SAFETY: the caller says that the buffer has this much room.
        unsafe { buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlListFlows(
    instance: mxlInstance,
    ids: *mut mxlFlowId,
    count: *mut usize,
) -> mxlStatus {
    guard("mxlListFlows", || {
        // SAFETY: the crate's contract on pointer arguments.
        let count = unsafe { Out::new(count, "count") }?;
        let flows = lookup(instance)?.domain().flows()?;
        // SAFETY: with an array, the count is an input too.
        let room = (!ids.is_null()).then(|| unsafe { count.as_ptr().read() });
        count.write(flows.len());
        let Some(room) = room else { return Ok(()) };
        if room < flows.len() {
            return Err(Failure::new(
                MXL_ERR_STRLEN,
                format_args!("there are {} flows, and room for {room}", flows.len()),
            ));
        }
        for (position, id) in flows.iter().enumerate() {
            let id = id.to_string();
            let text =
                std::array::from_fn(|at| id.as_bytes().get(at).map_or(0, |&byte| byte as c_char));
            // SAFETY: the caller says that the array has this much room.
            unsafe { ids.add(position).write(mxlFlowId { text }) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGetFlowState(
    instance: mxlInstance,
    id: *const c_char,
    state: *mut mxlFlowState,
) -> mxlStatus {
    guard("mxlGetFlowState", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (id, state) = unsafe { (flow_id(id)?, Out::new(state, "state")?) };
        state.write(match lookup(instance)?.domain().status(id)?.state {
            FlowState::Live => MXL_FLOW_STATE_LIVE,
            FlowState::Writerless => MXL_FLOW_STATE_WRITERLESS,
            _ => MXL_FLOW_STATE_STALLED,
        });
        Ok(())
    })
}
