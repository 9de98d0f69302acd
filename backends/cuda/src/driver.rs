//! Starting the driver, its errors, its devices and their contexts.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use grainline_backend::{DeviceInfo, Driver, Failure, Interface, Result, Status, Stream, Text};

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

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value for each device, made at first use. A failure is not remembered.
pub(crate) struct PerDevice<T> {
    values: OnceLock<Box<[OnceLock<T>]>>,
    making: Mutex<()>,
}

impl<T> PerDevice<T> {
    pub(crate) const fn new() -> Self {
        Self {
            values: OnceLock::new(),
            making: Mutex::new(()),
        }
    }

    pub(crate) fn get(&self, device: u32, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let values = match self.values.get() {
            Some(values) => values,
            None => {
                let empty = (0..device_count()?).map(|_| OnceLock::new()).collect();
                self.values.get_or_init(|| empty)
            }
        };
        let slot = &values[device as usize];
        if let Some(value) = slot.get() {
            return Ok(value);
        }
        let _only_maker = lock(&self.making);
        match slot.get() {
            Some(value) => Ok(value),
            None => make().map(|value| slot.get_or_init(|| value)),
        }
    }
}

pub(crate) fn open() -> Result<Driver> {
    let no_driver = |message: String| Failure::new(Status::NO_DRIVER, message);
    // SAFETY: this loads the driver's library, whose initialisers ask nothing of us.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_driver(
            "libcuda.so.1 was not found; install the NVIDIA driver, or give this container a GPU"
                .into(),
        ));
    }
    let mut version = 0;
    // SAFETY: the library is present, and the result goes to a local.
    let started = unsafe { cuda!(cuInit(0)).and(cuda!(cuDriverGetVersion(&mut version))) };
    match started {
        Err(failure) if failure.status == Status::NO_DEVICE => {
            let message = format!(
                "{}; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                failure.message
            );
            return Err(Failure::new(Status::NO_DEVICE, message));
        }
        Err(failure) => return Err(no_driver(format!("{}; check nvidia-smi", failure.message))),
        Ok(()) => {}
    }
    let description = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(no_driver(format!(
            "the driver supports {description}, and 12.0 is needed; install driver 525 or later"
        )));
    }
    Ok(Driver {
        devices: device_count()?,
        description: Text::new(&description),
    })
}

fn device_count() -> Result<u32> {
    let mut count = 0;
    // SAFETY: the result goes to a local.
    unsafe { cuda!(cuDeviceGetCount(&mut count)) }?;
    Ok(count as u32)
}

pub(crate) fn handle(device: u32) -> Result<sys::CUdevice> {
    let mut handle = 0;
    // SAFETY: the result goes to a local.
    unsafe { cuda!(cuDeviceGet(&mut handle, device as i32)) }?;
    Ok(handle)
}

/// Whether a device has a capability. One that the driver has not heard of is absent.
pub(crate) fn has(device: u32, attribute: Attribute) -> bool {
    let mut value = 0;
    let asked = handle(device).and_then(|handle| {
        // SAFETY: the result goes to a local.
        unsafe { cuda!(cuDeviceGetAttribute(&mut value, attribute, handle)) }
    });
    asked.is_ok() && value != 0
}

pub(crate) fn describe(device: u32) -> Result<DeviceInfo> {
    let handle = handle(device)?;
    let (mut uuid, mut name, mut memory) = (sys::CUuuid { bytes: [0; 16] }, [0u8; 128], 0);
    // SAFETY: the results go to locals, and the name's length is given.
    unsafe {
        cuda!(cuDeviceGetUuid_v2(&mut uuid, handle))?;
        cuda!(cuDeviceGetName(
            name.as_mut_ptr().cast::<c_char>(),
            name.len() as i32,
            handle
        ))?;
        cuda!(cuDeviceTotalMem_v2(&mut memory, handle))?;
    }
    let mut features = 0;
    if has(
        device,
        Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
    ) && has(
        device,
        Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
    ) {
        features |= DeviceInfo::SHARES_DESCRIPTORS;
    }
    if has(device, Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) {
        features |= DeviceInfo::EXPORTS_DMA_BUF;
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or(c"NVIDIA GPU");
    Ok(DeviceInfo {
        uuid: uuid.bytes.map(|byte| byte.to_ne_bytes()[0]),
        memory: memory as u64,
        interface: Interface::CUDA,
        features,
        name: Text::new(&name.to_string_lossy()),
    })
}

pub(crate) fn can_access(device: u32, peer: u32) -> Result<bool> {
    let (device, peer, mut reachable) = (handle(device)?, handle(peer)?, 0);
    // SAFETY: the result goes to a local.
    unsafe { cuda!(cuDeviceCanAccessPeer(&mut reachable, device, peer)) }?;
    Ok(reachable != 0)
}

/// The device's primary context, which the CUDA runtime and the libraries on it also use. It is
/// retained for the life of the process: making one takes a large part of a second.
pub(crate) fn primary_context(device: u32) -> Result<sys::CUcontext> {
    static CONTEXTS: PerDevice<usize> = PerDevice::new();
    let context = CONTEXTS.get(device, || {
        let (handle, mut context) = (handle(device)?, null_mut());
        // SAFETY: the result goes to a local.
        unsafe { cuda!(cuDevicePrimaryCtxRetain(&mut context, handle)) }?;
        Ok(context as usize)
    })?;
    Ok(*context as sys::CUcontext)
}

/// Keeps a context current on this thread, and restores the host program's when dropped.
pub(crate) struct Current(sys::CUcontext);

impl Current {
    pub(crate) fn device(device: u32) -> Result<Self> {
        let context = primary_context(device)?;
        // SAFETY: the context is retained for ever.
        unsafe { cuda!(cuCtxPushCurrent_v2(context)) }?;
        Ok(Self(context))
    }

    /// Enters the context of a stream, which for a caller's stream need not be the primary one.
    ///
    /// # Safety
    /// The stream is alive.
    pub(crate) unsafe fn stream(stream: Stream) -> Result<Self> {
        // These name the default streams of whichever context is current.
        const LAST_SPECIAL_HANDLE: u64 = 2;
        if stream.handle <= LAST_SPECIAL_HANDLE {
            return Self::device(stream.device);
        }
        let mut context = null_mut();
        // SAFETY: the stream is alive, and so its context is.
        unsafe {
            cuda!(cuStreamGetCtx(stream.handle as sys::CUstream, &mut context))?;
            cuda!(cuCtxPushCurrent_v2(context))?;
        }
        Ok(Self(context))
    }

    pub(crate) fn context(&self) -> sys::CUcontext {
        self.0
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // This fails only once the driver has shut down, when no context is left to restore.
        let _ = leave();
    }
}

pub(crate) fn leave() -> Result<()> {
    let mut left = null_mut();
    // SAFETY: the result goes to a local.
    unsafe { cuda!(cuCtxPopCurrent_v2(&mut left)) }
}
