//! Providers and target information as strings.

use std::ffi::c_char;

use grainline_fabric::Provider;

use super::config::{MXL_FABRICS_PROVIDER_ANY, code_of, mxlFabricsProvider, provider_of};
use super::handles::{NO_TARGET_INFO, TARGET_INFOS, mxlFabricsTargetInfo, target_info};
use crate::error::{Failure, Outcome, guard};
use crate::pointer::{self, Out};
use crate::status::*;

/// Without a buffer it stores the size needed. With one, it leaves the size alone.
///
/// # Safety
/// `size` is NULL or valid, and `buffer` is NULL or has room for `*size` bytes.
unsafe fn hand_over(text: &str, buffer: *mut c_char, size: *mut usize) -> Outcome {
    let needed = text.len() + 1;
    // SAFETY: passed on to the caller. The copy fits, by the comparison before it.
    unsafe {
        if buffer.is_null() {
            Out::new(size, "in_stringSize")?.write(needed);
        } else if *pointer::input(size, "in_stringSize")? < needed {
            return Err(Failure::new(
                MXL_ERR_STRLEN,
                format_args!("the buffer needs {needed} bytes"),
            ));
        } else {
            buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            buffer.add(text.len()).write(0);
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsProviderFromString(
    in_string: *const c_char,
    out_provider: *mut mxlFabricsProvider,
) -> mxlStatus {
    guard("mxlFabricsProviderFromString", || {
        // SAFETY: the crate's contract for pointers.
        let (name, out) = unsafe {
            (
                pointer::text(in_string, "in_string")?,
                Out::new(out_provider, "out_provider")?,
            )
        };
        out.write(match name {
            "any" => MXL_FABRICS_PROVIDER_ANY,
            _ => code_of(
                name.parse()
                    .map_err(|error| Failure::new(MXL_ERR_INVALID_ARG, error))?,
            ),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsProviderToString(
    in_provider: mxlFabricsProvider,
    out_string: *mut c_char,
    in_stringSize: *mut usize,
) -> mxlStatus {
    guard("mxlFabricsProviderToString", || {
        let name = provider_of(in_provider)?.map_or("any", Provider::as_str);
        // SAFETY: the crate's contract for pointers.
        unsafe { hand_over(name, out_string, in_stringSize) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetInfoToString(
    in_targetInfo: mxlFabricsTargetInfo,
    out_string: *mut c_char,
    in_stringSize: *mut usize,
) -> mxlStatus {
    guard("mxlFabricsTargetInfoToString", || {
        let json = target_info(in_targetInfo)?.to_json();
        // SAFETY: the crate's contract for pointers.
        unsafe { hand_over(&json, out_string, in_stringSize) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsTargetInfoFromString(
    in_string: *const c_char,
    out_targetInfo: *mut mxlFabricsTargetInfo,
) -> mxlStatus {
    guard("mxlFabricsTargetInfoFromString", || {
        // SAFETY: the crate's contract for pointers.
        let (json, out) = unsafe {
            (
                pointer::text(in_string, "in_string")?,
                Out::new(out_targetInfo, "out_targetInfo")?,
            )
        };
        out.write(TARGET_INFOS.insert(json.parse()?)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsFreeTargetInfo(in_info: mxlFabricsTargetInfo) -> mxlStatus {
    guard("mxlFabricsFreeTargetInfo", || {
        TARGET_INFOS.remove(in_info).map(drop).ok_or(NO_TARGET_INFO)
    })
}
