//! Any `libmxl.so`, loaded by its path.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use grainline::{Definition, FlowId};

use crate::flow::commit_latency::Arrival;

pub(super) type Status = u32;
pub(super) const OK: Status = 0;
pub(super) const TOO_LATE: Status = 3;
pub(super) const TOO_EARLY: Status = 4;

type Handle = *mut c_void;
type Text = *const c_char;

#[repr(C)]
pub(super) struct GrainInfo {
    before: [u64; 2],
    flags: u32,
    grain_size: u32,
    total_slices: u16,
    valid_slices: u16,
    reserved: [u8; 4068],
}

impl GrainInfo {
    pub fn zeroed() -> Box<Self> {
        // SAFETY: zero is a valid value of every field.
        Box::new(unsafe { std::mem::zeroed() })
    }
}

/// A shared object that stays loaded, since its threads and destructors may outlive our use of it.
pub(super) struct Object(&'static libloading::Library);

impl Object {
    pub fn load(path: &Path) -> Result<Self> {
        // With no slash in it, the loader would search for the name.
        let path = std::path::absolute(path)?;
        // SAFETY: running the library's initialisers is what the user asked for.
        let library = unsafe { libloading::Library::new(&path) }
            .with_context(|| format!("cannot load {path:?}"))?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// # Safety
    /// `F` is the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: passed on to the caller.
        Ok(*unsafe { self.0.get(name.as_bytes()) }?)
    }
}

pub(super) struct Library {
    pub path: PathBuf,
    get_version: unsafe extern "C" fn(*mut [Text; 2]) -> Status,
    create_instance: unsafe extern "C" fn(Text, Text) -> Handle,
    destroy_instance: unsafe extern "C" fn(Handle) -> Status,
    create_writer:
        unsafe extern "C" fn(Handle, Text, Text, *mut Handle, *mut c_void, *mut bool) -> Status,
    release_writer: unsafe extern "C" fn(Handle, Handle) -> Status,
    create_reader: unsafe extern "C" fn(Handle, Text, Text, *mut Handle) -> Status,
    open: unsafe extern "C" fn(Handle, u64, *mut GrainInfo, *mut *mut u8) -> Status,
    commit: unsafe extern "C" fn(Handle, *const GrainInfo) -> Status,
    get: unsafe extern "C" fn(Handle, u64, u64, *mut GrainInfo, *mut *mut u8) -> Status,
    try_get: unsafe extern "C" fn(Handle, u64, *mut GrainInfo, *mut *mut u8) -> Status,
    set_wait_policy: Option<unsafe extern "C" fn(Handle, u32) -> Status>,
}

impl Library {
    pub fn load(path: &Path) -> Result<Self> {
        let object = Object::load(path)?;
        // SAFETY: the fields have the types that MXL's headers and ours give these functions.
        unsafe {
            Ok(Self {
                path: path.to_owned(),
                get_version: object.function("mxlGetVersion")?,
                create_instance: object.function("mxlCreateInstance")?,
                destroy_instance: object.function("mxlDestroyInstance")?,
                create_writer: object.function("mxlCreateFlowWriter")?,
                release_writer: object.function("mxlReleaseFlowWriter")?,
                create_reader: object.function("mxlCreateFlowReader")?,
                open: object.function("mxlFlowWriterOpenGrain")?,
                commit: object.function("mxlFlowWriterCommitGrain")?,
                get: object.function("mxlFlowReaderGetGrain")?,
                try_get: object.function("mxlFlowReaderGetGrainNonBlocking")?,
                set_wait_policy: object.function("mxlFlowReaderSetWaitPolicy").ok(),
            })
        }
    }

    pub fn is_grainline(&self) -> bool {
        self.set_wait_policy.is_some()
    }

    pub fn version(&self) -> Result<String> {
        let mut version = [null(); 2];
        // SAFETY: `mxlVersionType` is eight bytes of numbers and then a pointer to static text.
        unsafe {
            self.check("mxlGetVersion", (self.get_version)(&mut version))?;
            Ok(CStr::from_ptr(version[1]).to_string_lossy().into_owned())
        }
    }

    #[inline]
    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        ensure!(
            status == OK,
            "{call} in {:?} gave status {status}",
            self.path
        );
        Ok(())
    }

    fn instance(&self, domain: &Path) -> Result<Instance<'_>> {
        let path = CString::new(domain.as_os_str().as_bytes())?;
        // SAFETY: a C string, and no options.
        let handle = unsafe { (self.create_instance)(path.as_ptr(), null()) };
        ensure!(
            !handle.is_null(),
            "{:?} cannot open the domain {domain:?}",
            self.path
        );
        Ok(Instance {
            library: self,
            handle,
            grain: GrainInfo::zeroed(),
            payload: null_mut(),
        })
    }

    pub fn writer(&self, domain: &Path, definition: &Definition) -> Result<Writer<'_>> {
        let (instance, json, mut handle) = (
            self.instance(domain)?,
            CString::new(definition.json())?,
            null_mut(),
        );
        // SAFETY: a live instance, a C string, and NULL for what is optional.
        let status = unsafe {
            (self.create_writer)(
                instance.handle,
                json.as_ptr(),
                null(),
                &mut handle,
                null_mut(),
                null_mut(),
            )
        };
        self.check("mxlCreateFlowWriter", status)?;
        Ok(Writer { instance, handle })
    }

    pub fn reader(&self, domain: &Path, flow: FlowId) -> Result<Reader<'_>> {
        let (instance, id, mut handle) = (
            self.instance(domain)?,
            CString::new(flow.to_string())?,
            null_mut(),
        );
        // SAFETY: a live instance, a C string, and no options.
        let status =
            unsafe { (self.create_reader)(instance.handle, id.as_ptr(), null(), &mut handle) };
        self.check("mxlCreateFlowReader", status)?;
        Ok(Reader { instance, handle })
    }
}

/// An instance, and the outputs of its one reader's or writer's latest call.
struct Instance<'a> {
    library: &'a Library,
    handle: Handle,
    grain: Box<GrainInfo>,
    payload: *mut u8,
}

impl Drop for Instance<'_> {
    fn drop(&mut self) {
        // SAFETY: the instance is live, and is not used again.
        unsafe { (self.library.destroy_instance)(self.handle) };
    }
}

pub(super) struct Writer<'a> {
    instance: Instance<'a>,
    handle: Handle,
}

impl Writer<'_> {
    /// Opens a grain, lets `fill` write to its payload, and commits it whole.
    #[inline]
    pub fn write(&mut self, index: u64, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let Instance {
            library,
            grain,
            payload,
            ..
        } = &mut self.instance;
        // SAFETY: a live writer and our own outputs. Nobody else writes this flow's payloads.
        unsafe {
            library.check(
                "mxlFlowWriterOpenGrain",
                (library.open)(self.handle, index, &mut **grain, payload),
            )?;
            grain.valid_slices = grain.total_slices;
            fill(std::slice::from_raw_parts_mut(
                *payload,
                grain.grain_size as usize,
            ));
            library.check(
                "mxlFlowWriterCommitGrain",
                (library.commit)(self.handle, &**grain),
            )
        }
    }
}

impl Drop for Writer<'_> {
    /// Left to the instance, this would make the reference print a warning into our report.
    fn drop(&mut self) {
        // SAFETY: both are live, and the writer is not used again.
        unsafe { (self.instance.library.release_writer)(self.instance.handle, self.handle) };
    }
}

pub(super) struct Reader<'a> {
    instance: Instance<'a>,
    handle: Handle,
}

impl Reader<'_> {
    pub fn set_wait_policy(&self, policy: u32) -> Result<()> {
        let library = self.instance.library;
        let set = library
            .set_wait_policy
            .context("this library has no wait policies")?;
        // SAFETY: a live reader.
        library.check("mxlFlowReaderSetWaitPolicy", unsafe {
            set(self.handle, policy)
        })
    }

    #[inline]
    pub fn try_get(&mut self, index: u64) -> Status {
        let Instance {
            library,
            grain,
            payload,
            ..
        } = &mut self.instance;
        // SAFETY: a live reader and our own outputs.
        unsafe { (library.try_get)(self.handle, index, &mut **grain, payload) }
    }

    /// Waits for a frame and reads it in place. `None` if it has left the ring.
    #[inline]
    pub fn read_frame(&mut self, index: u64, timeout_ns: u64) -> Result<Option<Arrival>> {
        let Instance {
            library,
            grain,
            payload,
            ..
        } = &mut self.instance;
        // SAFETY: a live reader and our own outputs. The payload's bytes are only compared.
        unsafe {
            match (library.get)(self.handle, index, timeout_ns, &mut **grain, payload) {
                TOO_LATE => Ok(None),
                status => library.check("mxlFlowReaderGetGrain", status).map(|()| {
                    let frame = std::slice::from_raw_parts(*payload, grain.grain_size as usize);
                    Arrival::read_frame(frame, index)
                }),
            }
        }
    }
}
