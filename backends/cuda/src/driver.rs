//! Starting the driver, its errors and its devices.

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use grainline_backend::{DeviceInfo, Driver, Failure, Interface, Result, Status, Text};

/// CUDA 12.0, which the kernels were compiled with.
const OLDEST_DRIVER: i32 = 12_000;

/// Calls a driver function, and names it in the error. Needs an `unsafe` block around it.
macro_rules! cuda {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(crate) use cuda;

pub(crate) fn check(function: &str, result: CUresult) -> Result<()> {
    let status = match result {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Status::OUT_OF_MEMORY,
        CUresult::CUDA_ERROR_NO_DEVICE => Status::NO_DEVICE,
        CUresult::CUDA_ERROR_NOT_SUPPORTED => Status::UNSUPPORTED,
        _ => Status::FAILED,
    };
    Err(Failure::new(
        status,
        format!("{function} returned {result:?}"),
    ))
}

/// Calls a driver function whose first argument receives a number or a handle, and gives that.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = Default::default();
        $crate::driver::cuda!($function(&mut result, $($argument),*)).map(|()| result)
    }};
}
pub(crate) use get;

pub(crate) fn open() -> Result<Driver> {
    let no_driver = |message: String| Failure::new(Status::NO_DRIVER, message);
    // SAFETY: this loads the driver's library, whose initialisers ask nothing of us.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_driver(
            "libcuda.so.1 was not found; install the NVIDIA driver, or give this container a GPU"
                .into(),
        ));
    }
    // SAFETY: the library is present.
    let started = unsafe { cuda!(cuInit(0)).and(get!(cuDriverGetVersion())) };
    let version = started.map_err(|Failure { status, message }| match status {
        Status::NO_DEVICE => Failure::new(
            status,
            message + "; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        ),
        _ => no_driver(message + "; check nvidia-smi"),
    })?;
    let description = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(no_driver(format!(
            "the driver supports {description}, and 12.0 is needed; install driver 525 or later"
        )));
    }
    Ok(Driver {
        // SAFETY: the driver has started.
        devices: unsafe { get!(cuDeviceGetCount()) }? as u32,
        description: Text::new(&description),
    })
}

pub(crate) fn handle(device: u32) -> Result<sys::CUdevice> {
    // SAFETY: the driver checks the ordinal.
    unsafe { get!(cuDeviceGet(device as i32)) }
}

/// An attribute of a device. One that the driver has not heard of is 0.
pub(crate) fn attribute(device: u32, attribute: Attribute) -> i32 {
    // SAFETY: the driver checks both arguments.
    let asked =
        handle(device).and_then(|handle| unsafe { get!(cuDeviceGetAttribute(attribute, handle)) });
    asked.unwrap_or(0)
}

pub(crate) fn describe(device: u32) -> Result<DeviceInfo> {
    let handle = handle(device)?;
    let (mut uuid, mut name) = (sys::CUuuid { bytes: [0; 16] }, Text::new(""));
    // SAFETY: the results go to locals, and the name's length is given.
    let memory = unsafe {
        cuda!(cuDeviceGetUuid_v2(&mut uuid, handle))?;
        cuda!(cuDeviceGetName(
            name.0.as_mut_ptr().cast(),
            name.0.len() as i32,
            handle
        ))?;
        get!(cuDeviceTotalMem_v2(handle))?
    };
    let has = |name| attribute(device, name) != 0;
    let mut features = 0;
    if has(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)
        && has(Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
    {
        features |= DeviceInfo::SHARES_DESCRIPTORS;
    }
    if has(Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) {
        features |= DeviceInfo::EXPORTS_DMA_BUF;
    }
    Ok(DeviceInfo {
        uuid: uuid.bytes.map(|byte| byte.to_ne_bytes()[0]),
        memory: memory as u64,
        interface: Interface::CUDA,
        features,
        name,
    })
}
