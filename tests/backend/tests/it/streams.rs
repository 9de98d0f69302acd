//! Copies, and the order and completion of queued work.

use std::time::Duration;

use grainline::payload::{Device, DeviceError};
use grainline_test_support::{DEADLINE, pattern};

use crate::support::{Gate, assert_same, buffer_of, contents};

conformance! {
    copies_run_in_order_in_every_direction,
    rows_are_copied_between_strides,
    events_and_signals_follow_the_stream,
    one_stream_waits_for_another,
    copies_that_do_not_fit_are_refused,
}

fn copies_run_in_order_in_every_direction(device: Device) {
    const LEN: usize = 3_000_001;
    let own = device.stream().unwrap();
    // SAFETY: 0 is the default stream, and `own` outlives its borrower.
    let borrowed = [0, own.raw()].map(|raw| unsafe { device.borrow_stream(raw) }.unwrap());
    for (seed, stream) in (0..).zip(borrowed.iter().chain([&own])) {
        let [mut source, between, result] = [(); 3].map(|()| device.alloc_host(LEN).unwrap());
        let [first, second] = [(); 2].map(|()| device.alloc(LEN).unwrap());
        pattern::fill(source.bytes_mut(), seed, 0);
        let path = [
            source.region(),
            first.region(),
            second.region(),
            between.region(),
            result.region(),
        ];
        for step in path.windows(2) {
            // SAFETY: all buffers outlive the wait below.
            unsafe { stream.copy(step[1], step[0]) }.unwrap();
        }
        stream.synchronize().unwrap();
        pattern::check(result.bytes(), seed, 0).unwrap();
    }
}

fn rows_are_copied_between_strides(device: Device) {
    let stream = device.stream().unwrap();
    let (mut source, result) = (
        device.alloc_host(10 * 130).unwrap(),
        device.alloc_host(10 * 101).unwrap(),
    );
    pattern::fill(source.bytes_mut(), 1, 0);
    let (wide, tight) = (
        buffer_of(&stream, &[0; 10 * 256]),
        buffer_of(&stream, &[0; 10 * 100]),
    );
    // SAFETY: all buffers outlive the wait.
    unsafe {
        stream
            .copy_rows(wide.region(), 256, source.region(), 130, 100, 10)
            .unwrap();
        stream
            .copy_rows(tight.region(), 100, wide.region(), 256, 100, 10)
            .unwrap();
        stream
            .copy_rows(result.region(), 101, tight.region(), 100, 100, 10)
            .unwrap();
    }
    stream.synchronize().unwrap();
    let expected: Vec<u8> = source
        .bytes()
        .chunks(130)
        .flat_map(|row| [&row[..100], &[0]].concat())
        .collect();
    assert_same(result.bytes(), &expected, "rows");
}

fn events_and_signals_follow_the_stream(device: Device) {
    let (stream, event, signal) = (
        device.stream().unwrap(),
        device.event().unwrap(),
        device.signal().unwrap(),
    );
    let (buffer, result) = (
        buffer_of(&stream, &[5; 4096]),
        device.alloc_host(4096).unwrap(),
    );
    assert!(event.is_complete().unwrap());

    let gate = Gate::close(&stream);
    // SAFETY: both buffers outlive the waits below.
    unsafe { stream.copy(result.region(), buffer.region()) }.unwrap();
    stream.signal(&signal, 1 << 40).unwrap();
    stream.record(&event).unwrap();
    assert!(matches!(
        event.wait(Duration::from_millis(2)),
        Err(DeviceError::TimedOut)
    ));
    assert!(matches!(
        signal.wait(1, Duration::from_millis(2)),
        Err(DeviceError::TimedOut)
    ));
    drop(gate);

    signal.wait(1 << 40, DEADLINE).unwrap();
    assert_eq!(result.bytes(), [5; 4096]);
    event.wait(DEADLINE).unwrap();
    assert_eq!(signal.value(), 1 << 40);
}

fn one_stream_waits_for_another(device: Device) {
    let [first, second] = [(); 2].map(|()| device.stream().unwrap());
    let [copied, done] = [(); 2].map(|()| device.event().unwrap());
    let [source, middle, result] = [1, 2, 3].map(|byte| buffer_of(&first, &[byte; 4096]));

    let gate = Gate::close(&first);
    // SAFETY: all buffers outlive the wait in `contents`.
    unsafe {
        first.copy(middle.region(), source.region()).unwrap();
        first.record(&copied).unwrap();
        second.wait_for(&copied).unwrap();
        second.copy(result.region(), middle.region()).unwrap();
    }
    second.record(&done).unwrap();
    assert!(matches!(
        done.wait(Duration::from_millis(2)),
        Err(DeviceError::TimedOut)
    ));
    drop(gate);
    assert_eq!(contents(&second, &result), [1; 4096]);
}

fn copies_that_do_not_fit_are_refused(device: Device) {
    let stream = device.stream().unwrap();
    let buffers = [100, 101].map(|len| device.alloc(len).unwrap());
    let [short, long] = buffers.each_ref().map(|buffer| buffer.region());
    // SAFETY: nothing is queued.
    let outcomes = unsafe {
        [
            stream.copy(short, long),
            stream.copy(long, short),
            stream.copy_rows(short, 51, long, 50, 50, 2),
            stream.copy_rows(short, 10, long, 50, 50, 2),
            stream.copy_rows(short, usize::MAX, long, 1, 1, 3),
        ]
    };
    for outcome in outcomes {
        assert!(
            matches!(outcome, Err(DeviceError::Invalid(_))),
            "{outcome:?}"
        );
    }
}
