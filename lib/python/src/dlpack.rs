//! DLPack capsules, in the unversioned form that every array library takes.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use grainline::payload::{Backend, Region};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::{Outcome, invalid};
use crate::memory::Memory;

const FRESH: &CStr = c"dltensor";
const USED: &CStr = c"used_dltensor";
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED_HOST: i32 = 3;

/// `DLManagedTensor`, with its nested structures written out.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

const _: () = assert!(size_of::<Managed>() == 64);

#[repr(C)]
struct Exported {
    managed: Managed,
    _shape: Vec<i64>,
    _memory: Memory,
}

unsafe extern "C" fn delete_exported(managed: *mut Managed) {
    // SAFETY: it is the first field of the box that `export_dlpack` made, and is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
}

unsafe extern "C" fn drop_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule when it takes the tensor, so under this name it is still ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, FRESH.as_ptr()) == 1 {
            delete_exported(ffi::PyCapsule_GetPointer(capsule, FRESH.as_ptr()).cast());
        }
    }
}

fn byte_len(shape: &[i64], element_bits: usize) -> Option<usize> {
    let count = shape.iter().try_fold(1usize, |count, &side| {
        count.checked_mul(usize::try_from(side).ok()?)
    })?;
    Some(count.checked_mul(element_bits)?.div_ceil(8))
}

#[pyfunction]
pub(crate) fn export_dlpack<'py>(
    py: Python<'py>,
    memory: &Memory,
    mut shape: Vec<i64>,
    type_code: u8,
    bits: u8,
) -> Outcome<Bound<'py, PyAny>> {
    if byte_len(&shape, bits.into()) != Some(memory.region.len()) {
        return Err(invalid("the shape does not fit the memory"));
    }
    let (device_type, device_id) = match memory.region.location() {
        None => (CPU, 0),
        Some(device) if device.backend().name() == "cuda" => (CUDA, device.ordinal() as i32),
        Some(device) => {
            return Err(invalid(format!(
                "DLPack has no name for {} memory",
                device.backend().name()
            )));
        }
    };
    let managed = Managed {
        data: memory.region.address() as *mut c_void,
        device_type,
        device_id,
        ndim: shape.len() as i32,
        type_code,
        bits,
        lanes: 1,
        shape: shape.as_mut_ptr(),
        strides: std::ptr::null_mut(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: Some(delete_exported),
    };
    let exported = Box::into_raw(Box::new(Exported {
        managed,
        _shape: shape,
        _memory: memory.clone(),
    }));
    // SAFETY: the name is static, and the capsule owns the box from here on.
    Ok(unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(exported.cast(), FRESH.as_ptr(), Some(drop_capsule)),
        )
    }?)
}

struct Imported(*mut Managed);

// SAFETY: DLPack requires a deleter to work on any thread, and nothing else touches the pointer.
unsafe impl Send for Imported {}
// SAFETY: as above.
unsafe impl Sync for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: we took the tensor from its capsule, and this is its last use.
        unsafe { (*self.0).deleter.inspect(|delete| delete(self.0)) };
    }
}

/// Gives the memory, the shape, and the element's type code and bits.
#[pyfunction]
pub(crate) fn import_dlpack(capsule: &Bound<'_, PyAny>) -> Outcome<(Memory, Vec<i64>, u8, usize)> {
    // SAFETY: the call checks that this is a capsule of that name.
    let managed =
        unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), FRESH.as_ptr()) }.cast::<Managed>();
    if managed.is_null() {
        return Err(PyErr::fetch(capsule.py()).into());
    }
    // SAFETY: renaming it makes the tensor ours, and it stays valid until its deleter is called.
    let (owner, tensor) = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), USED.as_ptr());
        (Imported(managed), &*managed)
    };
    let sides = |pointer: *mut i64| match pointer.is_null() {
        true => &[],
        // SAFETY: a tensor's shape, and its strides if it has any, have `ndim` entries.
        false => unsafe { std::slice::from_raw_parts(pointer, tensor.ndim.max(0) as usize) },
    };
    let (shape, bits) = (
        sides(tensor.shape).to_vec(),
        usize::from(tensor.bits) * usize::from(tensor.lanes),
    );
    let len = byte_len(&shape, bits).ok_or_else(|| invalid("the tensor's shape is absurd"))?;
    let mut dense_stride = 1;
    for (&side, &stride) in shape.iter().zip(sides(tensor.strides)).rev() {
        if len > 0 && side > 1 && stride != dense_stride {
            return Err(invalid(
                "the tensor is not contiguous; make a contiguous copy first",
            ));
        }
        dense_stride = dense_stride.saturating_mul(side);
    }
    let address = tensor.data as u64 + tensor.byte_offset;
    let region = match tensor.device_type {
        CPU | CUDA_PINNED_HOST => Region::host(address as *const u8, len),
        CUDA => Region::device(
            Backend::load("cuda")?.device(tensor.device_id as u32)?,
            address,
            len,
        ),
        other => {
            return Err(invalid(format!(
                "the tensor is on DLPack device type {other}, neither host nor CUDA memory"
            )));
        }
    };
    let type_code = tensor.type_code;
    Ok((
        Memory::new(region, false, Arc::new(owner)),
        shape,
        type_code,
        bits,
    ))
}
