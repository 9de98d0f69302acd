//! "Device" memory: mappings of memory files, and the checks that a GPU would make.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use grainline_backend::{Access, Export, Failure, HANDLE_LEN, Memory, Result, Sharing, Status};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::devices;

/// Makes an address one that the processor faults on. Arm ignores the top byte, so it is lower.
const OUT_OF_REACH: u64 = 1 << 55;

const FILE_NAME: &str = "grainline-test-device-";

struct Mapping {
    /// The only device whose kernels can use it.
    device: u32,
    /// The device that the memory is on.
    holder: u32,
    sharing: Sharing,
    address: u64,
    writable: bool,
    map: MmapRaw,
    /// Kept by the allocator, whose handles name it.
    file: Option<File>,
}

enum Resource {
    Memory(Arc<Mapping>),
    /// With whether it is writable.
    Pin(std::ops::Range<u64>, bool),
}

fn resources() -> MutexGuard<'static, BTreeMap<u64, Resource>> {
    static RESOURCES: Mutex<BTreeMap<u64, Resource>> = Mutex::new(BTreeMap::new());
    RESOURCES.lock().unwrap()
}

fn insert(resource: Resource) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    resources().insert(id, resource);
    id
}

fn reference(mapping: Arc<Mapping>) -> Memory {
    let (address, len) = (mapping.address, mapping.map.len() as u64);
    Memory {
        id: insert(Resource::Memory(mapping)),
        address,
        len,
    }
}

fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::new(Status::FAILED, error.to_string())
}

fn invalid(message: String) -> Failure {
    Failure::new(Status::INVALID, message)
}

/// The file's name ends with the model of the device that holds it.
fn holder_of(file: &File) -> Result<u32> {
    let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).map_err(failed)?;
    let model = (name.to_string_lossy().split_once(FILE_NAME))
        .and_then(|(_, rest)| rest.get(..1)?.parse().ok())
        .ok_or_else(|| invalid("that is no device memory".into()))?;
    devices::ordinal(model).ok_or_else(|| failed("the memory's device is hidden from this process"))
}

fn map(device: u32, file: &File, sharing: Sharing, writable: bool) -> Result<Mapping> {
    let holder = holder_of(file)?;
    if holder != device && !devices::are_peers(device, holder) {
        return Err(failed(format!(
            "device {device} is no peer of device {holder}"
        )));
    }
    let options = MmapOptions::new();
    let map = if writable {
        options.map_raw(file)
    } else {
        options.map_raw_read_only(file)
    };
    let map = map.map_err(failed)?;
    let hidden = if devices::is_addressable(device) {
        0
    } else {
        OUT_OF_REACH
    };
    Ok(Mapping {
        device,
        holder,
        sharing,
        address: map.as_ptr() as u64 | hidden,
        writable,
        map,
        file: None,
    })
}

fn find(address: u64, len: u64) -> Result<Arc<Mapping>> {
    let resources = resources();
    let found = resources.values().find_map(|resource| match resource {
        Resource::Memory(mapping) => {
            let end = address.checked_sub(mapping.address)?.checked_add(len)?;
            (end <= mapping.map.len() as u64).then(|| Arc::clone(mapping))
        }
        Resource::Pin(..) => None,
    });
    found.ok_or_else(|| invalid(format!("{len} bytes at {address:#x} are not device memory")))
}

pub(crate) fn device_of(address: u64) -> Result<u32> {
    Ok(find(address, 1)?.holder)
}

pub(crate) fn access(device: u32, address: u64) -> Access {
    match find(address, 1) {
        Ok(mapping) if mapping.device == device && mapping.writable => Access::READ_WRITE,
        Ok(mapping) if mapping.device == device => Access::READ,
        _ => Access::NONE,
    }
}

/// Whether a plain copy on `device` finds the memory. Like `cuMemAlloc` memory, that shared by
/// handle has a context, through which the driver reaches it from anywhere.
pub(crate) fn is_copyable_from(device: u32, address: u64) -> Result<bool> {
    let mapping = find(address, 1)?;
    Ok(mapping.device == device || mapping.sharing == Sharing::HANDLE)
}

pub(crate) fn mapped_bytes(device: u32) -> u64 {
    let bytes = |resource: &Resource| match resource {
        Resource::Memory(mapping) if mapping.device == device => mapping.map.len() as u64,
        _ => 0,
    };
    resources().values().map(bytes).sum()
}

pub(crate) fn allocate(device: u32, sharing: Sharing, len: u64) -> Result<Memory> {
    if len > devices::MEMORY.saturating_sub(mapped_bytes(device)) {
        return Err(Failure::new(
            Status::OUT_OF_MEMORY,
            "the test device is full",
        ));
    }
    let name = format!("{FILE_NAME}{}", devices::model(device));
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC).map_err(failed)?);
    file.set_len(len).map_err(failed)?;
    let mapping = map(device, &file, sharing, true)?;
    // A GPU promises nothing about fresh memory, so it must not read as zeros here.
    // SAFETY: the mapping is new, writable and `len` bytes long.
    unsafe {
        mapping
            .map
            .as_mut_ptr()
            .write_bytes(0xcd, len.min(4096) as usize)
    };
    Ok(reference(Arc::new(Mapping {
        file: Some(file),
        ..mapping
    })))
}

pub(crate) fn pin(address: u64, len: u64, writable: bool) -> u64 {
    insert(Resource::Pin(address..address + len, writable))
}

pub(crate) fn is_pinned(address: u64, len: u64, write: bool) -> bool {
    resources().values().any(|resource| {
        matches!(resource, Resource::Pin(range, writable)
            if range.start <= address && address + len <= range.end && (*writable || !write))
    })
}

pub(crate) fn is_pin(id: u64) -> bool {
    matches!(resources().get(&id), Some(Resource::Pin(..)))
}

pub(crate) fn release(id: u64) -> Result<()> {
    resources()
        .remove(&id)
        .map(drop)
        .ok_or_else(|| invalid(format!("unknown id {id}")))
}

/// A handle is a path under `/proc` and an inode. Like CUDA's, it dies with its exporter and does
/// not cross PID namespaces.
pub(crate) fn export_handle(address: u64, len: u64) -> Result<Export> {
    let mapping = find(address, len)?;
    let file = mapping
        .file
        .as_ref()
        .filter(|_| mapping.sharing == Sharing::HANDLE);
    let file = file.ok_or_else(|| {
        Failure::new(
            Status::UNSUPPORTED,
            "imported memory, and that shared by descriptor, has no handle",
        )
    })?;
    let words = [
        std::process::id().into(),
        file.as_raw_fd() as u64,
        file.metadata().map_err(failed)?.ino(),
    ];
    let mut handle = [0; HANDLE_LEN];
    handle[..24].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    Ok(Export {
        memory: reference(mapping),
        handle,
    })
}

pub(crate) fn import_handle(device: u32, handle: &[u8; HANDLE_LEN]) -> Result<Memory> {
    let [pid, fd, inode] = [0, 1, 2].map(|word| u64::from_le_bytes(handle.as_chunks().0[word]));
    let path = format!("/proc/{pid}/fd/{fd}");
    let gone = || failed("the handle's exporter has gone, or is in another PID namespace");
    if std::fs::metadata(&path).map_err(|_| gone())?.ino() != inode {
        return Err(gone());
    }
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .map_err(|_| gone())?;
    Ok(reference(Arc::new(map(
        device,
        &file,
        Sharing::HANDLE,
        true,
    )?)))
}

pub(crate) fn export_descriptor(id: u64) -> Result<i32> {
    match resources().get(&id) {
        Some(Resource::Memory(mapping)) if let Some(file) = &mapping.file => {
            Ok(file.try_clone().map_err(failed)?.into_raw_fd())
        }
        _ => Err(invalid(format!("id {id} is not an allocation"))),
    }
}

pub(crate) fn import_descriptor(
    device: u32,
    fd: BorrowedFd,
    len: u64,
    writable: bool,
) -> Result<Memory> {
    let file = File::from(fd.try_clone_to_owned().map_err(failed)?);
    if file.metadata().map_err(failed)?.len() != len {
        return Err(invalid(format!("the descriptor does not hold {len} bytes")));
    }
    Ok(reference(Arc::new(map(
        device,
        &file,
        Sharing::DESCRIPTOR,
        writable,
    )?)))
}

/// A checked range, which keeps its device memory mapped while work on it is queued.
pub(crate) struct Span {
    start: usize,
    len: usize,
    _mapping: Option<Arc<Mapping>>,
}

impl Span {
    pub(crate) fn device(address: u64, len: u64, write: bool) -> Result<Self> {
        let mapping = find(address, len)?;
        if write && !mapping.writable {
            return Err(invalid(format!("{address:#x} is mapped read-only")));
        }
        Ok(Self {
            start: (address & !OUT_OF_REACH) as usize,
            len: len as usize,
            _mapping: Some(mapping),
        })
    }

    pub(crate) fn host(address: u64, len: u64, must_be_pinned: bool) -> Result<Self> {
        if must_be_pinned && !is_pinned(address, len, false) {
            return Err(invalid(format!(
                "{len} bytes at {address:#x} are not pinned"
            )));
        }
        Ok(Self {
            start: address as usize,
            len: len as usize,
            _mapping: None,
        })
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start as *mut u8
    }

    pub(crate) fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        // SAFETY: the span is mapped, and the vector is as long.
        unsafe {
            self.as_ptr()
                .copy_to_nonoverlapping(bytes.as_mut_ptr(), self.len)
        };
        bytes
    }

    pub(crate) fn write(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.len);
        // SAFETY: the span is mapped, and the slice is as long.
        unsafe {
            self.as_ptr()
                .copy_from_nonoverlapping(bytes.as_ptr(), self.len)
        };
    }
}
