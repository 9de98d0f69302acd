//! CUDA's own rules, which the test backend also keeps: contexts, graph capture and faults.

use std::time::Duration;

use grainline::Error;
use grainline::payload::{Device, DeviceError, Element, Operator, Region, Stream};
use grainline_test_support::{DEADLINE, pattern, role, role_command, run};

use crate::support::{Fixture, Gate, SCHEMES, cause, check_pattern, write_pattern};

conformance! {
    the_default_stream_is_that_of_the_callers_context,
    a_captured_stream_takes_no_commit_and_the_capture_survives,
    a_failed_kernel_cancels_the_commit_that_follows_it,
}

const BRIEFLY: Duration = Duration::from_millis(100);

/// Calls a function whose arguments are all integers or pointers, and whose success is 0.
fn call<const N: usize>(library: &std::path::Path, function: &str, arguments: [usize; N]) {
    let mut words = [0; 3];
    words[..N].copy_from_slice(&arguments);
    // SAFETY: each caller passes what its function takes, and the ABI ignores spare words.
    unsafe {
        let library = libloading::Library::new(library).unwrap();
        let call = library
            .get::<unsafe extern "C" fn(usize, usize, usize) -> u32>(function.as_bytes())
            .unwrap();
        assert_eq!(call(words[0], words[1], words[2]), 0, "{function}");
    }
}

fn driver<const N: usize>(function: &str, arguments: [usize; N]) {
    call("libcuda.so.1".as_ref(), function, arguments);
}

/// Calls a driver function that gives a handle through its first argument.
fn handle(function: &str, [second, third]: [usize; 2]) -> usize {
    let mut result = 0usize;
    driver(
        function,
        [(&raw mut result).expose_provenance(), second, third],
    );
    result
}

fn in_a_context_of_its_own(device: Device, work: impl FnOnce()) {
    let backend = device.backend();
    if backend.name() == "cuda" {
        let own = handle("cuCtxCreate_v2", [0, 0]);
        work();
        assert_eq!(handle("cuCtxGetCurrent", [0, 0]), own);
        driver("cuCtxDestroy_v2", [own]);
    } else {
        call(backend.path(), "grainline_test_create_context", [0]);
        work();
        call(backend.path(), "grainline_test_destroy_context", []);
    }
}

/// In CUDA's default mode, where many calls on any thread would ruin the capture.
fn while_captured(stream: &Stream, work: impl FnOnce()) -> usize {
    let (backend, mut graph) = (stream.device().backend(), 0usize);
    if backend.name() == "cuda" {
        let _context = stream.device().enter().unwrap();
        driver("cuStreamBeginCapture_v2", [stream.raw(), 0]);
        work();
        driver(
            "cuStreamEndCapture",
            [stream.raw(), (&raw mut graph).expose_provenance()],
        );
    } else {
        call(backend.path(), "grainline_test_capture", [stream.raw(), 1]);
        work();
        call(backend.path(), "grainline_test_capture", [stream.raw(), 0]);
    }
    graph
}

/// Gives what launches `work` on the stream: as a graph on CUDA, and otherwise by queuing it again.
pub fn capture(stream: &Stream, work: impl Fn(&Stream) + 'static) -> Box<dyn Fn()> {
    let (device, raw) = (stream.device(), stream.raw());
    if device.backend().name() != "cuda" {
        // SAFETY: callers keep the stream for as long as the result.
        return Box::new(move || work(&unsafe { device.borrow_stream(raw) }.unwrap()));
    }
    let (graph, _context) = (
        while_captured(stream, || work(stream)),
        device.enter().unwrap(),
    );
    let executable = handle("cuGraphInstantiateWithFlags", [graph, 0]);
    Box::new(move || {
        let _context = device.enter().unwrap();
        driver("cuGraphLaunch", [executable, raw]);
    })
}

fn the_default_stream_is_that_of_the_callers_context(device: Device) {
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let (writer, reader) = (fixture.writer(scheme), fixture.reader());
        write_pattern(&writer, 1);
        let (first, event) = (reader.try_get(1).unwrap(), device.event().unwrap());
        let source = first.region().unwrap();
        in_a_context_of_its_own(device, || {
            // SAFETY: a default stream always exists.
            let stream = unsafe { device.borrow_stream(0) }.unwrap();
            let copy_by_kernel = |index| {
                let mut loan = writer.open(index).unwrap();
                // SAFETY: the reader keeps the source, and the commit the slot.
                unsafe {
                    stream.fold(
                        Element::U8,
                        Operator::Max,
                        loan.region().unwrap(),
                        &[source],
                    )
                }
                .unwrap();
                loan.commit_on(&stream).unwrap();
            };
            // A driver may not load a kernel or register memory while a gate is closed.
            copy_by_kernel(2);
            writer.flush(DEADLINE).unwrap();

            let gate = Gate::close(&stream);
            copy_by_kernel(3);
            let check = first.check_after(&stream).unwrap();
            stream.record(&event).unwrap();
            assert!(
                matches!(reader.get(3, BRIEFLY), Err(Error::TooEarly { .. })),
                "published early"
            );
            assert!(!check.is_ready() && !event.is_complete().unwrap());
            assert!(!stream.is_idle().unwrap());
            drop(gate);
            stream.synchronize().unwrap();
            assert!(check.is_ready() && stream.is_idle().unwrap());
            event.wait(DEADLINE).unwrap();
        });
        pattern::check(&reader.get(3, DEADLINE).unwrap().to_vec().unwrap(), 0, 1).unwrap();
    }
}

fn a_captured_stream_takes_no_commit_and_the_capture_survives(device: Device) {
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    let (event, buffer) = (device.event().unwrap(), device.alloc(16).unwrap());
    while_captured(&stream, || {
        // SAFETY: the graph is never launched.
        unsafe { stream.fill(buffer.region(), 0) }.unwrap();
        write_pattern(&writer, 1);
        let grain = reader.try_get(1).unwrap();
        check_pattern(&grain);
        for error in [
            writer.open(2).unwrap().commit_on(&stream).unwrap_err(),
            grain.check_after(&stream).unwrap_err(),
        ] {
            assert!(
                matches!(cause(&error), DeviceError::Invalid(text) if text.contains("graph")),
                "{error}"
            );
        }
        assert!(stream.record(&event).is_err() && stream.synchronize().is_err());
    });
    assert_eq!(reader.head(), Some(1));
    writer.open(2).unwrap().commit_on(&stream).unwrap();
    reader.get(2, DEADLINE).unwrap();
}

/// In a child, because a kernel with a bad address ends all use of the device in its process.
fn a_failed_kernel_cancels_the_commit_that_follows_it(device: Device) {
    if role("faulty").is_none() {
        run(&mut role_command("faulty", "")).success();
        return;
    }
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    writer.open(1).unwrap().commit_on(&stream).unwrap();
    writer.flush(DEADLINE).unwrap();

    let mut loan = writer.open(2).unwrap();
    let output = loan.region().unwrap().slice(0, 16);
    // SAFETY: the null input makes the kernel stop with an error before it writes.
    let fold = |input| unsafe { stream.fold(Element::U8, Operator::Max, output, &[input]) };
    fold(output).unwrap();
    let gate = Gate::close(&stream);
    fold(Region::device(device, 0, 16)).unwrap();
    loan.commit_on(&stream).unwrap();
    drop(gate);
    assert!(matches!(writer.flush(DEADLINE), Err(Error::Payload { .. })));
    assert_eq!(reader.head(), Some(1));
}

mod driver_needs_gpu {
    use grainline::WriterOptions;
    use grainline_backend::{Place, Table, Transfer};

    use super::*;
    use crate::support::{buffer_of, contents, device, gpu_turn};

    #[test]
    #[ignore = "needs a GPU"]
    fn the_callers_context_is_kept_and_its_streams_commit() {
        let _turn = gpu_turn();
        let (gpu, current) = (device("cuda"), || handle("cuCtxGetCurrent", [0, 0]));
        let fixture = Fixture::new(gpu);
        let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
        write_pattern(&writer, 1);
        assert_eq!(current(), 0);

        in_a_context_of_its_own(gpu, || {
            check_pattern(&reader.try_get(1).unwrap());
            let guard = gpu.enter().unwrap();
            assert_eq!(current(), gpu.context().unwrap());
            drop(guard);

            let mut loan = writer.open(2).unwrap();
            // SAFETY: the stream lives until its context is destroyed, after the flush.
            unsafe {
                let stream = gpu.borrow_stream(handle("cuStreamCreate", [1, 0])).unwrap();
                let first = reader.try_get(1).unwrap().region().unwrap();
                stream.copy(loan.region().unwrap(), first).unwrap();
                loan.commit_on(&stream).unwrap();
            }
            writer.flush(DEADLINE).unwrap();
            pattern::check(&reader.try_get(2).unwrap().to_vec().unwrap(), 0, 1).unwrap();
            drop((writer, reader));
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_device_flow_that_names_no_backend_is_cuda_vmm() {
        let _turn = gpu_turn();
        let fixture = Fixture::new(device("cuda"));
        let by_uuid = format!(
            r#"{{"payload": {{"deviceUuid": "GPU-{}"}}}}"#,
            fixture.device.uuid()
        );
        for text in [r#"{"payload": {"location": "device"}}"#, &by_uuid] {
            let options = WriterOptions::from_json(text).unwrap();
            let writer = fixture
                .domain
                .grain_writer(&fixture.video, &options)
                .unwrap();
            assert_eq!(writer.device_ring().unwrap().backend(), "cuda-vmm");
        }
    }

    /// Through the table, so that the calls for two GPUs run on a host that has one.
    #[test]
    #[ignore = "needs a GPU"]
    fn peer_copies_move_rows_of_vmm_memory() {
        let _turn = gpu_turn();
        let gpu = device("cuda");
        let (fixture, stream) = (Fixture::new(gpu), gpu.stream().unwrap());
        let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
        write_pattern(&writer, 1);
        let (grain, mut loan) = (reader.try_get(1).unwrap(), writer.open(2).unwrap());
        let (host, result) = (
            gpu.alloc_host(1000).unwrap(),
            buffer_of(&stream, &[0; 1000]),
        );
        let place = |region: Region, stride| Place {
            address: region.address(),
            stride,
            device: region.location().map_or(-1, |_| 0),
        };
        let (source, slot) = (grain.region().unwrap(), loan.region().unwrap());
        // SAFETY: the library is loaded already, and all memory outlives the wait in `contents`.
        unsafe {
            let library = libloading::Library::new(gpu.backend().path()).unwrap();
            let entry =
                library.get::<extern "C" fn() -> *const Table>(b"grainline_payload_backend");
            let table = Table::read(entry.unwrap()()).unwrap();
            let on = grainline_backend::Stream {
                handle: stream.raw() as u64,
                device: 0,
            };
            for (to, from, row_len, rows) in [
                (place(slot, 130), place(source, 100), 100, 10),
                (place(host.region(), 100), place(slot, 130), 100, 10),
                (place(slot, 1000), place(host.region(), 1000), 1000, 1),
                (place(result.region(), 1000), place(slot, 1000), 1000, 1),
            ] {
                table
                    .copy_peer(
                        on,
                        &Transfer {
                            to,
                            from,
                            row_len,
                            rows,
                        },
                    )
                    .unwrap();
            }
        }
        assert_eq!(contents(&stream, &result), grain.to_vec().unwrap()[..1000]);
    }
}
