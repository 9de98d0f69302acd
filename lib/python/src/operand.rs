//! An array that a collective reads or writes.

use std::ffi::{c_int, c_long, c_uint, c_void};

use grainline::payload::{Element, Region};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::{ffi, intern};

use crate::error::Outcome;
use crate::memory::Memory;

/// The start of NumPy's `PyArrayObject`, which is the same in its ABIs 1 and 2. The buffer protocol
/// is not in Python 3.10's stable ABI, and `__array_struct__` allocates three times.
#[repr(C)]
struct NumpyArray {
    object: ffi::PyObject,
    data: *mut c_void,
    dimensions: c_int,
    shape: *const isize,
    strides: *const isize,
    base: *mut ffi::PyObject,
    dtype: *const NumpyType,
    flags: c_int,
}

/// The same of `PyArray_Descr`.
#[repr(C)]
struct NumpyType {
    object: ffi::PyObject,
    scalar_type: *mut ffi::PyObject,
    kind: u8,
    /// As in the `struct` module.
    code: u8,
    byte_order: u8,
    flags: u8,
    number: c_uint,
}

const USER_TYPES: c_uint = 256;
const CONTIGUOUS: c_int = 0x1;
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

    /// A dense NumPy array of plain numbers, without the Python calls of `view`.
    fn of_numpy(array: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        static NDARRAY: PyOnceLock<Option<Py<PyAny>>> = PyOnceLock::new();
        let py = array.py();
        let ndarray = NDARRAY.get_or_try_init(py, || {
            let numpy = py.import("numpy")?;
            let version: String = numpy.getattr("__version__")?.extract()?;
            let is_known = version.starts_with("1.") || version.starts_with("2.");
            PyResult::Ok(is_known.then_some(numpy.getattr("ndarray")?.unbind()))
        })?;
        if ndarray.as_ref().map(Py::as_ptr) != Some(array.get_type_ptr().cast()) {
            return Ok(None);
        }
        // SAFETY: it is an array of a known ABI, which keeps its type and shape while we are attached.
        let (fields, dtype) = unsafe {
            let fields = &*array.as_ptr().cast::<NumpyArray>();
            (fields, &*fields.dtype)
        };
        // A type of another library's may have any code.
        let is_plain = dtype.number < USER_TYPES && matches!(dtype.byte_order, b'=' | b'|');
        if fields.flags & CONTIGUOUS == 0 || !is_plain {
            return Ok(None);
        }
        let size = match dtype.code {
            b'?' | b'b' | b'B' => 1,
            b'e' | b'h' | b'H' => 2,
            b'f' | b'i' | b'I' => 4,
            b'd' | b'q' | b'Q' | b'F' => 8,
            b'l' | b'L' => size_of::<c_long>(),
            b'D' => 16,
            _ => return Ok(None),
        };
        let element = match (dtype.kind, size) {
            (b'f', 2) => Ok(Element::F16),
            (b'f', 4) => Ok(Element::F32),
            (b'f', 8) => Ok(Element::F64),
            (b'i', 4) => Ok(Element::I32),
            (b'i', 8) => Ok(Element::I64),
            (b'u', 1) => Ok(Element::U8),
            (b'u', 4) => Ok(Element::U32),
            (kind, size) => Err(format!("{}{}", char::from(kind), 8 * size)),
        };
        // SAFETY: the shape has an entry for each dimension.
        let side = |axis| unsafe { *fields.shape.add(axis) } as usize;
        let mut shape = (0..fields.dimensions as usize).map(side);
        let len = shape.clone().product::<usize>() * size;
        Ok(Some(Self {
            region: Region::host(fields.data.cast(), len),
            read_only: fields.flags & WRITABLE == 0,
            element,
            rows: shape.next(),
            _owner: array.clone().unbind(),
        }))
    }

    pub(crate) fn type_name(&self) -> String {
        (self.element.as_ref()).map_or_else(String::clone, Element::to_string)
    }
}
