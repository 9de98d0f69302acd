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
//! | Variable | Effect |
//! |---|---|
//! | `GRAINLINE_TEST_DEVICES=2,0` | only these devices are seen, renumbered from 0 |
//! | `GRAINLINE_TEST_DELAY_US=n` | each copy, fill and kernel first sleeps this long |
//! | `GRAINLINE_TEST_FAULT=no-driver` | opening fails |
//! | `GRAINLINE_TEST_FAULT=version` | the table has another version |
//! | `GRAINLINE_TEST_FAULT=pageable` | a copy of host memory that is not pinned fails |

mod devices;
mod memory;
pub mod oracle;
mod queue;

use std::sync::atomic::{AtomicU64, Ordering};

use grainline_backend::{
    ABI_VERSION, Backend, DeviceInfo, DmaBuf, Driver, Export, Failure, Fold, HANDLE_LEN, Memory,
    Picture, Place, Result, Sharing, Status, Stream, Table, Text, Transfer,
};

use devices::fault;
use memory::Span;
use queue::{Event, Queue};

/// Returns this backend's table.
#[unsafe(no_mangle)]
pub extern "C" fn grainline_payload_backend() -> *const Table {
    static TABLE: Table = Table::of::<Imitation>();
    static OTHER_VERSION: Table = Table {
        version: ABI_VERSION + 1,
        ..Table::of::<Imitation>()
    };
    if fault("version") {
        &OTHER_VERSION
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

struct Imitation;

/// # Safety
/// The stream is alive.
unsafe fn run(stream: Stream, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { Queue::of(stream) }.push(move || {
        std::thread::sleep(devices::delay());
        work();
    });
    Ok(())
}

fn rows_at(place: Place, transfer: &Transfer, write: bool) -> Result<Span> {
    let len = place.stride * (transfer.rows - 1) + transfer.row_len;
    match place.device {
        ..0 => Span::host(place.address, len, fault("pageable")),
        _ => Span::device(place.address, len, write),
    }
}

/// Memory for a kernel, which unlike a copy needs peer access.
fn operand(stream: Stream, address: u64, len: usize, write: bool) -> Result<Span> {
    let holder = memory::device_of(address)?;
    if holder != stream.device && !devices::are_peers(stream.device, holder) {
        let message = format!("device {} cannot reach device {holder}", stream.device);
        return Err(Failure::new(Status::INVALID, message));
    }
    Span::device(address, len as u64, write)
}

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

    unsafe fn enter(_device: u32) -> Result<()> {
        Ok(())
    }

    unsafe fn leave() -> Result<()> {
        Ok(())
    }

    unsafe fn allocate(device: u32, sharing: Sharing, len: u64) -> Result<Memory> {
        let features = devices::describe(device).features;
        if sharing != Sharing::HANDLE && features & DeviceInfo::SHARES_DESCRIPTORS == 0 {
            return Err(Failure::new(
                Status::UNSUPPORTED,
                "this device shares only by handle",
            ));
        }
        memory::allocate(device, len)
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

    unsafe fn pin(_device: u32, address: u64, len: u64, _writable: bool) -> Result<u64> {
        Ok(memory::pin(address, len))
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
        Ok(())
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

    unsafe fn query_event(_device: u32, event: u64) -> Result<bool> {
        // SAFETY: the event is alive.
        Ok(unsafe { &*(event as *const Event) }
            .mark()
            .is_none_or(|mark| mark.is_passed()))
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
                AtomicU64::from_ptr(address as *mut u64).store(value, Ordering::Release)
            });
        }
        Ok(())
    }

    unsafe fn copy(stream: Stream, transfer: &Transfer) -> Result<()> {
        let transfer = *transfer;
        let to = rows_at(transfer.to, &transfer, true)?;
        let from = rows_at(transfer.from, &transfer, false)?;
        // SAFETY: the stream is alive, and each span covers all its rows.
        unsafe {
            run(stream, move || {
                for row in 0..transfer.rows {
                    let source = from.as_ptr().add((row * transfer.from.stride) as usize);
                    let target = to.as_ptr().add((row * transfer.to.stride) as usize);
                    std::ptr::copy(source, target, transfer.row_len as usize);
                }
            })
        }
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
        let output = operand(stream, fold.output, len, true)?;
        let inputs = fold.inputs[..fold.input_count as usize].iter();
        let inputs = inputs
            .map(|&input| operand(stream, input, len, false))
            .collect::<Result<Vec<_>>>()?;
        let work = move || {
            let inputs: Vec<_> = inputs.iter().map(Span::read).collect();
            output.write(&oracle::fold(element, operator, &inputs));
        };
        // SAFETY: the stream is alive.
        unsafe { run(stream, work) }
    }

    unsafe fn unpack_v210(stream: Stream, picture: &Picture, to: u64, from: u64) -> Result<()> {
        let picture = *picture;
        let to = operand(stream, to, picture.unpacked_len(), true)?;
        let from = operand(stream, from, picture.packed_len(), false)?;
        // SAFETY: the stream is alive.
        unsafe {
            run(stream, move || {
                to.write(&oracle::unpack_v210(&picture, &from.read()))
            })
        }
    }

    unsafe fn pack_v210(stream: Stream, picture: &Picture, to: u64, from: u64) -> Result<()> {
        let picture = *picture;
        let to = operand(stream, to, picture.packed_len(), true)?;
        let from = operand(stream, from, picture.unpacked_len(), false)?;
        // SAFETY: the stream is alive.
        unsafe {
            run(stream, move || {
                to.write(&oracle::pack_v210(&picture, &from.read()))
            })
        }
    }
}
