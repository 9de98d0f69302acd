//! Loads libfabric and resolves its few exported functions. The rest is dispatched through tables.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::{env, fmt, fs, mem, ptr};

use crate::signals::{guarding_handlers, preserving_handlers};
use crate::sys::{fi_fabric_attr, fi_info, fid_fabric};
use crate::{Error, Result};

/// A libfabric release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The first number.
    pub major: u16,
    /// The second number.
    pub minor: u16,
}

impl Version {
    const OLDEST: Self = Self {
        major: 1,
        minor: 17,
    };
    const DMA_BUF: Self = Self {
        major: 1,
        minor: 20,
    };

    /// Whether this release can register memory by its dma-buf descriptor.
    pub fn has_dma_buf(self) -> bool {
        self >= Self::DMA_BUF
    }

    /// The API version to ask this release for: the newest that our structures describe.
    pub(crate) fn api(self) -> u32 {
        let api = if self.has_dma_buf() {
            Self::DMA_BUF
        } else {
            Self::OLDEST
        };
        u32::from(api.major) << 16 | u32::from(api.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

pub(crate) struct Library {
    pub version: Version,
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// Loads libfabric if need be, and gives its version.
pub fn version() -> Result<Version> {
    Ok(library()?.version)
}

/// libfabric's text for a positive `FI_E*` value.
pub fn describe_code(code: i32) -> &'static str {
    const UNKNOWN: &str = "unknown error";
    // For numbers that it does not know, the C library reuses one buffer.
    let known = (0..=libc::EHWPOISON).contains(&code) || code >= crate::sys::FI_ERRNO_OFFSET;
    let (true, Ok(library)) = (known, library()) else {
        return UNKNOWN;
    };
    // SAFETY: for these values `fi_strerror` returns a static C string.
    unsafe { CStr::from_ptr((library.strerror)(code)) }
        .to_str()
        .unwrap_or(UNKNOWN)
}

pub(crate) fn failure(call: &'static str, code: i32) -> Error {
    Error::Call {
        call,
        code,
        description: describe_code(code),
    }
}

/// Turns a negative return value into an error.
pub(crate) fn check(call: &'static str, status: impl TryInto<i64>) -> Result<usize> {
    let status = status.try_into().unwrap_or(i64::MAX);
    usize::try_from(status).map_err(|_| failure(call, -status as i32))
}

pub(crate) fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<std::result::Result<Library, String>> = OnceLock::new();
    LIBRARY
        .get_or_init(load)
        .as_ref()
        .map_err(|reason| Error::NotInstalled {
            reason: reason.clone(),
        })
}

fn load() -> std::result::Result<Library, String> {
    let path = env::var_os("GRAINLINE_LIBFABRIC").filter(|path| !path.is_empty());
    let path = CString::new(path.unwrap_or_else(|| "libfabric.so.1".into()).into_vec())
        .map_err(|error| error.to_string())?;
    disable_registration_cache();

    // SAFETY: the path is a C string, and the library is never unloaded.
    let handle = guarding_handlers(|| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) });
    if handle.is_null() {
        // SAFETY: after a failed `dlopen`, `dlerror` returns this thread's message.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }
            .to_string_lossy()
            .into_owned());
    }

    // SAFETY: each symbol version fixes the signature and the layout of `fi_info` used here.
    unsafe {
        let number =
            symbol::<unsafe extern "C" fn() -> u32>(handle, c"fi_version", c"FABRIC_1.0")?();
        let version = Version {
            major: (number >> 16) as u16,
            minor: number as u16,
        };
        if version < Version::OLDEST {
            return Err(format!("found version {version}"));
        }
        let library = Library {
            version,
            getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
            dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
            freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
            fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
            strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0")?,
        };
        // The first query initialises the providers, some of which install handlers.
        let mut providers = ptr::null_mut();
        let flags = crate::sys::FI_PROV_ATTR_ONLY;
        preserving_handlers(|| {
            (library.getinfo)(
                version.api(),
                ptr::null(),
                ptr::null(),
                flags,
                ptr::null(),
                &mut providers,
            )
        });
        (library.freeinfo)(providers);
        Ok(library)
    }
}

/// The cache registers all memory for remote reads, writes and atomics, whatever was asked for,
/// and keeps keys alive after they are closed. Only the environment can turn it off, and only
/// RDMA devices use it.
fn disable_registration_cache() {
    const VARIABLE: &str = "FI_MR_CACHE_MAX_COUNT";
    let has_devices =
        fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some());
    if has_devices && env::var_os(VARIABLE).is_none() {
        // SAFETY: Rust's own readers take the same lock. A C thread that reads the environment at
        // this instant is a risk that we document, and that the program avoids by setting the
        // variable itself.
        unsafe { env::set_var(VARIABLE, "0") };
    }
}

/// # Safety
/// `handle` comes from `dlopen`, and `F` is the function's pointer type.
unsafe fn symbol<F>(
    handle: *mut c_void,
    name: &CStr,
    version: &CStr,
) -> std::result::Result<F, String> {
    // SAFETY: both names are C strings.
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    if address.is_null() {
        return Err(format!(
            "it lacks {}@{}",
            name.to_string_lossy(),
            version.to_string_lossy()
        ));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}
