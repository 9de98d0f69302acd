//! Allocating, registering, exporting and importing.

use grainline::payload::{Access, Device, DeviceError, MemoryKind, Region};
use grainline_test_support::{pattern, role, role_command, run};

use crate::support::{Fixture, assert_same, buffer_of, contents};

conformance! {
    a_device_describes_itself,
    uploads_and_downloads_keep_every_byte,
    too_large_an_allocation_gives_the_sizes,
    a_read_only_mapping_registers_twice,
    part_of_a_buffer_is_shared_with_another_process,
    an_import_in_the_same_process_outlives_the_buffer,
    bad_exports_are_refused,
    an_address_is_checked_before_it_is_a_region,
    a_dma_buf_exists_if_the_device_says_so,
}

fn a_device_describes_itself(device: Device) {
    let backend = device.backend();
    println!("{device}; {}", backend.driver());
    assert_eq!(backend.device_by_uuid(device.uuid()).unwrap(), device);
    assert!(device.to_string().contains(device.name()) && !device.name().is_empty());
    assert!(device.can_access(device).unwrap());
    device.flush_remote_writes().unwrap();
    if let Some(address) = device.pci_address() {
        println!("at {address}");
        assert!(address.len() == "0000:3b:00.0".len() && address == address.to_lowercase());
    }
    let usage = device.usage().unwrap();
    assert!(0 < usage.free && usage.free <= usage.total);

    let buffer = device.alloc(1000).unwrap();
    assert_eq!(
        (buffer.region().len(), buffer.region().kind()),
        (1000, MemoryKind::Linear)
    );
    assert_eq!(
        backend.device_of(buffer.region().address() + 999).unwrap(),
        device
    );
    let host = device.alloc_host(16).unwrap();
    assert!(matches!(
        backend.device_of(host.region().address()),
        Err(DeviceError::Invalid(_))
    ));
    assert!(device.usage().unwrap().allocations > usage.allocations);
}

fn uploads_and_downloads_keep_every_byte(device: Device) {
    const CHUNK: usize = 512 << 10;
    let stream = device.stream().unwrap();
    for len in [0, 1, 4097, CHUNK, CHUNK + 1, 2 * CHUNK, 5 * CHUNK - 3] {
        let mut expected = vec![7; len + 10];
        let buffer = buffer_of(&stream, &expected);
        pattern::fill(&mut expected[3..3 + len], 1, len as u64);
        stream.upload(&buffer, 3, &expected[3..3 + len]).unwrap();
        assert_same(&contents(&stream, &buffer), &expected, len);

        let mut registered = device.alloc_host(len).unwrap();
        pattern::fill(registered.bytes_mut(), 2, 0);
        stream.upload(&buffer, 10, registered.bytes()).unwrap();
        registered.bytes_mut().fill(0);
        stream
            .download(registered.bytes_mut(), &buffer, 10)
            .unwrap();
        pattern::check(registered.bytes(), 2, 0).unwrap();
        assert!(matches!(
            stream.upload(&buffer, 11, registered.bytes()),
            Err(DeviceError::Invalid(_))
        ));
    }
}

fn too_large_an_allocation_gives_the_sizes(device: Device) {
    let len = 2 * device.usage().unwrap().total as usize;
    let error = device.alloc(len).unwrap_err();
    assert!(matches!(error, DeviceError::OutOfMemory(_)), "{error}");
    assert!(
        error
            .to_string()
            .contains(&format!("{len} bytes are needed")),
        "{error}"
    );
    device.alloc(1).unwrap();
}

fn a_read_only_mapping_registers_twice(device: Device) {
    let bytes = pattern::bytes(1 << 20, 3, 0);
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    std::fs::write(&file, &bytes).unwrap();
    let map = memmap2::MmapOptions::new()
        .map_raw_read_only(&std::fs::File::open(&file).unwrap())
        .unwrap();
    let region = Region::host(map.as_ptr(), map.len());
    let (stream, buffer) = (device.stream().unwrap(), device.alloc(bytes.len()).unwrap());
    // SAFETY: the mapping and the buffer outlive the registrations and the copy.
    unsafe {
        let first = device.register_host(region, Access::Read).unwrap();
        let _second = device.register_host(region, Access::Read).unwrap();
        drop(first);
        stream.copy(buffer.region(), region).unwrap();
        assert_same(&contents(&stream, &buffer), &bytes, "the mapping");
        assert!(device.register_host(buffer.region(), Access::Read).is_err());
    }
}

fn part_of_a_buffer_is_shared_with_another_process(device: Device) {
    let stream = device.stream().unwrap();
    let mut expected = pattern::bytes(100_000, 4, 0);
    if let Some(export) = role("importer") {
        let part = device
            .import(&serde_json::from_str::<Vec<u8>>(&export).unwrap())
            .unwrap();
        assert_eq!(part.region().kind(), MemoryKind::Imported);
        assert_same(&contents(&stream, &part), &expected[1234..6234], "the part");
        return stream.upload(&part, 0, &[9; 5000]).unwrap();
    }
    let buffer = buffer_of(&stream, &expected);
    let part = Region::device(device, buffer.region().address() + 1234, 5000);
    // SAFETY: the buffer outlives the export and the importer.
    let export = unsafe { device.export(part) }.unwrap();
    run(&mut role_command(
        "importer",
        format!("{:?}", export.as_bytes()),
    ))
    .success();
    expected[1234..6234].fill(9);
    assert_same(&contents(&stream, &buffer), &expected, "the whole");
}

fn an_import_in_the_same_process_outlives_the_buffer(device: Device) {
    let (stream, bytes) = (device.stream().unwrap(), pattern::bytes(10_000, 5, 0));
    let buffer = buffer_of(&stream, &bytes);
    // SAFETY: the memory is the backend's own, so its imports keep it alive.
    let export = unsafe { device.export(buffer.region().slice(16, 100)) }.unwrap();
    let import = device.import(export.as_bytes()).unwrap();
    drop((export, buffer));
    let _other = buffer_of(&stream, &[0; 10_000]);
    assert_eq!(contents(&stream, &import), bytes[16..116]);
}

fn an_address_is_checked_before_it_is_a_region(device: Device) {
    let (fixture, stream) = (Fixture::new(device), device.stream().unwrap());
    let (_writer, reader) = (fixture.writer("vmm"), fixture.reader());
    let (buffer, host) = (device.alloc(4096).unwrap(), device.alloc_host(16).unwrap());
    let address = buffer.region().address();
    assert_eq!(device.region_at(address, 4096).unwrap(), buffer.region());
    assert!(
        device.region_at(host.region().address(), 16).is_err() && device.region_at(0, 16).is_err()
    );
    // The rest needs `access`, which is optional for other backends.
    if ["test", "cuda"].contains(&device.backend().name()) {
        assert!(device.region_at(address, 1 << 44).is_err());
        let grain = reader.device_ring().unwrap().address(0).unwrap();
        // SAFETY: nothing is queued.
        let error = unsafe { stream.fill(device.region_at(grain, 16).unwrap(), 0) }.unwrap_err();
        assert!(error.to_string().contains("read-only"), "{error}");
    }
}

fn bad_exports_are_refused(device: Device) {
    let buffer = device.alloc(4096).unwrap();
    // SAFETY: the buffer outlives the exports and imports.
    let export = |region| unsafe { device.export(region) };
    assert!(export(Region::device(device, buffer.region().address(), 1 << 40)).is_err());
    assert!(export(Region::device(device, 4096, 1)).is_err());
    assert!(export(Region::host([0].as_ptr(), 1)).is_err());

    let good = export(buffer.region()).unwrap();
    assert!(device.import(&good.as_bytes()[..100]).is_err());
    for (field, at) in [("version", 7), ("uuid", 8), ("offset", 30), ("length", 38)] {
        let mut bytes = good.as_bytes().to_vec();
        bytes[at] ^= 0x40;
        assert!(device.import(&bytes).is_err(), "{field}");
    }
}

fn a_dma_buf_exists_if_the_device_says_so(device: Device) {
    let buffer = device.alloc(4 << 20).unwrap();
    match buffer.region().slice(8200, 100_000).dma_buf() {
        Ok(dma_buf) => assert_eq!(dma_buf.offset, 8200 % rustix::param::page_size() as u64),
        Err(DeviceError::Unsupported(cause)) => assert!(!device.supports_dma_buf(), "{cause}"),
        Err(error) => panic!("{error}"),
    }
}
