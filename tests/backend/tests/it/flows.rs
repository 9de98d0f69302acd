//! Writing and reading device flows.

use grainline::payload::{Device, DeviceError, MemoryKind};
use grainline::{Definition, Error, Rate, ReaderOptions, WriterOptions};
use grainline_test_support::{DEADLINE, pattern, role, role_command, run};

use crate::support::{
    Fixture, SCHEMES, assert_same, cause, check_pattern, read_by_kernel, write_pattern,
};

conformance! {
    a_reader_in_the_same_process_sees_each_lap_in_place,
    another_process_imports_once,
    a_reader_on_any_device_maps_or_copies,
    grains_are_copied_to_and_from_every_device,
    slices_cover_both_planes,
    grains_move_between_host_and_device_flows,
    opaque_grains_keep_their_length,
    a_second_writer_shares_the_ring,
    a_ring_that_does_not_fit_leaves_nothing,
}

fn a_reader_in_the_same_process_sees_each_lap_in_place(device: Device) {
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let (writer, reader) = (fixture.writer(scheme), fixture.reader());
        let fresh = read_by_kernel(device, reader.payload_region(3).unwrap());
        assert!(fresh.iter().all(|&byte| byte == 0));
        for index in 1..=3 * Fixture::SLOTS {
            write_pattern(&writer, index);
            let grain = reader.try_get(index).unwrap();
            check_pattern(&grain);
            pattern::check(&read_by_kernel(device, grain.region().unwrap()), 0, index).unwrap();
        }

        let grain = reader.try_get(3 * Fixture::SLOTS).unwrap();
        assert!(matches!(grain.as_ptr(), Err(Error::NotHostMemory { .. })));
        assert_eq!(
            grain.device_address().unwrap(),
            grain.region().unwrap().address()
        );
        // SAFETY: nothing is queued.
        assert!(unsafe { device.stream().unwrap().fill(grain.region().unwrap(), 0) }.is_err());

        // No copy stands between them: what the writer does to the slot shows at once.
        writer.open(4 * Fixture::SLOTS).unwrap().fill(9).unwrap();
        assert!(
            read_by_kernel(device, grain.region().unwrap())
                .iter()
                .all(|&byte| byte == 9)
        );
        assert!(matches!(grain.to_vec(), Err(Error::Overwritten { .. })));
    }
}

fn another_process_imports_once(device: Device) {
    if let Some((fixture, scheme)) = Fixture::of_role(device, "reader") {
        let allocations = || device.usage().unwrap().allocations;
        let reader = fixture.reader();
        let grain = reader.get(1, DEADLINE).unwrap();
        assert_eq!(allocations(), 0);
        let (kind, imports) = match &*scheme {
            "vmm" => (MemoryKind::Vmm, 1),
            _ => (MemoryKind::Imported, Fixture::SLOTS),
        };
        assert_eq!(grain.region().unwrap().kind(), kind);
        (1..=Fixture::SLOTS).for_each(|index| check_pattern(&reader.try_get(index).unwrap()));
        assert_eq!(allocations(), imports);
        fixture
            .reader_with(&ReaderOptions::new().import_at_open(true))
            .unwrap();
        return assert_eq!(allocations(), 2 * imports);
    }
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let writer = fixture.writer(scheme);
        (1..=Fixture::SLOTS).for_each(|index| write_pattern(&writer, index));
        run(&mut fixture.child("reader", scheme)).success();
    }
}

fn a_reader_on_any_device_maps_or_copies(device: Device) {
    if let Some((fixture, _)) = Fixture::of_role(device, "reader") {
        return read_on_every_device(&fixture);
    }
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let writer = fixture.writer(scheme);
        write_pattern(&writer, 1);
        read_on_every_device(&fixture);
        run(&mut fixture.child("reader", scheme)).success();
    }
}

fn read_on_every_device(fixture: &Fixture) {
    for other in fixture.device.backend().devices() {
        let options = ReaderOptions::new().device(other.ordinal());
        assert_eq!(
            fixture.reader_with(&options).is_ok(),
            other.can_access(fixture.device).unwrap()
        );
        let grain = fixture
            .reader_with(&options.copy_without_peer_access(true))
            .unwrap()
            .try_get(1)
            .unwrap();
        pattern::check(&read_by_kernel(other, grain.region().unwrap()), 0, 1).unwrap();
    }
}

fn grains_are_copied_to_and_from_every_device(device: Device) {
    let fixture = Fixture::new(device);
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    write_pattern(&writer, 1);
    let (grain, size) = (reader.try_get(1).unwrap(), writer.layout().grain_size);
    for other in device.backend().devices() {
        let (stream, buffer) = (other.stream().unwrap(), other.alloc(size).unwrap());
        // As GStreamer's elements get it: an address that may be on any device.
        let address = grain.device_address().unwrap();
        let source = other.region_at(address, size).unwrap();
        let mut loan = writer.open(2).unwrap();
        loan.fill(0).unwrap();
        // SAFETY: the stream is waited for below.
        unsafe {
            stream.copy(buffer.region(), source).unwrap();
            stream
                .copy_rows(loan.region().unwrap(), 100, buffer.region(), 200, 100, 2)
                .unwrap();
        }
        stream.synchronize().unwrap();
        loan.commit().unwrap();
        let (original, copy) = (
            grain.to_vec().unwrap(),
            reader.try_get(2).unwrap().to_vec().unwrap(),
        );
        assert_eq!(
            copy[..200],
            [&original[..100], &original[200..300]].concat(),
            "{other:?}"
        );
    }
}

fn slices_cover_both_planes(device: Device) {
    let fixture = Fixture::new(device);
    let (writer, reader) = (fixture.writer("vmm"), fixture.reader());
    let layout = *writer.layout();
    let picture = pattern::bytes(layout.grain_size, 0, 1);
    let (mut loan, mut expected) = (writer.open(1).unwrap(), vec![0xee; layout.grain_size]);
    for end in [120, 240, 360] {
        for bytes in layout.byte_ranges(end - 120..end) {
            loan.write_at(bytes.start, &picture[bytes.clone()]).unwrap();
            expected[bytes.clone()].copy_from_slice(&picture[bytes]);
        }
        loan.commit_slices(end).unwrap();
        let mut found = vec![0xee; layout.grain_size];
        reader
            .try_get_slices(1, end)
            .unwrap()
            .copy_to(&mut found)
            .unwrap();
        assert_same(&found, &expected, end);
    }
}

/// In a child, where the test backend refuses to copy memory that is not registered.
fn grains_move_between_host_and_device_flows(device: Device) {
    if role("mover").is_none() {
        run(role_command("mover", "").env("GRAINLINE_TEST_FAULT", "pageable")).success();
        return;
    }
    let schemes = ["host", "vmm", "linear", "host"];
    let studios = schemes.map(|_| Fixture::new(device));
    let ends: Vec<_> = studios
        .iter()
        .zip(schemes)
        .map(|(fixture, scheme)| (fixture.writer(scheme), fixture.reader()))
        .collect();
    for index in 1..=2 * Fixture::SLOTS {
        write_pattern(&ends[0].0, index);
        for pair in ends.windows(2) {
            let ((_, from), (to, result)) = (&pair[0], &pair[1]);
            let mut loan = to.open(index).unwrap();
            for slices in [0..100, 100..360] {
                loan.copy_from(&from.try_get(index).unwrap(), slices)
                    .unwrap();
            }
            loan.commit().unwrap();
            check_pattern(&result.try_get(index).unwrap());
        }
    }
    write_pattern(&ends[1].0, 100);
    ends[0].1.register_with(device).unwrap();
}

fn opaque_grains_keep_their_length(device: Device) {
    let fixture = Fixture::new(device);
    let tensors = Definition::opaque(1001, Rate::hz(50)).build().unwrap();
    let writer = fixture
        .domain
        .grain_writer(&tensors, &WriterOptions::new().payload(device.into()))
        .unwrap();
    let reader = fixture.domain.grain_reader(tensors.id()).unwrap();
    for (index, len) in (1..).zip([1001, 0, 17]) {
        writer.write(index, &pattern::bytes(len, 0, index)).unwrap();
        let grain = reader.try_get(index).unwrap();
        assert_eq!(grain.region().unwrap().len(), len);
        check_pattern(&grain);
    }
}

fn a_second_writer_shares_the_ring(device: Device) {
    if let Some((fixture, scheme)) = Fixture::of_role(device, "joiner") {
        let writer = fixture.writer(&scheme);
        assert!(!writer.created());
        return write_pattern(&writer, 2);
    }
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let creator = fixture.writer(scheme);
        write_pattern(&creator, 1);
        run(&mut fixture.child("joiner", scheme)).success();
        check_pattern(&fixture.reader().try_get(2).unwrap());
    }

    // With descriptors, the writer that is left keeps the ring and lets new readers in.
    let fixture = Fixture::new(device);
    let (creator, joiner) = (fixture.writer("vmm"), fixture.writer("vmm"));
    write_pattern(&creator, 1);
    drop(creator);
    write_pattern(&joiner, 2);
    (1..=2).for_each(|index| check_pattern(&fixture.reader().try_get(index).unwrap()));
}

fn a_ring_that_does_not_fit_leaves_nothing(device: Device) {
    let fixture = Fixture::new(device);
    let video = Definition::video(7680, 4320, Rate::hz(50)).build().unwrap();
    let slots = (device.usage().unwrap().total / (80 << 20) + 1) as u32;
    let options = WriterOptions::new().payload(device.into()).slots(slots);
    let error = fixture.domain.grain_writer(&video, &options).unwrap_err();
    assert!(
        matches!(cause(&error), DeviceError::OutOfMemory(text) if text.contains("the ring needs")),
        "{error}"
    );
    assert_eq!(std::fs::read_dir(fixture.domain.path()).unwrap().count(), 0);
}
