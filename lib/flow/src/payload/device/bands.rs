//! Words in host memory with which a running kernel marks bands as finished.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::backend::Device;
use super::region::Region;
use crate::device_error::{DeviceError, Result};

const MOST_MARKS: u64 = 1 << 16;

/// Words that nothing watches, and their address on a device. They are never freed, and each use
/// has its own token, so a late mark is harmless.
static SPARE: Mutex<Vec<(Device, u64, &'static [AtomicU64])>> = Mutex::new(Vec::new());

/// The `mxlKernelWriter` of `mxl/grainline-device.cuh`, which a kernel takes by value.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct KernelWriter {
    /// The device address to fill.
    pub payload: u64,
    /// Slices in the grain, or elements in a step's input.
    pub slices: u64,
    /// Band `n` starts at slice `slices * n / bands`.
    pub bands: u32,
    /// How many parts of each band are marked, one by one.
    pub parts: u32,
    /// The address of a word for each part, band after band.
    pub marks: u64,
    /// What a finished part's word is set to.
    pub token: u64,
}

/// The `mxlKernelReader` of `mxl/grainline-device.cuh`, which a kernel takes by value.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct KernelReader {
    /// The device address to read.
    pub payload: u64,
    /// Slices in the whole grain.
    pub slices: u64,
    /// The grain's index.
    pub index: u64,
    pub(crate) stamp: u64,
    pub(crate) header: u64,
    pub(crate) trailer: u64,
}

/// Follows a kernel's progress through some memory. Looking calls no driver.
#[derive(Debug)]
pub struct Bands {
    device: Device,
    handle: KernelWriter,
    words: &'static [AtomicU64],
    /// The marks before this one have been seen.
    next: usize,
}

impl Bands {
    /// Cuts the `slices` of some device memory into `bands` of `parts` each: at most 65,536 in all.
    pub fn new(payload: Region, slices: u64, bands: u32, parts: u32) -> Result<Self> {
        static TOKENS: AtomicU64 = AtomicU64::new(1);
        let count = u64::from(bands) * u64::from(parts);
        ensure!(
            (1..=MOST_MARKS).contains(&count) && u64::from(bands) <= slices,
            "cannot cut {slices} slices into {bands} bands of {parts} parts: a band needs a \
             slice, and there are 1 to {MOST_MARKS} parts in all"
        );
        let device = payload.kernel_device()?;
        let fits = |(of, _, words): &mut (_, _, &[_])| *of == device && words.len() as u64 >= count;
        let spare = SPARE.lock().extract_if(.., fits).next();
        let (_, marks, words) = match spare {
            Some(spare) => spare,
            None => {
                let (region, words) = device.leak_words(count.next_power_of_two() as usize)?;
                (device, device.map_host(region)?.address(), words)
            }
        };
        let handle = KernelWriter {
            payload: payload.writable()?.address(),
            slices,
            bands,
            parts,
            marks,
            token: TOKENS.fetch_add(1, Ordering::Relaxed),
        };
        Ok(Self {
            device,
            handle,
            words,
            next: 0,
        })
    }

    /// What the kernel needs.
    pub fn handle(&self) -> KernelWriter {
        self.handle
    }

    /// The slices in the run of finished bands from the top.
    pub fn finished_slices(&mut self) -> u64 {
        let (handle, parts) = (self.handle, self.handle.parts as usize);
        // Pairs with the kernel's fence, which follows its writes to the part.
        let is_marked = |word: &&AtomicU64| word.load(Ordering::Acquire) == handle.token;
        let unseen = &self.words[self.next..handle.bands as usize * parts];
        self.next += unseen.iter().take_while(is_marked).count();
        self.seen_slices()
    }

    /// What [`Self::finished_slices`] last gave.
    pub(crate) fn seen_slices(&self) -> u64 {
        let bands = self.next as u64 / u64::from(self.handle.parts);
        self.handle.slices * bands / u64::from(self.handle.bands)
    }

    /// Whether every band is finished.
    pub fn is_finished(&mut self) -> bool {
        self.finished_slices() == self.handle.slices
    }
}

impl Drop for Bands {
    fn drop(&mut self) {
        SPARE
            .lock()
            .push((self.device, self.handle.marks, self.words));
    }
}
