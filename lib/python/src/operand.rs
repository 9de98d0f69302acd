//! An array that a collective reads or writes.

use std::ffi::{c_int, c_void};

use grainline::payload::{Element, Region};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{ffi, intern};

use crate::error::Outcome;
use crate::memory::Memory;

/// The start of NumPy's `PyArrayInterface`. The buffer protocol is not in Python 3.10's stable ABI.
#[repr(C)]
struct ArrayInterface {
    two: c_int,
    dimensions: c_int,
    kind: u8,
    item_size: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *mut c_void,
}

const CONTIGUOUS_AND_NATIVE: c_int = 0x1 | 0x200;
const WRITABLE: c_int = 0x400;

pub(crate) struct Operand {
    pub region: Region,
    pub read_only: bool,
    /// The type's name, if it is none that can be folded.
    pub element: Result<Element, String>,
    /// The length of the first axis.
    pub rows: Option<usize>,
    _owner: Py<PyAny>,
}

impl Operand {
    /// Work that is put on `stream` afterwards sees what the array's library has written to it.
    pub(crate) fn of(array: &Bound<'_, PyAny>, stream: &Bound<'_, PyAny>) -> Outcome<Self> {
        static VIEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(operand) = Self::of_numpy(array)? {
            return Ok(operand);
        }
        let py = array.py();
        let view = (VIEW.import(py, "grainline._arrays", "view")?).call1((array, stream))?;
        let owner = view.getattr(intern!(py, "memory"))?;
        let memory = owner.cast::<Memory>().map_err(PyErr::from)?.get();
        let name: String = view.getattr(intern!(py, "element"))?.extract()?;
        let shape: Vec<usize> = view.getattr(intern!(py, "shape"))?.extract()?;
        Ok(Self {
            region: memory.region,
            read_only: memory.read_only,
            element: name.parse().or(Err(name)),
            rows: shape.first().copied(),
            _owner: owner.unbind(),
        })
    }

    /// A dense NumPy array of plain numbers, in a twentieth of the time that `view` takes.
    fn of_numpy(array: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = array.py();
        if !array.is_exact_instance(NDARRAY.import(py, "numpy", "ndarray")?) {
            return Ok(None);
        }
        let capsule = array.getattr(intern!(py, "__array_struct__"))?;
        // SAFETY: NumPy's capsule has no name, and holds this structure and the array.
        let interface = unsafe {
            let pointer = ffi::PyCapsule_GetPointer(capsule.as_ptr(), std::ptr::null());
            pointer.cast::<ArrayInterface>().as_ref()
        };
        let interface = interface.ok_or_else(|| PyErr::fetch(py))?;
        if interface.flags & CONTIGUOUS_AND_NATIVE != CONTIGUOUS_AND_NATIVE {
            return Ok(None);
        }
        let element = match (interface.kind, interface.item_size) {
            (b'f', 2) => Ok(Element::F16),
            (b'f', 4) => Ok(Element::F32),
            (b'f', 8) => Ok(Element::F64),
            (b'i', 4) => Ok(Element::I32),
            (b'i', 8) => Ok(Element::I64),
            (b'u', 1) => Ok(Element::U8),
            (b'u', 4) => Ok(Element::U32),
            (kind @ (b'b' | b'c' | b'i' | b'u'), size) => {
                Err(format!("{}{}", char::from(kind), 8 * size))
            }
            _ => return Ok(None),
        };
        // SAFETY: the shape has an entry for each dimension.
        let side = |axis| unsafe { *interface.shape.add(axis) } as usize;
        let mut shape = (0..interface.dimensions as usize).map(side);
        let len = shape.clone().product::<usize>() * interface.item_size as usize;
        Ok(Some(Self {
            region: Region::host(interface.data.cast(), len),
            read_only: interface.flags & WRITABLE == 0,
            element,
            rows: shape.next(),
            _owner: capsule.unbind(),
        }))
    }

    pub(crate) fn type_name(&self) -> String {
        (self.element.as_ref()).map_or_else(String::clone, Element::to_string)
    }
}
