//! Copies and kernels, as they are checked and put on a stream.

use grainline_backend::{Access, Conversion, Failure, Place, Result, Status, Stream, Transfer};

use crate::devices::{self, fault};
use crate::memory::{self, Span};
use crate::oracle;
use crate::queue::Queue;

/// # Safety
/// The stream is alive.
pub(crate) unsafe fn run(stream: Stream, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { Queue::of(stream) }.push(move || {
        std::thread::sleep(devices::delay());
        if devices::health(stream.device).is_ok() {
            work();
        }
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

/// # Safety
/// The stream is alive, and host addresses are valid.
pub(crate) unsafe fn copy_rows(stream: Stream, transfer: Transfer) -> Result<()> {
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

pub(crate) fn out_of_reach(device: u32, address: u64) -> Failure {
    Failure::new(
        Status::INVALID,
        format!("{address:#x} is not mapped for device {device}"),
    )
}

pub(crate) fn operand(stream: Stream, address: u64, len: usize, write: bool) -> Result<Span> {
    match memory::access(stream.device, address) {
        _ if memory::is_pinned(address, len as u64, write) => Span::host(address, len as u64, true),
        Access::NONE => Err(out_of_reach(stream.device, address)),
        _ => Span::device(address, len as u64, write),
    }
}

/// Queues a kernel. As on a GPU, nothing is wrong with a bad address until the kernel runs.
///
/// # Safety
/// The stream is alive.
pub(crate) unsafe fn launch(
    stream: Stream,
    (output, len): (u64, usize),
    inputs: impl IntoIterator<Item = (u64, usize)>,
    kernel: impl FnOnce(&[Vec<u8>]) -> Vec<u8> + Send + 'static,
) -> Result<()> {
    let output = operand(stream, output, len, true);
    let inputs: Result<Vec<_>> = (inputs.into_iter())
        .map(|(input, len)| operand(stream, input, len, false))
        .collect();
    let work = move || match (output, inputs) {
        (Ok(output), Ok(inputs)) => {
            output.write(&kernel(&Vec::from_iter(inputs.iter().map(Span::read))))
        }
        _ => devices::crash(stream.device),
    };
    // SAFETY: the caller's promise.
    unsafe { run(stream, work) }
}

/// Queues an unpacking or a packing, which finds an indirect picture only when it runs.
///
/// # Safety
/// The stream is alive.
pub(crate) unsafe fn convert(
    stream: Stream,
    conversion: Conversion,
    [picture, tensor]: [u64; 2],
    packs: bool,
) -> Result<()> {
    let find = move |picture| operand(stream, picture, conversion.picture_len(), packs);
    let is_indirect = conversion.has(Conversion::INDIRECT);
    let given = match is_indirect {
        true => operand(stream, picture, 8, false),
        false => find(picture),
    };
    let tensor = operand(stream, tensor, conversion.tensor_len(), !packs);
    let work = move || -> Result<()> {
        let (mut picture, tensor) = (given?, tensor?);
        if is_indirect {
            match u64::from_ne_bytes(picture.read().as_chunks().0[0]) {
                0 => return Ok(()),
                address => picture = find(address)?,
            }
        }
        match packs {
            true => picture.write(&oracle::pack(&conversion, &tensor.read())),
            false => tensor.write(&oracle::unpack(&conversion, &picture.read())),
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe {
        run(stream, move || {
            work().unwrap_or_else(|_| devices::crash(stream.device))
        })
    }
}
