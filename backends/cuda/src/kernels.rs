//! Loading and launching the kernels in `kernels/`.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys;
use grainline_backend::{
    Failure, Fold, MAX_FOLD_INPUTS, Operator, Picture, Result, Samples, Status, Stream,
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

static V210: Module<4> = Module {
    ptx: concat!(include_str!("../kernels/v210.ptx"), "\0"),
    names: [c"unpack_planar", c"pack_planar", c"unpack_rgb", c"pack_rgb"],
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

/// Mirrors `Arguments` in `v210.cu`.
#[repr(C)]
struct PictureArguments {
    packed: u64,
    planes: u64,
    width: u32,
    height: u32,
    groups_per_line: u32,
    luma_weights: [f32; 3],
    chroma_to_rgb: [f32; 4],
    difference_to_chroma: [f32; 2],
    black: f32,
    spans: [f32; 2],
    inverse_spans: [f32; 2],
    code_limits: [f32; 2],
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Unpack,
    Pack,
}

/// # Safety
/// The stream is alive and the addresses are valid.
pub(crate) unsafe fn convert(
    stream: Stream,
    direction: Direction,
    picture: &Picture,
    packed: u64,
    planes: u64,
) -> Result<()> {
    const WARP: u32 = 32;
    const LINES: u32 = 8;
    let kernel = match picture.samples {
        Samples::PLANAR_16 => direction as usize,
        Samples::RGB_F32 | Samples::RGB_F32_FULL_RANGE => 2 + direction as usize,
        _ => return Err(Failure::new(Status::UNSUPPORTED, "unknown sample layout")),
    };
    // In narrow range, the outermost codes are reserved for timing in SDI.
    let (black, spans, code_limits) = match picture.samples {
        Samples::RGB_F32_FULL_RANGE => (0.0, [1023.0f32; 2], [0.0, 1023.0]),
        _ => (64.0, [876.0, 896.0], [4.0, 1019.0]),
    };
    let (kr, kb) = (picture.kr, picture.kb);
    let kg = 1.0 - kr - kb;
    let (cr_to_r, cb_to_b) = (2.0 * (1.0 - kr), 2.0 * (1.0 - kb));
    let arguments = PictureArguments {
        packed,
        planes,
        width: picture.width,
        height: picture.height,
        groups_per_line: (picture.packed_stride() / 16) as u32,
        luma_weights: [kr, kg, kb],
        chroma_to_rgb: [cr_to_r, cb_to_b * kb / kg, cr_to_r * kr / kg, cb_to_b],
        difference_to_chroma: [1.0 / cb_to_b, 1.0 / cr_to_r],
        black,
        spans,
        inverse_spans: spans.map(f32::recip),
        code_limits,
    };
    let grid = [
        arguments.groups_per_line.div_ceil(WARP),
        picture.height.div_ceil(LINES),
    ];
    // SAFETY: every v210 kernel takes these arguments; the caller vouches for the rest.
    unsafe { V210.launch(kernel, stream, grid, [WARP, LINES], &arguments) }
}
