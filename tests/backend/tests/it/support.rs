use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, channel};

use grainline::payload::{Backend, Buffer, Device, DeviceError, Element, Operator, Region, Stream};
use grainline::{
    Definition, Domain, Error, FlowId, Grain, GrainReader, GrainWriter, Payload, PixelFormat, Rate,
    ReaderOptions, WriterOptions,
};
use grainline_test_support::{DEADLINE, TempDomain, pattern, role, role_command};

pub fn device(family: &str) -> Device {
    Backend::load(family)
        .and_then(|backend| backend.device(0))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Freeing GPU memory waits for every stream, so it must not meet another test's closed gate.
pub fn gpu_turn() -> std::sync::MutexGuard<'static, ()> {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    TURN.lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn real_device() -> Device {
    device(&std::env::var("GRAINLINE_CONFORMANCE_BACKEND").unwrap_or("cuda".into()))
}

pub fn buffer_of(stream: &Stream, bytes: &[u8]) -> Buffer {
    let buffer = stream.device().alloc(bytes.len()).unwrap();
    stream.upload(&buffer, 0, bytes).unwrap();
    buffer
}

pub fn contents(stream: &Stream, buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.region().len()];
    stream.download(&mut bytes, buffer, 0).unwrap();
    bytes
}

/// Compares without printing megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{what:?}");
    if found != expected {
        let at = found
            .iter()
            .zip(expected)
            .position(|(a, b)| a != b)
            .unwrap()
            / 8
            * 8;
        let around = at..found.len().min(at + 8);
        panic!(
            "{what:?}: at byte {at}, {:02x?} should be {:02x?}",
            &found[around.clone()],
            &expected[around]
        );
    }
}

pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 ^ self.0 >> 29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            .rotate_right(32)
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.next() as u8).collect()
    }
}

/// Holds a stream's later work back until it is dropped.
pub struct Gate(#[expect(dead_code, reason = "dropping it opens the gate")] Sender<()>);

impl Gate {
    pub fn close(stream: &Stream) -> Self {
        type Launch = unsafe extern "C" fn(usize, unsafe extern "C" fn(usize), usize) -> u32;
        unsafe extern "C" fn wait(receiver: usize) {
            // SAFETY: this is the box made below, and the function runs once.
            let _ = unsafe { Box::from_raw(receiver as *mut Receiver<()>) }.recv_timeout(DEADLINE);
        }
        let backend = stream.device().backend();
        let (library, function) = match backend.name() {
            "cuda" => ("libcuda.so.1".as_ref(), "cuLaunchHostFunc"),
            _ => (backend.path(), "grainline_test_launch"),
        };
        let (sender, receiver) = channel::<()>();
        // SAFETY: the library is loaded already, and both functions have this signature.
        unsafe {
            let library = libloading::Library::new(library).unwrap();
            let launch = library.get::<Launch>(function.as_bytes()).unwrap();
            assert_eq!(
                launch(
                    stream.raw(),
                    wait,
                    Box::into_raw(Box::new(receiver)) as usize
                ),
                0
            );
        }
        Self(sender)
    }
}

/// A domain, and a flow that a child process finds in it by the domain's path alone.
pub struct Fixture {
    pub domain: Domain,
    pub video: Definition,
    pub device: Device,
    _owner: Option<TempDomain>,
}

impl Fixture {
    pub const SLOTS: u64 = 4;

    pub fn new(device: Device) -> Self {
        let owner = TempDomain::new();
        let fixture = Self::at(device, owner.arg());
        Self {
            _owner: Some(owner),
            ..fixture
        }
    }

    pub fn at(device: Device, path: &str) -> Self {
        let video = Definition::video(640, 360, Rate::hz(50)).pixel_format(PixelFormat::V210a);
        let video = video.id(FlowId::from_name("conformance")).build().unwrap();
        Self {
            domain: Domain::open(path).unwrap(),
            video,
            device,
            _owner: None,
        }
    }

    /// In a child that [`Self::child`] started, gives the fixture and the scheme.
    pub fn of_role(device: Device, name: &str) -> Option<(Self, String)> {
        let argument = role(name)?;
        let (scheme, path) = argument.split_once(' ').unwrap();
        Some((Self::at(device, path), scheme.into()))
    }

    pub fn child(&self, name: &str, scheme: &str) -> Command {
        role_command(name, format!("{scheme} {}", self.domain.path().display()))
    }

    pub fn flow_path(&self) -> PathBuf {
        self.domain.flow_path(self.video.id())
    }

    /// `scheme` is `linear`, `vmm` or `host`.
    pub fn writer(&self, scheme: &str) -> GrainWriter {
        let payload = match scheme {
            "host" => Payload::host(),
            _ => Payload::named(&format!("{}-{scheme}", self.device.backend().name())).unwrap(),
        };
        let options = WriterOptions::new().slots(Self::SLOTS as u32).share(true);
        self.domain
            .grain_writer(
                &self.video,
                &options.payload(payload.on_device(self.device.ordinal())),
            )
            .unwrap()
    }

    pub fn reader(&self) -> GrainReader {
        self.reader_with(&ReaderOptions::new()).unwrap()
    }

    pub fn reader_with(&self, options: &ReaderOptions) -> grainline::Result<GrainReader> {
        self.domain
            .reader_with(self.video.id(), options)?
            .into_grains()
    }
}

pub const SCHEMES: [&str; 2] = ["linear", "vmm"];

pub fn write_pattern(writer: &GrainWriter, index: u64) {
    writer
        .write(index, &pattern::bytes(writer.layout().grain_size, 0, index))
        .unwrap();
}

#[track_caller]
pub fn check_pattern(grain: &Grain) {
    pattern::check(&grain.to_vec().unwrap(), 0, grain.index()).unwrap();
}

/// The bytes of a region, as a kernel on `device` sees them.
pub fn read_by_kernel(device: Device, region: Region) -> Vec<u8> {
    let (stream, buffer) = (
        device.stream().unwrap(),
        device.alloc(region.len()).unwrap(),
    );
    // SAFETY: callers keep the region's memory, and `contents` waits for the stream.
    unsafe { stream.fold(Element::U8, Operator::Max, buffer.region(), &[region]) }.unwrap();
    contents(&stream, &buffer)
}

/// The device's error inside a flow's.
#[track_caller]
pub fn cause(error: &Error) -> &DeviceError {
    match error {
        Error::Payload { cause, .. } => cause.downcast_ref().unwrap(),
        other => panic!("not a payload's error: {other}"),
    }
}
