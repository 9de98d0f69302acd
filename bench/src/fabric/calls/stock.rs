//! Another `libmxl-fabrics.so`, driven through its C calls.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use grainline::FlowId;

use super::{Receiving, Sending, WAIT_MS};

const OK: u32 = 0;
const NOT_READY: u32 = 1029;

type Handle = *mut c_void;
type Text = *const c_char;

/// The fabrics library, and the core one beside it.
static LIBRARIES: OnceLock<[libloading::Library; 2]> = OnceLock::new();

/// Loads the peer. Call it before anything starts a thread or loads libfabric: both libraries then
/// use the libfabric that the peer brings.
pub fn load(path: &Path) -> Result<()> {
    // With no slash in it, the loader would search for the name.
    let path = std::path::absolute(path)?;
    // Stock MXL logs to standard output, which carries our report and our workers' messages.
    // SAFETY: the process has one thread.
    unsafe { std::env::set_var("MXL_LOG_LEVEL", "off") };
    let open = |path: &Path| {
        // SAFETY: the user asked for these libraries' initialisers to run.
        unsafe { libloading::Library::new(path) }.with_context(|| format!("cannot load {path:?}"))
    };
    let libraries = [open(&path)?, open(&path.with_file_name("libmxl.so.1"))?];
    LIBRARIES.get_or_init(|| libraries);
    Ok(())
}

/// Calls a function of the peer. Each call site looks its
/// function up once, so that the peer is not charged for that.
macro_rules! call {
    ($name:ident($($value:expr => $type:ty),*) -> $result:ty) => {{
        static FUNCTION: OnceLock<Option<unsafe extern "C" fn($($type),*) -> $result>> = OnceLock::new();
        // SAFETY: each use states the function's type as MXL's headers do, and passes live handles
        // and pointers to values that outlast the call.
        let function = FUNCTION.get_or_init(|| LIBRARIES.get()?.iter().find_map(|library| Some(*unsafe { library.get(stringify!($name).as_bytes()) }.ok()?)));
        // SAFETY: as above.
        function.map(|function| unsafe { function($($value),*) }).context(concat!("the peer has no ", stringify!($name)))
    }};
    // Whether it succeeded; being not ready is no error.
    ($name:ident($($value:expr => $type:ty),*)) => {
        call!($name($($value => $type),*) -> u32).and_then(|status| match status {
            OK | NOT_READY => Ok(status == OK),
            _ => bail!("the peer's {} gave status {status}", stringify!($name)),
        })
    };
}

/// Both `mxlFabricsTargetConfig` and `mxlFabricsInitiatorConfig`.
#[repr(C)]
struct Setup {
    version: u64,
    interface_version: u32,
    provider: u32,
    caps: [u64; 3],
    address: [Text; 2],
    attributes: Text,
    flow: Handle,
}

impl Setup {
    fn tcp_loopback(flow: Handle) -> Self {
        const BLOCKING_REMOTE_WRITE: u64 = 3;
        Self {
            version: 0,
            interface_version: 0,
            provider: 1,
            caps: [0, BLOCKING_REMOTE_WRITE, u64::MAX],
            address: [c"127.0.0.1".as_ptr(), null()],
            attributes: null(),
            flow,
        }
    }
}

/// A target with its writer, or an initiator with its reader.
pub struct End {
    instance: Handle,
    fabrics: Handle,
    flow: Handle,
    end: Handle,
    grain: Box<[u64; 512]>,
}

impl End {
    fn open(domain: &Path) -> Result<Self> {
        let path = CString::new(domain.as_os_str().as_bytes())?;
        let instance = call!(mxlCreateInstance(path.as_ptr() => Text, null() => Text) -> Handle)?;
        let mut this = Self {
            instance,
            fabrics: null_mut(),
            flow: null_mut(),
            end: null_mut(),
            grain: Box::new([0; 512]),
        };
        call!(mxlFabricsCreateInstance(instance => Handle, null() => Text, &mut this.fabrics => *mut Handle))?;
        Ok(this)
    }

    /// Joins the flow, and gives the target's information too.
    pub fn target(domain: &Path, definition: &str) -> Result<(Self, String)> {
        let (mut this, definition, mut info) =
            (Self::open(domain)?, CString::new(definition)?, null_mut());
        call!(mxlCreateFlowWriter(
            this.instance => Handle, definition.as_ptr() => Text, null() => Text,
            &mut this.flow => *mut Handle, null_mut() => Handle, null_mut() => Handle
        ))?;
        call!(mxlFabricsCreateTarget(this.fabrics => Handle, &mut this.end => *mut Handle))?;
        let setup = Setup::tcp_loopback(this.flow);
        call!(mxlFabricsTargetSetup(this.end => Handle, &setup => *const Setup, null() => Text, &mut info => *mut Handle))?;
        let mut text = vec![0u8; 1 << 16];
        let mut size = text.len();
        call!(mxlFabricsTargetInfoToString(info => Handle, text.as_mut_ptr() => *mut u8, &mut size => *mut usize))?;
        call!(mxlFabricsFreeTargetInfo(info => Handle))?;
        Ok((
            this,
            CStr::from_bytes_until_nul(&text)?.to_str()?.to_owned(),
        ))
    }

    pub fn initiator(domain: &Path, flow: FlowId, target: &str) -> Result<Self> {
        let (mut this, mut info) = (Self::open(domain)?, null_mut());
        let (flow, target) = (CString::new(flow.to_string())?, CString::new(target)?);
        call!(mxlCreateFlowReader(this.instance => Handle, flow.as_ptr() => Text, null() => Text, &mut this.flow => *mut Handle))?;
        call!(mxlFabricsCreateInitiator(this.fabrics => Handle, &mut this.end => *mut Handle))?;
        let setup = Setup::tcp_loopback(this.flow);
        call!(mxlFabricsInitiatorSetup(this.end => Handle, &setup => *const Setup, null() => Text))?;
        call!(mxlFabricsTargetInfoFromString(target.as_ptr() => Text, &mut info => *mut Handle))?;
        call!(mxlFabricsInitiatorAddTarget(this.end => Handle, info => Handle))?;
        call!(mxlFabricsFreeTargetInfo(info => Handle))?;
        Ok(this)
    }
}

impl Sending for End {
    fn transfer(&mut self, index: u64, slices: u16) -> Result<()> {
        while !call!(mxlFabricsInitiatorTransferGrain(self.end => Handle, index => u64, 0 => u16, slices => u16))?
        {
            self.progress()?;
        }
        Ok(())
    }

    fn progress(&mut self) -> Result<bool> {
        call!(mxlFabricsInitiatorMakeProgressBlocking(self.end => Handle, WAIT_MS => u16))
    }
}

impl Receiving for End {
    fn commit_next(&mut self) -> Result<Option<u64>> {
        let (mut index, mut payload, grain) = (0, null_mut(), self.grain.as_mut_ptr());
        if !call!(mxlFabricsTargetReadGrain(self.end => Handle, WAIT_MS => u16, &mut index => *mut u64))?
        {
            return Ok(None);
        }
        call!(mxlFlowWriterOpenGrain(self.flow => Handle, index => u64, grain => *mut u64, &mut payload => *mut Handle))?;
        call!(mxlFlowWriterCommitGrain(self.flow => Handle, grain => *mut u64))?;
        Ok(Some(index))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        // Each frees all that was made through it. A failure here spoils no measurement.
        let _ = call!(mxlFabricsDestroyInstance(self.fabrics => Handle));
        let _ = call!(mxlDestroyInstance(self.instance => Handle));
    }
}
