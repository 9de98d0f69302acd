//! External definitions of the inline functions in `dataformat.h`, which C needs when it does not
//! inline them.

use std::ffi::c_int;

use crate::layout::*;

#[unsafe(no_mangle)]
pub extern "C" fn mxlIsDiscreteDataFormat(format: c_int) -> c_int {
    matches!(
        format as mxlDataFormat,
        MXL_DATA_FORMAT_VIDEO | MXL_DATA_FORMAT_DATA
    )
    .into()
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlIsContinuousDataFormat(format: c_int) -> c_int {
    (format as mxlDataFormat == MXL_DATA_FORMAT_AUDIO).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlIsValidDataFormat(format: c_int) -> c_int {
    mxlIsDiscreteDataFormat(format) | mxlIsContinuousDataFormat(format)
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlIsSupportedDataFormat(format: c_int) -> c_int {
    mxlIsValidDataFormat(format)
}
