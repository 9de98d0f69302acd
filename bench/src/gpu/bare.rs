//! The CUDA driver with nothing of Grainline's in between, for the baselines.
//!
//! Every call works in the context that is current.

use std::ffi::CStr;

use anyhow::{Result, ensure};
use libloading::Library;

#[repr(C)]
#[derive(Clone, Copy)]
struct IpcHandle([u8; 64]);

/// Declares the driver functions, which are looked up once so that a call costs what it does in C.
macro_rules! driver {
    ($($field:ident = $symbol:literal($($argument:ty),*);)*) => {
        pub struct Cuda {
            $($field: unsafe extern "C" fn($($argument),*) -> u32,)*
            _library: Library,
        }

        impl Cuda {
            pub fn load() -> Result<Self> {
                // SAFETY: the library is loaded already, and these are the functions' signatures.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self { $($field: *library.get($symbol)?,)* _library: library })
                }
            }
        }
    };
}

driver! {
    alloc = b"cuMemAlloc_v2"(*mut u64, usize);
    alloc_host = b"cuMemAllocHost_v2"(*mut u64, usize);
    free = b"cuMemFree_v2"(u64);
    free_host = b"cuMemFreeHost"(u64);
    export = b"cuIpcGetMemHandle"(*mut IpcHandle, u64);
    import = b"cuIpcOpenMemHandle_v2"(*mut u64, IpcHandle, u32);
    close = b"cuIpcCloseMemHandle"(u64);
    copy = b"cuMemcpyAsync"(u64, u64, usize, usize);
    synchronize = b"cuStreamSynchronize"(usize);
    attribute = b"cuDeviceGetAttribute"(*mut u32, u32, u32);
    load_module = b"cuModuleLoadData"(*mut usize, *const u8);
    function = b"cuModuleGetFunction"(*mut usize, usize, *const u8);
    launch = b"cuLaunchKernel"(usize, u32, u32, u32, u32, u32, u32, u32, usize, *const *const u64, usize);
}

macro_rules! call {
    ($cuda:ident.$function:ident($($argument:expr),*)) => {{
        let code = ($cuda.$function)($($argument),*);
        ensure!(code == 0, "the bare {} call gave CUDA error {code}", stringify!($function));
    }};
}

/// Pinned host memory or device memory.
pub struct Memory {
    pub address: u64,
    release: unsafe extern "C" fn(u64) -> u32,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `release` undoes the call that gave the address, and the backend keeps the driver loaded.
        unsafe { (self.release)(self.address) };
    }
}

/// A kernel that takes one argument.
pub struct Kernel(usize);

impl Cuda {
    pub fn alloc(&self, len: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(self.alloc(&mut address, len)) };
        Ok(Memory {
            address,
            release: self.free,
        })
    }

    pub fn alloc_host(&self, len: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(self.alloc_host(&mut address, len)) };
        Ok(Memory {
            address,
            release: self.free_host,
        })
    }

    pub fn export(&self, memory: &Memory) -> Result<Vec<u8>> {
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: the result goes to a local.
        unsafe { call!(self.export(&mut handle, memory.address)) };
        Ok(handle.0.into())
    }

    pub fn import(&self, handle: &[u8]) -> Result<Memory> {
        const LAZY_PEER_ACCESS: u32 = 1;
        let (mut address, handle) = (0, IpcHandle(handle.try_into()?));
        // SAFETY: the driver checks the handle, and the result goes to a local.
        unsafe { call!(self.import(&mut address, handle, LAZY_PEER_ACCESS)) };
        Ok(Memory {
            address,
            release: self.close,
        })
    }

    /// Copies and waits.
    ///
    /// # Safety
    /// Both addresses have `len` bytes, and the stream is alive.
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize, stream: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.copy(to, from, len, stream));
            call!(self.synchronize(stream));
        }
        Ok(())
    }

    /// The blocks of 256 threads that the device can run at once.
    pub fn resident_blocks(&self, device: u32) -> Result<u32> {
        const MULTIPROCESSORS: u32 = 16;
        const THREADS_EACH: u32 = 39;
        let (mut multiprocessors, mut threads) = (0, 0);
        // SAFETY: the results go to locals.
        unsafe {
            call!(self.attribute(&mut multiprocessors, MULTIPROCESSORS, device));
            call!(self.attribute(&mut threads, THREADS_EACH, device));
        }
        Ok(multiprocessors * (threads / 256))
    }

    /// Loads a kernel of `kernels.cu`.
    pub fn kernel(&self, name: &CStr) -> Result<Kernel> {
        const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
        let (mut module, mut function) = (0, 0);
        // SAFETY: both strings end with a zero, and the results go to locals.
        unsafe {
            call!(self.load_module(&mut module, PTX.as_ptr()));
            call!(self.function(&mut function, module, name.as_ptr().cast()));
        }
        Ok(Kernel(function))
    }

    /// # Safety
    /// The stream is alive, and the argument is the kernel's, with valid addresses.
    pub unsafe fn launch<A>(
        &self,
        kernel: &Kernel,
        [blocks, threads]: [u32; 2],
        argument: &A,
        stream: usize,
    ) -> Result<()> {
        let arguments = [std::ptr::from_ref(argument).cast()];
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.launch(
                kernel.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments.as_ptr(),
                0
            ))
        };
        Ok(())
    }
}
