//! The table, and the Rust trait that mirrors it. One list defines both, so they cannot drift.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::{MaybeUninit, offset_of};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::ABI_VERSION;
use crate::types::*;

/// Why a call failed.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The kind of failure.
    pub status: Status,
    /// The cause and, where there is one, the remedy.
    pub message: String,
}

impl Failure {
    /// A failure with its explanation.
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }
}

/// The result of a [`Backend`] function.
pub type Result<T> = std::result::Result<T, Failure>;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

extern "C" fn last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|text| text.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// Runs a backend function so that neither an error nor a panic crosses the C boundary.
fn guarded(call: impl FnOnce() -> Result<()>) -> Status {
    let failure = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return Status::OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Failure::new(Status::FAILED, format!("the backend panicked: {text}"))
        }
    };
    let message = CString::new(failure.message.replace('\0', " ")).unwrap_or_default();
    // A thread that is ending has no use for the text.
    let _ = LAST_ERROR.try_with(|text| text.replace(message));
    failure.status
}

fn too_old(function: &str) -> Failure {
    Failure::new(
        Status::UNSUPPORTED,
        format!("the backend has no `{function}`"),
    )
}

impl Table {
    /// Bytes in the table of the first release, which every backend fills.
    pub const REQUIRED_SIZE: usize = offset_of!(Self, access);

    /// Copies a backend's table of this version. Appended functions that it lacks become `None`.
    ///
    /// # Safety
    /// `table` points to as many bytes as its `size` says, and its functions stay loaded.
    pub unsafe fn read(table: *const Self) -> std::result::Result<Self, String> {
        // SAFETY: every version of the table starts with its version and size.
        let size = unsafe { table.cast::<[u32; 2]>().read() }[1] as usize;
        let needed = Self::REQUIRED_SIZE;
        if size < needed {
            return Err(format!("its table has {size} bytes of the {needed} needed"));
        }
        let mut words = [0usize; size_of::<Self>() / size_of::<usize>()];
        let given = (size / size_of::<usize>()).min(words.len());
        // SAFETY: both have that many words.
        unsafe { table.cast::<usize>().copy_to(words.as_mut_ptr(), given) };
        if words[..needed / size_of::<usize>()].contains(&0) {
            return Err("its table lacks a function".into());
        }
        // SAFETY: only optional members are null, and the rest are the backend's functions.
        Ok(unsafe { words.as_ptr().cast::<Self>().read() })
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == Status::OK {
            return Ok(());
        }
        // SAFETY: the backend returns null or a string that lasts until this thread's next failure.
        let text = unsafe {
            (self.last_error)()
                .as_ref()
                .map(|text| CStr::from_ptr(text))
        };
        Err(Failure::new(
            status,
            text.unwrap_or(c"no cause given").to_string_lossy(),
        ))
    }
}

/// The table's entry for one function of backend `B`.
macro_rules! entry {
    ($name:ident($($argument:ident: $type:ty),*) $(-> $out:ident: $result:ty)?) => {{
        unsafe extern "C" fn entry<B: Backend>($($argument: $type,)* $($out: *mut $result)?) -> Status {
            guarded(|| {
                // SAFETY: the table's caller makes the promises that the trait asks for.
                let _value = unsafe { B::$name($($argument),*) }?;
                $(
                    // SAFETY: the table's caller passes room for the result.
                    unsafe { $out.write(_value) };
                )?
                Ok(())
            })
        }
        entry::<B>
    }};
}

/// The method that calls one function of a table.
macro_rules! method {
    ($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) $(-> $out:ident: $result:ty)?) => {
        $(#[$doc])*
        ///
        /// # Safety
        /// See [`Backend`].
        #[allow(unused_parens)]
        pub unsafe fn $name(&self, $($argument: $type),*) -> Result<($($result)?)> {
            let function: Option<unsafe extern "C" fn($($type,)* $(*mut $result)?) -> Status> = self.$name.into();
            let function = function.ok_or_else(|| too_old(stringify!($name)))?;
            $(let mut $out = MaybeUninit::<$result>::zeroed();)?
            // SAFETY: the caller's promise; on success the backend has written the result.
            unsafe {
                self.check(function($($argument,)* $($out.as_mut_ptr())?))?;
                Ok(($($out.assume_init())?))
            }
        }
    };
}

macro_rules! functions {
    (
        $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $out:ident: $result:ty)?;)*
        optional:
        $($(#[$o_doc:meta])* fn $o_name:ident($($o_argument:ident: $o_type:ty),*) $(-> $o_out:ident: $o_result:ty)?;)*
    ) => {
        /// What a backend exports. Each function returns a [`Status`], and writes its result
        /// through its last argument only on success. The methods of the same names call them.
        #[repr(C)]
        pub struct Table {
            /// [`ABI_VERSION`]. This member stays first in every version.
            pub version: u32,
            /// The size of this structure in the backend.
            pub size: u32,
            /// Explains the calling thread's last failure; valid until its next one.
            pub last_error: unsafe extern "C" fn() -> *const c_char,
            $($(#[$doc])* pub $name: unsafe extern "C" fn($($type,)* $(*mut $result)?) -> Status,)*
            $($(#[$o_doc])* pub $o_name: Option<unsafe extern "C" fn($($o_type,)* $(*mut $o_result)?) -> Status>,)*
        }

        /// A backend written in Rust. The provided functions return [`Status::UNSUPPORTED`].
        ///
        /// All functions are unsafe for one reason: the caller vouches that ordinals are in range,
        /// that ids, streams and events came from this backend and are alive, and that addresses
        /// stay valid until the work on them is done.
        #[allow(clippy::missing_safety_doc, unused_parens, unused_variables)]
        pub trait Backend {
            $($(#[$doc])* unsafe fn $name($($argument: $type),*) -> Result<($($result)?)>;)*
            $($(#[$o_doc])* unsafe fn $o_name($($o_argument: $o_type),*) -> Result<($($o_result)?)> {
                Err(too_old(stringify!($o_name)))
            })*
        }

        impl Table {
            /// The table that calls `B`.
            pub const fn of<B: Backend>() -> Self {
                Self {
                    version: ABI_VERSION,
                    size: size_of::<Self>() as u32,
                    last_error,
                    $($name: entry!($name($($argument: $type),*) $(-> $out: $result)?),)*
                    $($o_name: Some(entry!($o_name($($o_argument: $o_type),*) $(-> $o_out: $o_result)?)),)*
                }
            }

            /// Each function's name and offset, for checking bindings in other languages.
            pub const OFFSETS: &[(&str, usize)] = &[
                $((stringify!($name), offset_of!(Self, $name)),)*
                $((stringify!($o_name), offset_of!(Self, $o_name)),)*
            ];

            $(method!($(#[$doc])* $name($($argument: $type),*) $(-> $out: $result)?);)*
            $(method!($(#[$o_doc])* $o_name($($o_argument: $o_type),*) $(-> $o_out: $o_result)?);)*
        }
    };
}

functions! {
    /// Starts the driver. Called before anything else, and perhaps again later.
    fn open() -> driver: Driver;
    /// Describes a device, without taking any of its memory.
    fn describe(device: u32) -> info: DeviceInfo;
    /// The bytes of a device's memory that no process uses.
    fn free_memory(device: u32) -> bytes: u64;
    /// Whether work on `device` can reach the memory of `peer`.
    fn can_access(device: u32, peer: u32) -> reachable: bool;
    /// The device that holds an address, whichever devices it is mapped for.
    fn device_of(address: u64) -> device: u32;
    /// The vendor's handle of the context that the backend uses on a device.
    fn context(device: u32) -> context: u64;
    /// Makes that context current on this thread, until `leave`.
    fn enter(device: u32);
    /// Undoes this thread's latest `enter`.
    fn leave();

    /// Allocates device memory, with any contents.
    fn allocate(device: u32, sharing: Sharing, len: u64) -> memory: Memory;
    /// Drops a reference. Memory is freed or unmapped with the last one in the process.
    fn release(id: u64);
    /// Shares the allocation that holds a range, whoever made it.
    fn export_handle(device: u32, address: u64, len: u64) -> export: Export;
    /// Makes an exported allocation reachable from `device`, in its exporter's process as well.
    fn import_handle(device: u32, handle: &[u8; HANDLE_LEN]) -> memory: Memory;
    /// A new close-on-exec descriptor for memory allocated with [`Sharing::DESCRIPTOR`].
    fn export_descriptor(id: u64) -> fd: i32;
    /// Maps a descriptor for `device`. `len` is the exporter's [`Memory::len`]. The caller keeps
    /// the descriptor.
    fn import_descriptor(device: u32, fd: i32, len: u64, writable: bool) -> memory: Memory;
    /// Describes a range as a dma-buf.
    fn dma_buf(device: u32, address: u64, len: u64) -> dma_buf: DmaBuf;
    /// Registers host memory for fast asynchronous copies, until the id is released. A range may
    /// be pinned several times.
    fn pin(device: u32, address: u64, len: u64, writable: bool) -> id: u64;

    /// Makes a stream that does not wait for the default stream.
    fn create_stream(device: u32) -> handle: u64;
    /// Destroys a stream. Its queued work still runs.
    fn destroy_stream(stream: Stream);
    /// Waits for a stream's work.
    fn synchronize(stream: Stream);
    /// Makes an event, which is complete until it is recorded.
    fn create_event(device: u32) -> event: u64;
    /// Destroys an event.
    fn destroy_event(device: u32, event: u64);
    /// Makes an event complete when the present work of a stream of any context is.
    fn record_event(stream: Stream, event: u64);
    /// Whether an event is complete. Fails once the device has faulted.
    fn query_event(device: u32, event: u64) -> complete: bool;
    /// Holds back the stream's later work until the event's latest recording is complete.
    fn wait_event(stream: Stream, event: u64);
    /// Queues a store of `value` to eight aligned bytes of pinned host memory. Whoever sees the
    /// value also sees the results of the stream's earlier work.
    fn signal(stream: Stream, address: u64, value: u64);

    /// Queues a copy.
    fn copy(stream: Stream, transfer: &Transfer);
    /// Queues a fill of device memory.
    fn fill(stream: Stream, address: u64, len: u64, byte: u8);
    /// Queues a fold.
    fn fold(stream: Stream, fold: &Fold);
    /// Queues the unpacking of a v210 picture. The packed address is a multiple of 16.
    fn unpack_v210(stream: Stream, picture: &Picture, to: u64, from: u64);
    /// Queues the packing of a v210 picture. The packed address is a multiple of 16.
    fn pack_v210(stream: Stream, picture: &Picture, to: u64, from: u64);

    optional:
    /// What kernels on `device` may do at a device address. Without it, they may do anything to
    /// the memory of that device and of its peers.
    fn access(device: u32, address: u64) -> access: Access;
    /// Queues a copy of which an end belongs to another device than the stream's, with or without
    /// peer access. Without it, `copy` gets those too.
    fn copy_peer(stream: Stream, transfer: &Transfer);
    /// Whether work put on a stream now is recorded into a graph instead of being run.
    fn is_capturing(stream: Stream) -> capturing: bool;
    /// Waits until every device can see what network adapters have finished writing to this one.
    fn flush_remote_writes(device: u32);
    /// The device's place on the PCI bus, such as `0000:3b:00.0`.
    fn pci_address(device: u32) -> address: Text;
    /// The address at which kernels on `device` reach pinned host memory.
    fn map_host(device: u32, address: u64) -> mapped: u64;
    /// Whether a stream has done all its work.
    fn is_idle(stream: Stream) -> idle: bool;
    /// Queues a store of `value` to eight aligned bytes of device memory.
    fn store(stream: Stream, address: u64, value: u64);
    /// Queues the unpacking of a picture, whose address is a multiple of 16, to a tensor.
    fn unpack(stream: Stream, conversion: &Conversion, to: u64, from: u64);
    /// Queues the reverse.
    fn pack(stream: Stream, conversion: &Conversion, to: u64, from: u64);
}
