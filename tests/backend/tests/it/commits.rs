//! Commits and overwrite checks that follow a stream.

use std::time::Duration;

use grainline::payload::{Device, DeviceError, Stream};
use grainline::{Error, GrainLoan, GrainReader};
use grainline_test_support::{DEADLINE, eventually, pattern};

use crate::support::{Fixture, Gate, write_pattern};

conformance! {
    a_commit_waits_for_its_stream_and_the_caller_does_not,
    slices_are_published_as_the_stream_reaches_them,
    a_writers_commits_keep_their_order_and_other_writers_go_on,
    a_writer_can_run_ahead_of_its_stream,
    a_queued_commit_outlives_its_writer,
    a_commit_that_lost_its_slot_is_reported,
    the_check_follows_the_readers_stream,
}

const BRIEFLY: Duration = Duration::from_millis(5);

fn fill(stream: &Stream, loan: &mut GrainLoan, slices: std::ops::Range<u16>, byte: u8) {
    let region = loan.region().unwrap();
    for bytes in loan.layout().byte_ranges(slices) {
        // SAFETY: every caller commits on the stream, which keeps the slot until then.
        unsafe { stream.fill(region.slice(bytes.start, bytes.len()), byte) }.unwrap();
    }
}

/// A stream whose first commit has been made. That one registers memory, and a driver may not do
/// so while a gate holds a stream back.
fn warm_stream(device: Device) -> Stream {
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let writer = fixture.writer("vmm");
    let mut loan = writer.open(1).unwrap();
    fill(&stream, &mut loan, 0..360, 0);
    loan.commit_on(&stream).unwrap();
    writer.flush(DEADLINE).unwrap();
    stream
}

#[track_caller]
fn assert_filled(reader: &GrainReader, index: u64, byte: u8) {
    let bytes = reader.get(index, DEADLINE).unwrap().to_vec().unwrap();
    assert!(bytes == vec![byte; bytes.len()], "grain {index}");
}

fn a_commit_waits_for_its_stream_and_the_caller_does_not(device: Device) {
    let stream = warm_stream(device);
    for scheme in ["linear", "vmm", "host"] {
        let fixture = Fixture::new(device);
        let (writer, reader) = (fixture.writer(scheme), fixture.reader());
        writer.register_with(device).unwrap();
        let source = crate::support::buffer_of(&stream, &vec![7; writer.layout().grain_size]);

        let gate = Gate::close(&stream);
        let mut loan = writer.open(1).unwrap();
        // SAFETY: the source outlives the commit, which keeps the slot.
        unsafe { stream.copy(loan.region().unwrap(), source.region()) }.unwrap();
        loan.commit_on(&stream).unwrap();
        assert!(matches!(
            reader.get(1, BRIEFLY),
            Err(Error::TooEarly { .. })
        ));
        assert!(matches!(
            writer.flush(BRIEFLY),
            Err(Error::Device(DeviceError::TimedOut))
        ));
        drop(gate);
        assert_filled(&reader, 1, 7);
    }
}

fn slices_are_published_as_the_stream_reaches_them(device: Device) {
    let (fixture, stream) = (Fixture::new(device), warm_stream(device));
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    let mut loan = writer.open(1).unwrap();
    let gates = [120, 240].map(|end| {
        let gate = Gate::close(&stream);
        fill(&stream, &mut loan, end - 120..end, 3);
        loan.commit_slices_on(&stream, end).unwrap();
        (gate, end)
    });
    assert!(loan.commit_slices_on(&stream, 361).is_err());
    for (gate, end) in gates {
        assert!(reader.get_slices(1, end - 119, BRIEFLY).is_err());
        drop(gate);
        assert_eq!(
            reader.get_slices(1, end, DEADLINE).unwrap().valid_slices(),
            end
        );
    }

    // A plain commit does not overtake a queued one, which would then take slices back.
    fill(&stream, &mut loan, 240..360, 3);
    loan.commit_slices_on(&stream, 300).unwrap();
    stream.synchronize().unwrap();
    loan.commit().unwrap();
    writer.flush(DEADLINE).unwrap();
    assert_filled(&reader, 1, 3);
}

fn a_writers_commits_keep_their_order_and_other_writers_go_on(device: Device) {
    let (slow, quick) = (warm_stream(device), device.stream().unwrap());
    let studios = [(); 2].map(|()| Fixture::new(device));
    let [writer, other] = studios.each_ref().map(|fixture| fixture.writer("vmm"));
    let [reader, other_reader] = studios.each_ref().map(Fixture::reader);

    let gate = Gate::close(&slow);
    for (writer, index, stream) in [
        (&writer, 1, &slow),
        (&writer, 2, &quick),
        (&other, 1, &quick),
    ] {
        let mut loan = writer.open(index).unwrap();
        fill(stream, &mut loan, 0..360, index as u8);
        loan.commit_on(stream).unwrap();
    }
    other_reader.get(1, DEADLINE).unwrap();
    assert_eq!(reader.head(), None);
    drop(gate);
    assert_filled(&reader, 2, 2);
    assert_filled(&reader, 1, 1);
}

fn a_writer_can_run_ahead_of_its_stream(device: Device) {
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let (writer, reader) = (fixture.writer("linear"), fixture.reader());
    for index in 1..=200 {
        // An overloaded machine can outlast the second that an open waits.
        let mut loan =
            grainline_test_support::eventually_some("a slot", || writer.open(index).ok());
        fill(&stream, &mut loan, 0..360, index as u8);
        loan.commit_on(&stream).unwrap();
    }
    writer.flush(DEADLINE).unwrap();
    (197..=200).for_each(|index| assert_filled(&reader, index, index as u8));
    assert_eq!(reader.runtime().lost, 0);
}

fn a_queued_commit_outlives_its_writer(device: Device) {
    let (fixture, stream) = (Fixture::new(device), warm_stream(device));
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    reader.payload_region(0).unwrap();
    let mut loan = writer.open(1).unwrap();
    drop(writer);

    let gate = Gate::close(&stream);
    fill(&stream, &mut loan, 0..360, 5);
    loan.commit_on(&stream).unwrap();
    assert!(!reader.is_gone());
    drop(gate);
    eventually("the flow's end", || reader.is_gone());
    assert_filled(&reader, 1, 5);
}

fn a_commit_that_lost_its_slot_is_reported(device: Device) {
    let (fixture, stream) = (Fixture::new(device), warm_stream(device));
    let (writer, rival) = (fixture.writer("vmm"), fixture.writer("vmm"));
    let gate = Gate::close(&stream);
    writer.open(1).unwrap().commit_on(&stream).unwrap();
    let next_lap = 1 + Fixture::SLOTS;
    assert!(matches!(rival.open(next_lap), Err(Error::Conflict { .. })));
    // A stock writer makes no claim: it only puts its index into the header.
    let header = fixture.flow_path().join("slots/data.1");
    let header = std::fs::File::options().write(true).open(header).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&header, &next_lap.to_ne_bytes(), 8).unwrap();
    drop(gate);
    assert!(matches!(
        writer.flush(DEADLINE),
        Err(Error::Overwritten { .. })
    ));
    writer.flush(DEADLINE).unwrap();
}

fn the_check_follows_the_readers_stream(device: Device) {
    let (fixture, stream) = (Fixture::new(device), warm_stream(device));
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    let result = device.alloc_host(writer.layout().grain_size).unwrap();
    for (index, overwrite) in [(1, false), (2, true)] {
        write_pattern(&writer, index);
        let grain = reader.try_get(index).unwrap();
        let region = grain.region().unwrap();

        let gate = Gate::close(&stream);
        // SAFETY: the result and the grain outlive the check.
        unsafe { stream.copy(result.region(), region) }.unwrap();
        let check = grain.check_after(&stream).unwrap();
        assert!(!check.is_ready());
        assert!(matches!(
            check.wait(BRIEFLY),
            Err(Error::Device(DeviceError::TimedOut))
        ));
        reader.interrupt().raise();
        assert!(matches!(check.wait(DEADLINE), Err(Error::Interrupted)));
        reader.interrupt().clear();
        let _next_lap = overwrite.then(|| writer.open(index + Fixture::SLOTS).unwrap());
        drop(gate);

        match check.wait(DEADLINE) {
            Ok(()) if !overwrite => pattern::check(result.bytes(), 0, index).unwrap(),
            Err(Error::Overwritten { .. }) if overwrite => {}
            outcome => panic!("grain {index}: {outcome:?}"),
        }
    }
}
