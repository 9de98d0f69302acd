//! A square bf16 matrix product by cuBLAS, which is loaded when it is needed.

use std::ffi::{c_int, c_void};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use grainline::payload::{Buffer, Device, Stream};
use libloading::Library;

type Handle = *mut c_void;
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    *const f32, u64, c_int, c_int, u64, c_int, c_int,
    *const f32, u64, c_int, c_int, c_int, c_int,
) -> c_int;

const CUBLAS_OP_N: c_int = 0;
const CUBLAS_OP_T: c_int = 1;
const CUDA_R_16BF: c_int = 14;
const CUBLAS_COMPUTE_32F: c_int = 68;
const CUBLAS_GEMM_DEFAULT: c_int = -1;

pub(crate) struct Product {
    /// Never unloaded, so neither is the handle.
    library: &'static Library,
    handle: Handle,
    device: Device,
    stream: Stream,
    matrices: Buffer,
    side: usize,
}

impl Product {
    pub fn new(device: Device, side: usize) -> Result<Self> {
        ensure!(
            device.backend().name().starts_with("cuda"),
            "the matrix product needs CUDA"
        );
        let names = [
            "libcublas.so.13",
            "libcublas.so.12",
            "libcublas.so",
            "/usr/local/cuda/lib64/libcublas.so",
        ];
        // SAFETY: cuBLAS is safe to load.
        let library = names
            .iter()
            .find_map(|name| unsafe { Library::new(name) }.ok())
            .context("cuBLAS is not installed")?;
        let library = Box::leak(Box::new(library));
        let (stream, matrices) = (device.stream()?, device.alloc(3 * side * side * 2)?);
        // Varied numbers near 1: a product of constants draws less power, and so runs faster.
        let number = |index: usize| {
            (0x3f00 | (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u16 & 0x80ff)
                .to_le_bytes()
        };
        stream.upload(
            &matrices,
            0,
            &(0..2 * side * side).flat_map(number).collect::<Vec<_>>(),
        )?;
        let (_context, mut handle) = (device.enter()?, std::ptr::null_mut());
        // SAFETY: the signatures are those of cuBLAS's manual, and the device's context is current.
        unsafe {
            let create =
                library.get::<unsafe extern "C" fn(*mut Handle) -> c_int>(b"cublasCreate_v2")?;
            let set_stream = library
                .get::<unsafe extern "C" fn(Handle, usize) -> c_int>(b"cublasSetStream_v2")?;
            ensure!(
                create(&mut handle) == 0 && set_stream(handle, stream.raw()) == 0,
                "cuBLAS did not start"
            );
        }
        Ok(Self {
            library,
            handle,
            device,
            stream,
            matrices,
            side,
        })
    }

    pub fn teraflops(&self, products: usize) -> Result<f64> {
        let _context = self.device.enter()?;
        let [a, b, c] = [0, 1, 2].map(|index| {
            self.matrices.region().address() + (index * self.side * self.side * 2) as u64
        });
        let (n, kind, begun) = (self.side as c_int, CUDA_R_16BF, Instant::now());
        for _ in 0..products {
            // SAFETY: the signature is that of cuBLAS's manual, and the matrices have `side` squared elements.
            #[rustfmt::skip]
            let status = unsafe {
                self.library.get::<GemmEx>(b"cublasGemmEx")?(
                    self.handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n,
                    &1.0, a, kind, n, b, kind, n,
                    &0.0, c, kind, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT,
                )
            };
            ensure!(status == 0, "cublasGemmEx failed with status {status}");
        }
        self.stream.synchronize()?;
        Ok(2.0 * (self.side as f64).powi(3) * products as f64
            / begun.elapsed().as_secs_f64()
            / 1e12)
    }
}
