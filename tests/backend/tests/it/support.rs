use std::sync::mpsc::{Receiver, Sender, channel};

use grainline::payload::{Backend, Buffer, Device, Stream};
use grainline_test_support::DEADLINE;

pub fn device(family: &str) -> Device {
    Backend::load(family)
        .and_then(|backend| backend.device(0))
        .unwrap_or_else(|error| panic!("{error}"))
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
