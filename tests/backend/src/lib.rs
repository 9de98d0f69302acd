//! A payload backend for machines with no GPU. Its Rust API is internal to Grainline's tests.
//!
//! "Device" memory is separate host memory that processes can share, and a stream is a thread, so
//! code that forgets to wait goes wrong here as it would on a GPU. Each device stands for one kind
//! of hardware:
//!
//! | Device | A network adapter can register it | Peer | Shares by descriptor |
//! |---|---|---|---|
//! | 0, 1 | no, and touching its addresses faults | the other | yes |
//! | 2 | yes, as host memory | none | yes |
//! | 3 | yes, as host memory | none | no |
//!
//! All keep CUDA's rules:
//!
//! - A kernel may touch only memory that is mapped for its device. Otherwise its call succeeds, and
//!   the device faults for the rest of the process.
//! - An address names the device that holds the memory, also where it is mapped for a peer.
//! - A plain copy cannot reach memory shared by descriptor that is mapped for another device.
//! - Memory can be imported only by its holder and its peers, and only if the holder is visible.
//! - Stream 0 is that of the thread's current context. Work on a captured stream does not run.
//!
//! | Variable | Effect |
//! |---|---|
//! | `GRAINLINE_TEST_DEVICES=2,0` | only these devices are seen, renumbered from 0 |
//! | `GRAINLINE_TEST_DELAY_US=n` | each copy, fill and kernel first sleeps this long |
//! | `GRAINLINE_TEST_FAULT=no-driver` | opening fails |
//! | `GRAINLINE_TEST_FAULT=version` | the table has another version |
//! | `GRAINLINE_TEST_FAULT=first-table` | the table lacks all that is optional |
//! | `GRAINLINE_TEST_FAULT=pageable` | a copy of host memory that is not pinned fails |

mod devices;
mod memory;
pub mod oracle;
mod queue;
mod work;

use std::sync::atomic::{AtomicU64, Ordering};

use grainline_backend::{
    ABI_VERSION, Access, Backend, Conversion, DeviceInfo, DmaBuf, Driver, Export, Failure, Fold,
    HANDLE_LEN, Memory, Picture, Result, Sharing, Status, Stream, Table, Text, Transfer,
};

use devices::fault;
use memory::Span;
use queue::{Event, Queue};
use work::{convert, copy_rows, launch, operand, out_of_reach, run};

/// Returns this backend's table.
#[unsafe(no_mangle)]
pub extern "C" fn grainline_payload_backend() -> *const Table {
    static TABLE: Table = Table::of::<Imitation>();
    static OTHER_VERSION: Table = Table {
        version: ABI_VERSION + 1,
        ..Table::of::<Imitation>()
    };
    static FIRST: Table = Table {
        size: Table::REQUIRED_SIZE as u32,
        ..Table::of::<Imitation>()
    };
    if fault("version") {
        &OTHER_VERSION
    } else if fault("first-table") {
        &FIRST
    } else {
        &TABLE
    }
}

/// Queues a call, as `cuLaunchHostFunc` does, so that tests can hold a stream back.
///
/// # Safety
/// The stream is alive, and `function` may be called with `data` on another thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn grainline_test_launch(
    handle: u64,
    function: unsafe extern "C" fn(usize),
    data: usize,
) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { Queue::of(Stream { handle, device: 0 }).push(move || function(data)) };
    0
}

/// Makes a new context current on this thread, as `cuCtxCreate` does.
#[unsafe(no_mangle)]
pub extern "C" fn grainline_test_create_context(device: u32) -> u32 {
    queue::push_context(device, false);
    0
}

/// Undoes that.
#[unsafe(no_mangle)]
pub extern "C" fn grainline_test_destroy_context() -> u32 {
    (!queue::pop_context()).into()
}

/// Begins (1) or ends (0) the capture of a stream into a graph.
///
/// # Safety
/// The stream is alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn grainline_test_capture(handle: u64, capturing: u32) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { Queue::of(Stream { handle, device: 0 }) }.set_capturing(capturing != 0);
    0
}

static FLUSHES: AtomicU64 = AtomicU64::new(0);

/// How often this process has flushed remote writes.
#[unsafe(no_mangle)]
pub extern "C" fn grainline_test_flushes() -> u64 {
    FLUSHES.load(Ordering::SeqCst)
}

struct Imitation;

impl Backend for Imitation {
    unsafe fn open() -> Result<Driver> {
        if fault("no-driver") {
            return Err(Failure::new(
                Status::NO_DRIVER,
                "GRAINLINE_TEST_FAULT removed the driver",
            ));
        }
        Ok(Driver {
            devices: devices::count(),
            description: Text::new("host memory"),
        })
    }

    unsafe fn describe(device: u32) -> Result<DeviceInfo> {
        Ok(devices::describe(device))
    }

    unsafe fn free_memory(device: u32) -> Result<u64> {
        Ok(devices::MEMORY.saturating_sub(memory::mapped_bytes(device)))
    }

    unsafe fn can_access(device: u32, peer: u32) -> Result<bool> {
        Ok(devices::are_peers(device, peer))
    }

    unsafe fn device_of(address: u64) -> Result<u32> {
        memory::device_of(address)
    }

    unsafe fn context(device: u32) -> Result<u64> {
        Ok(u64::from(device) + 1)
    }

    unsafe fn enter(device: u32) -> Result<()> {
        queue::push_context(device, true);
        Ok(())
    }

    unsafe fn leave() -> Result<()> {
        queue::pop_context()
            .then_some(())
            .ok_or_else(|| Failure::new(Status::INVALID, "no context is current"))
    }

    unsafe fn allocate(device: u32, sharing: Sharing, len: u64) -> Result<Memory> {
        let features = devices::describe(device).features;
        if sharing != Sharing::HANDLE && features & DeviceInfo::SHARES_DESCRIPTORS == 0 {
            return Err(Failure::new(
                Status::UNSUPPORTED,
                "this device shares only by handle",
            ));
        }
        memory::allocate(device, sharing, len)
    }

    unsafe fn release(id: u64) -> Result<()> {
        if memory::is_pin(id) {
            Queue::finish_all();
        }
        memory::release(id)
    }

    unsafe fn export_handle(_device: u32, address: u64, len: u64) -> Result<Export> {
        memory::export_handle(address, len)
    }

    unsafe fn import_handle(device: u32, handle: &[u8; HANDLE_LEN]) -> Result<Memory> {
        memory::import_handle(device, handle)
    }

    unsafe fn export_descriptor(id: u64) -> Result<i32> {
        memory::export_descriptor(id)
    }

    unsafe fn import_descriptor(device: u32, fd: i32, len: u64, writable: bool) -> Result<Memory> {
        // SAFETY: the caller keeps the descriptor open during the call.
        memory::import_descriptor(
            device,
            unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) },
            len,
            writable,
        )
    }

    unsafe fn dma_buf(_device: u32, _address: u64, _len: u64) -> Result<DmaBuf> {
        Err(Failure::new(
            Status::UNSUPPORTED,
            "test devices have no dma-buf",
        ))
    }

    unsafe fn pin(_device: u32, address: u64, len: u64, writable: bool) -> Result<u64> {
        Ok(memory::pin(address, len, writable))
    }

    unsafe fn create_stream(_device: u32) -> Result<u64> {
        Ok(Queue::create())
    }

    unsafe fn destroy_stream(stream: Stream) -> Result<()> {
        // SAFETY: the stream is alive, and is destroyed once.
        unsafe { Queue::destroy(stream) };
        Ok(())
    }

    unsafe fn synchronize(stream: Stream) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { Queue::of(stream) }.mark().wait();
        devices::health(stream.device)
    }

    unsafe fn create_event(_device: u32) -> Result<u64> {
        Ok(Box::into_raw(Box::<Event>::default()) as u64)
    }

    unsafe fn destroy_event(_device: u32, event: u64) -> Result<()> {
        // SAFETY: the event came from `create_event`, and is destroyed once.
        drop(unsafe { Box::from_raw(event as *mut Event) });
        Ok(())
    }

    unsafe fn record_event(stream: Stream, event: u64) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { (*(event as *const Event)).record(Queue::of(stream).mark()) };
        Ok(())
    }

    unsafe fn query_event(device: u32, event: u64) -> Result<bool> {
        // SAFETY: the event is alive.
        let mark = unsafe { &*(event as *const Event) }.mark();
        let is_passed = mark.is_none_or(|mark| mark.is_passed());
        devices::health(device).map(|()| is_passed)
    }

    unsafe fn wait_event(stream: Stream, event: u64) -> Result<()> {
        // SAFETY: both are alive.
        let (queue, event) = unsafe { (Queue::of(stream), &*(event as *const Event)) };
        if let Some(mark) = event.mark() {
            queue.push(move || mark.wait());
        }
        Ok(())
    }

    unsafe fn signal(stream: Stream, address: u64, value: u64) -> Result<()> {
        Span::host(address, 8, true)?;
        // SAFETY: the stream is alive, and the aligned word stays pinned until the work has run.
        unsafe {
            Queue::of(stream).push(move || {
                if devices::health(stream.device).is_ok() {
                    AtomicU64::from_ptr(address as *mut u64).store(value, Ordering::Release);
                }
            });
        }
        Ok(())
    }

    unsafe fn copy(stream: Stream, transfer: &Transfer) -> Result<()> {
        for place in [transfer.to, transfer.from] {
            if place.device >= 0 && !memory::is_copyable_from(stream.device, place.address)? {
                return Err(out_of_reach(stream.device, place.address));
            }
        }
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { copy_rows(stream, *transfer) }
    }

    unsafe fn fill(stream: Stream, address: u64, len: u64, byte: u8) -> Result<()> {
        let to = operand(stream, address, len as usize, true)?;
        // SAFETY: the stream is alive, and the span covers `len` bytes.
        unsafe { run(stream, move || to.as_ptr().write_bytes(byte, len as usize)) }
    }

    unsafe fn fold(stream: Stream, fold: &Fold) -> Result<()> {
        let Fold {
            element, operator, ..
        } = *fold;
        let size = element
            .size()
            .ok_or_else(|| Failure::new(Status::UNSUPPORTED, "unknown element"))?;
        let len = fold.count as usize * size;
        let inputs = fold.inputs[..fold.input_count as usize]
            .iter()
            .map(|&input| (input, len));
        let kernel = move |inputs: &[_]| oracle::fold(element, operator, inputs);
        // SAFETY: the stream is alive.
        unsafe { launch(stream, (fold.output, len), inputs, kernel) }
    }

    unsafe fn unpack_v210(stream: Stream, &picture: &Picture, to: u64, from: u64) -> Result<()> {
        let (to, from) = ((to, picture.unpacked_len()), (from, picture.packed_len()));
        // SAFETY: the stream is alive.
        unsafe {
            launch(stream, to, [from], move |from| {
                oracle::unpack_v210(&picture, &from[0])
            })
        }
    }

    unsafe fn pack_v210(stream: Stream, &picture: &Picture, to: u64, from: u64) -> Result<()> {
        let (to, from) = ((to, picture.packed_len()), (from, picture.unpacked_len()));
        // SAFETY: the stream is alive.
        unsafe {
            launch(stream, to, [from], move |from| {
                oracle::pack_v210(&picture, &from[0])
            })
        }
    }

    unsafe fn access(device: u32, address: u64) -> Result<Access> {
        Ok(memory::access(device, address))
    }

    unsafe fn copy_peer(stream: Stream, transfer: &Transfer) -> Result<()> {
        for place in [transfer.to, transfer.from] {
            if let Ok(device) = place.device.try_into()
                && memory::access(device, place.address) == Access::NONE
            {
                return Err(out_of_reach(device, place.address));
            }
        }
        // SAFETY: the table's caller vouches for the stream and the addresses.
        unsafe { copy_rows(stream, *transfer) }
    }

    unsafe fn is_capturing(stream: Stream) -> Result<bool> {
        // SAFETY: the stream is alive.
        Ok(unsafe { Queue::of(stream) }.is_capturing())
    }

    unsafe fn flush_remote_writes(_device: u32) -> Result<()> {
        FLUSHES.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    unsafe fn pci_address(device: u32) -> Result<Text> {
        Ok(Text::new(&format!("0000:{}B:00.0", devices::model(device))))
    }

    unsafe fn map_host(_device: u32, address: u64) -> Result<u64> {
        Span::host(address, 1, true).map(|_| address)
    }

    unsafe fn is_idle(stream: Stream) -> Result<bool> {
        // SAFETY: the stream is alive.
        let is_idle = unsafe { Queue::of(stream) }.mark().is_passed();
        devices::health(stream.device).map(|()| is_idle)
    }

    unsafe fn store(stream: Stream, address: u64, value: u64) -> Result<()> {
        let word = operand(stream, address, 8, true)?;
        // SAFETY: the stream is alive.
        unsafe { run(stream, move || word.write(&value.to_ne_bytes())) }
    }

    unsafe fn unpack(stream: Stream, conversion: &Conversion, to: u64, from: u64) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { convert(stream, *conversion, [from, to], false) }
    }

    unsafe fn pack(stream: Stream, conversion: &Conversion, to: u64, from: u64) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { convert(stream, *conversion, [to, from], true) }
    }
}
