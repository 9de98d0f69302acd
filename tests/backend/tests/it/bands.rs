//! Commits that follow a running kernel's marks. A closed gate stands for the kernel, and the test
//! makes its marks; `lib/python/tests` and `examples/gpu/bands.cu` have real kernels.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use grainline::Error;
use grainline::payload::{Device, KernelWriter};
use grainline_test_support::{DEADLINE, role, role_command, run};
use rustix::time::{ClockId, clock_gettime};

use crate::support::{Fixture, Gate, check_pattern, write_pattern};

conformance! {
    readers_get_each_run_of_marked_bands_while_the_kernel_runs,
    what_a_kernel_never_marks_is_never_committed,
    impossible_bands_are_refused,
}

const BRIEFLY: Duration = Duration::from_millis(50);

fn mark(handle: &KernelWriter, band: u32, part: u32) {
    // SAFETY: the words are never freed, and both backends map them at their host address.
    unsafe {
        let word = (handle.marks as *mut u64).add((band * handle.parts + part) as usize);
        AtomicU64::from_ptr(word).store(handle.token, Ordering::Release);
    }
}

fn readers_get_each_run_of_marked_bands_while_the_kernel_runs(device: Device) {
    for scheme in ["vmm", "host"] {
        let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
        let (writer, reader) = (fixture.writer(scheme), fixture.reader());
        writer.open(0).unwrap().commit_on(&stream).unwrap();
        let mut loan = writer.open(1).unwrap();
        let handle = loan.kernel_writer(device, 7, 2).unwrap();
        let kernel = Gate::close(&stream);
        loan.commit_on(&stream).unwrap();

        let expect = |slices: u16| {
            if slices > 0 {
                assert_eq!(
                    reader
                        .get_slices(1, slices, DEADLINE)
                        .unwrap()
                        .valid_slices(),
                    slices
                );
            }
            let more = reader.get_slices(1, slices + 1, BRIEFLY);
            assert!(
                matches!(more, Err(Error::TooEarly { .. })),
                "more than {slices}"
            );
        };
        for (band, part) in [(1, 0), (1, 1), (0, 1), (3, 0), (3, 1)] {
            mark(&handle, band, part);
        }
        expect(0);
        mark(&handle, 0, 0);
        expect(360 * 2 / 7);
        (0..2).for_each(|part| mark(&handle, 2, part));
        expect(360 * 4 / 7);
        (8..14).for_each(|n| mark(&handle, n / 2, n % 2));
        reader.get(1, DEADLINE).unwrap();
        assert!(
            writer.flush(BRIEFLY).is_err(),
            "the kernel still has the slot"
        );
        drop(kernel);
        writer.flush(DEADLINE).unwrap();
    }
}

fn what_a_kernel_never_marks_is_never_committed(device: Device) {
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    let mut earlier = None;
    for (index, bands, slices) in [(1, &[0, 1, 2][..], 360), (2, &[0, 2], 120), (3, &[1], 0)] {
        let mut loan = writer.open(index).unwrap();
        let handle = loan.kernel_writer(device, 3, 1).unwrap();
        // A late mark with an earlier grain's handle counts for nothing.
        earlier
            .replace(handle)
            .inspect(|old| (0..3).for_each(|band| mark(old, band, 0)));
        bands.iter().for_each(|&band| mark(&handle, band, 0));
        loan.commit_on(&stream).unwrap();
        match writer.flush(DEADLINE) {
            Ok(()) => assert_eq!(slices, 360),
            Err(error) => assert!(
                error
                    .to_string()
                    .contains(&format!("first {slices} of 360")),
                "{error}"
            ),
        }
        let found = reader
            .try_get_slices(index, 1)
            .map(|grain| grain.valid_slices());
        assert_eq!(found.unwrap_or(0), slices);
    }
    write_pattern(&writer, 2 + Fixture::SLOTS);
    check_pattern(&reader.try_get(2 + Fixture::SLOTS).unwrap());
}

fn impossible_bands_are_refused(device: Device) {
    let fixture = Fixture::new(device);
    let mut loan = fixture.writer("vmm").open(1).unwrap();
    for (bands, parts) in [(0, 1), (1, 0), (361, 1), (2, 32_769), (u32::MAX, u32::MAX)] {
        let error = loan.kernel_writer(device, bands, parts).unwrap_err();
        assert!(
            error.to_string().contains("cannot cut 360 slices"),
            "{error}"
        );
    }
    for other in device.backend().devices().filter(|other| *other != device) {
        assert!(loan.kernel_writer(other, 1, 1).is_err());
    }
}

/// In a child, where no other test uses the processor.
#[test]
fn an_idle_writer_does_not_poll() {
    if role("idle").is_none() {
        run(&mut role_command("idle", "")).success();
        return;
    }
    let device = crate::support::device("test");
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let writer = fixture.writer("vmm");
    let mut loan = writer.open(1).unwrap();
    mark(&loan.kernel_writer(device, 1, 1).unwrap(), 0, 0);
    loan.commit_on(&stream).unwrap();
    writer.flush(DEADLINE).unwrap();
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let before = used();
    std::thread::sleep(4 * BRIEFLY);
    assert!(used() - before < BRIEFLY / 5, "{:?}", used() - before);
}
