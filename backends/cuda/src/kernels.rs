//! Loading and launching the kernels in `kernels/`.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys;
use grainline_backend::{
    Conversion, Element, Failure, Fold, MAX_FOLD_INPUTS, Operator, Picture, Pixels, Result,
    Samples, Status, Stream,
};

use crate::context::Current;
use crate::driver::{cuda, get};

/// PTX and its kernels, which belong to no context: the driver compiles and loads them in each at
/// first use.
struct Module<const N: usize> {
    ptx: &'static str,
    names: [&'static CStr; N],
    kernels: OnceLock<[usize; N]>,
}

/// In the order of `Element`'s values.
static FOLDS: Module<8> = Module {
    ptx: concat!(include_str!("../kernels/fold.ptx"), "\0"),
    names: [
        c"fold_f32",
        c"fold_f64",
        c"fold_f16",
        c"fold_bf16",
        c"fold_i32",
        c"fold_u32",
        c"fold_i64",
        c"fold_u8",
    ],
    kernels: OnceLock::new(),
};

/// `convert` counts on this order.
static PICTURES: Module<21> = Module {
    ptx: concat!(include_str!("../kernels/pictures.ptx"), "\0"),
    names: [
        c"unpack_planar",
        c"unpack_f32",
        c"unpack_f16",
        c"unpack_bf16",
        c"pack_planar",
        c"resize_v210",
        c"pack_v210_f32",
        c"pack_v210_f16",
        c"pack_v210_bf16",
        c"resize_nv12",
        c"pack_nv12_f32",
        c"pack_nv12_f16",
        c"pack_nv12_bf16",
        c"resize_p010",
        c"pack_p010_f32",
        c"pack_p010_f16",
        c"pack_p010_bf16",
        c"resize_rgba",
        c"pack_rgba_f32",
        c"pack_rgba_f16",
        c"pack_rgba_bf16",
    ],
    kernels: OnceLock::new(),
};

impl<const N: usize> Module<N> {
    fn load(&self) -> Result<&[usize; N]> {
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels);
        }
        let (ptx, mut kernels) = (self.ptx.as_ptr().cast(), [0; N]);
        // SAFETY: the PTX is static and ends with a zero, and the library is never unloaded.
        unsafe {
            let library = get!(cuLibraryLoadData(
                ptx,
                null_mut(),
                null_mut(),
                0,
                null_mut(),
                null_mut(),
                0
            ))?;
            for (name, kernel) in self.names.iter().zip(&mut kernels) {
                *kernel = get!(cuLibraryGetKernel(library, name.as_ptr()))? as usize;
            }
        }
        Ok(self.kernels.get_or_init(|| kernels))
    }

    /// # Safety
    /// The stream is alive, and `arguments` is what the kernel takes, with valid addresses.
    unsafe fn launch<A>(
        &self,
        kernel: usize,
        stream: Stream,
        grid: [u32; 2],
        block: [u32; 2],
        arguments: &A,
    ) -> Result<()> {
        // SAFETY: the stream is alive.
        let _current = unsafe { Current::stream(stream) }?;
        let kernel = self.load()?[kernel];
        let mut parameters = [std::ptr::from_ref(arguments).cast_mut().cast::<c_void>()];
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        unsafe {
            cuda!(cuLaunchKernel(
                kernel as sys::CUfunction,
                grid[0],
                grid[1],
                1,
                block[0],
                block[1],
                1,
                0,
                stream.handle as sys::CUstream,
                parameters.as_mut_ptr(),
                null_mut(),
            ))
        }
    }
}

/// Mirrors `Arguments` in `fold.cu`.
#[repr(C)]
struct FoldArguments {
    count: u64,
    head: u64,
    vectors: u64,
    output: u64,
    operator: u32,
    input_count: u32,
    inputs: [u64; MAX_FOLD_INPUTS],
}

/// # Safety
/// The stream is alive and the addresses are valid.
pub(crate) unsafe fn fold(stream: Stream, fold: &Fold) -> Result<()> {
    const VECTOR: u64 = 16;
    const THREADS: u32 = 256;
    let size = fold
        .element
        .size()
        .filter(|_| fold.operator.0 <= Operator::MAX.0);
    let size =
        size.ok_or_else(|| Failure::new(Status::UNSUPPORTED, "unknown kind of fold"))? as u64;
    let inputs = &fold.inputs[..fold.input_count as usize];
    // Vectors can be used only if all arrays reach a vector boundary at the same element.
    let head = match inputs
        .iter()
        .all(|input| input % VECTOR == fold.output % VECTOR)
    {
        true => (fold.output.wrapping_neg() % VECTOR / size).min(fold.count),
        false => fold.count,
    };
    let lanes = VECTOR / size;
    let vectors = (fold.count - head) / lanes;
    let threads = vectors + (fold.count - vectors * lanes);
    let blocks = i32::try_from(threads.div_ceil(THREADS.into()))
        .map_err(|_| Failure::new(Status::INVALID, "the fold is too long for one launch"))?;
    let arguments = FoldArguments {
        count: fold.count,
        head,
        vectors,
        output: fold.output,
        operator: fold.operator.0,
        input_count: inputs.len() as u32,
        inputs: fold.inputs,
    };
    // SAFETY: every fold kernel takes these arguments; the caller vouches for the rest.
    unsafe {
        FOLDS.launch(
            fold.element.0 as usize,
            stream,
            [blocks as u32, 1],
            [THREADS, 1],
            &arguments,
        )
    }
}

/// Mirrors `Arguments` in `pictures.cu`.
#[repr(C)]
struct PictureArguments {
    picture: u64,
    tensor: u64,
    conversion: Conversion,
    groups_per_line: u32,
    columns_per_block: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Unpack,
    Pack,
}

/// A v210 picture's planes, as a tensor of an element that is never asked for.
const PLANES: Element = Element::U8;

pub(crate) fn planar(picture: &Picture) -> Result<Conversion> {
    let Picture { width, height, .. } = *picture;
    (picture.samples == Samples::PLANAR_16)
        .then(|| Conversion {
            element: PLANES,
            width,
            height,
            tensor_width: width,
            tensor_height: height,
            ..Default::default()
        })
        .ok_or_else(|| Failure::new(Status::UNSUPPORTED, "unknown sample layout"))
}

/// # Safety
/// The stream is alive and the addresses are valid.
pub(crate) unsafe fn convert(
    stream: Stream,
    direction: Direction,
    conversion: &Conversion,
    picture: u64,
    tensor: u64,
) -> Result<()> {
    const WARP: u32 = 32;
    const RUN: u32 = 6 * WARP;
    const LINES: u32 = 8;
    const RESIZE_WARPS: u32 = 4;
    let element = [PLANES, Element::F32, Element::F16, Element::BF16]
        .into_iter()
        .position(|element| element == conversion.element)
        .filter(|_| conversion.pixels.0 <= Pixels::RGBA.0)
        .ok_or_else(|| Failure::new(Status::UNSUPPORTED, "unknown kind of conversion"))?;
    let mut arguments = PictureArguments {
        picture,
        tensor,
        conversion: *conversion,
        groups_per_line: (conversion.picture_stride() / 16) as u32,
        columns_per_block: 0,
    };
    let of_format = 5 + 4 * conversion.pixels.0 as usize;
    let (kernel, grid, warps) = if conversion.resizes() {
        // A block's results and their filters fit in its window, wherever in a group that starts.
        let (width, room) = (conversion.tensor_width, f64::from(RESIZE_WARPS * RUN - 8));
        let ratio = (f64::from(conversion.width) / f64::from(width)).max(1.0);
        let blocks = width.div_ceil(((room - 2.0 * ratio) / ratio) as u32 + 1);
        arguments.columns_per_block = width.div_ceil(blocks);
        let blocks = width.div_ceil(arguments.columns_per_block);
        (of_format, [blocks, conversion.tensor_height], RESIZE_WARPS)
    } else {
        let in_twos = matches!(conversion.pixels, Pixels::NV12 | Pixels::P010);
        let warps = conversion.height >> u32::from(in_twos && direction == Direction::Pack);
        let grid = [conversion.width.div_ceil(RUN), warps.div_ceil(LINES)];
        let kernel = match direction {
            Direction::Unpack => element,
            Direction::Pack if conversion.element == PLANES => 4,
            Direction::Pack => of_format + element,
        };
        (kernel, grid, LINES)
    };
    // SAFETY: every picture kernel takes these arguments; the caller vouches for the rest.
    unsafe { PICTURES.launch(kernel, stream, grid, [WARP, warps], &arguments) }
}
