//! Loads libfabric and resolves its few exported functions. The rest is dispatched through tables.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fmt, io, mem, ptr};

use parking_lot::RwLock;

use crate::signals::preserving_handlers;
use crate::sys::{self, fi_fabric_attr, fi_info, fid, fid_fabric};
use crate::{Error, Result};

/// How the path of a further copy of libfabric starts.
pub(crate) const COPIES: &str = "/proc/self/fd/";

const MAX_COPIES: u32 = 64;

/// The copy that new queries go to.
static CURRENT: LazyLock<std::result::Result<RwLock<&Library>, String>> = LazyLock::new(|| {
    let path = env::var_os("GRAINLINE_LIBFABRIC").filter(|path| !path.is_empty());
    load(path.unwrap_or("libfabric.so.1".into()).into_vec()).map(RwLock::new)
});

/// A libfabric release: its first and second number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16, pub u16);

impl Version {
    const OLDEST: Self = Self(1, 17);
    /// The first that can register memory by its dma-buf descriptor.
    pub const DMA_BUF: Self = Self(1, 20);
    const RESCAN: Self = Self(2, 2);

    /// The API version to ask this release for: the newest that our structures describe.
    pub(crate) fn api(self) -> u32 {
        let Self(major, minor) = if self >= Self::DMA_BUF {
            Self::DMA_BUF
        } else {
            Self::OLDEST
        };
        u32::from(major) << 16 | u32::from(minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

type Text = *const c_char;
type Any = *mut c_void;

pub(crate) struct Library {
    pub version: Version,
    pub getinfo:
        unsafe extern "C" fn(u32, Text, Text, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Any) -> c_int,
    pub open: unsafe extern "C" fn(u32, Text, Any, usize, u64, *mut *mut fid, Any) -> c_int,
    pub strerror: unsafe extern "C" fn(c_int) -> Text,
}

impl Library {
    /// A query that is made for its effect on the providers.
    fn query_all(&self, flags: u64) {
        let (mut found, api, none) = (ptr::null_mut(), self.version.api(), ptr::null());
        // SAFETY: all arguments may be null, and the list is ours to free.
        unsafe {
            (self.getinfo)(api, none, none, flags, ptr::null(), &mut found);
            (self.freeinfo)(found);
        }
    }
}

/// Loads libfabric if need be, and gives its version.
pub fn version() -> Result<Version> {
    Ok(library()?.version)
}

/// Makes later queries see the RDMA adapters and addresses that have come since the first.
///
/// Before 2.2 libfabric looks only once, so this loads another copy of it, which stays for good.
pub fn rescan() -> Result<()> {
    let library = library()?;
    if library.version >= Version::RESCAN {
        library.query_all(sys::FI_RESCAN);
    } else if let Ok(current) = &*CURRENT {
        let path = copy_of(library).map_err(|error| error.to_string());
        *current.write() = (path.and_then(|path| load(path.into())))
            .map_err(|reason| Error::NotInstalled { reason })?;
    }
    Ok(())
}

/// The loader takes each file once, and knows it by its path too. So the descriptor stays open.
fn copy_of(library: &Library) -> io::Result<String> {
    static MADE: AtomicU32 = AtomicU32::new(0);
    if MADE.fetch_add(1, Ordering::Relaxed) >= MAX_COPIES {
        let reason = format!("it has been loaded again {MAX_COPIES} times; restart the program");
        return Err(io::Error::other(reason));
    }
    let mut original = File::open(object_at(library.getinfo as usize).unwrap_or_default())?;
    // SAFETY: the name is a C string, and a new descriptor has no other owner.
    let mut copy = match unsafe { libc::memfd_create(c"libfabric".as_ptr(), libc::MFD_CLOEXEC) } {
        ..0 => return Err(io::Error::last_os_error()),
        // SAFETY: as above.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    io::copy(&mut original, &mut copy)?;
    Ok(format!("{COPIES}{}", copy.into_raw_fd()))
}

/// The path of the shared object that holds `address`.
pub(crate) fn object_at(address: usize) -> Option<String> {
    // SAFETY: `dladdr` takes any address. On success the name is a C string of the loader's.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut object) != 0)
            .then(|| crate::info::text(object.dli_fname).to_owned())
    }
}

pub(crate) fn library() -> Result<&'static Library> {
    match &*CURRENT {
        Ok(current) => Ok(*current.read()),
        Err(reason) => Err(Error::NotInstalled {
            reason: reason.clone(),
        }),
    }
}

fn load(path: Vec<u8>) -> std::result::Result<&'static Library, String> {
    let path = CString::new(path).map_err(|error| error.to_string())?;
    // SAFETY: the path is a C string, and the library is never unloaded. Each symbol's version
    // fixes its signature and the layout of `fi_info`.
    preserving_handlers(|| unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        if handle.is_null() {
            return Err(crate::info::text(libc::dlerror()).to_owned());
        }
        let number = symbol::<extern "C" fn() -> u32>(handle, c"fi_version", c"FABRIC_1.0")?();
        let version = Version((number >> 16) as u16, number as u16);
        if version < Version::OLDEST {
            return Err(format!("found version {version}"));
        }
        let library = Library {
            version,
            getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
            dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
            freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
            fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
            open: symbol(handle, c"fi_open", c"FABRIC_1.5")?,
            strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0")?,
        };
        // The first query initialises the providers, some of which install handlers.
        library.query_all(sys::FI_PROV_ATTR_ONLY);
        Ok(&*Box::leak(Box::new(library)))
    })
}

/// # Safety
/// `handle` comes from `dlopen`, and `F` is the function's pointer type.
unsafe fn symbol<F>(handle: Any, name: &CStr, version: &CStr) -> std::result::Result<F, String> {
    // SAFETY: both names are C strings.
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    if address.is_null() {
        return Err(format!("it lacks {name:?} of {version:?}"));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}
