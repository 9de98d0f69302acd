//! Readers on other devices, with the test backend's four. `examples/gpu/two-gpus.sh` does the same
//! on real ones.

use grainline::payload::{Backend, Conversion, Device, DeviceError};
use grainline::{Error, Payload, ReaderOptions, WriterOptions};
use grainline_test_support::{TempDomain, pattern, run};

use crate::support::{Fixture, SCHEMES, cause, check_pattern, read_by_kernel, write_pattern};

fn device(ordinal: u32) -> Device {
    Backend::load("test").unwrap().device(ordinal).unwrap()
}

#[test]
fn a_peer_maps_the_writers_memory() {
    for scheme in SCHEMES {
        let fixture = Fixture::new(device(0));
        let writer = fixture.writer(scheme);
        write_pattern(&writer, 1);
        let options = ReaderOptions::new()
            .device(1)
            .copy_without_peer_access(true);
        let reader = fixture.reader_with(&options).unwrap();
        let region = reader.try_get(1).unwrap().region().unwrap();
        pattern::check(&read_by_kernel(device(1), region), 0, 1).unwrap();
        write_pattern(&writer, 5);
        pattern::check(&read_by_kernel(device(1), region), 0, 5).unwrap();
    }
}

#[test]
fn without_peer_access_a_reader_gets_an_error_or_asks_for_a_copy() {
    for scheme in SCHEMES {
        let fixture = Fixture::new(device(0));
        let writer = fixture.writer(scheme);
        let error = fixture
            .reader_with(&ReaderOptions::new().device(2))
            .unwrap_err();
        assert!(matches!(
            cause(&error),
            DeviceError::NoPeerAccess {
                device: 2,
                holder: 0
            }
        ));
        let error = fixture
            .reader_with(&ReaderOptions::new().device(9))
            .unwrap_err();
        assert!(matches!(cause(&error), DeviceError::NoDevice { .. }));

        let reader = fixture
            .reader_with(
                &ReaderOptions::new()
                    .device(2)
                    .copy_without_peer_access(true),
            )
            .unwrap();
        let copy_of =
            |index| read_by_kernel(device(2), reader.try_get(index).unwrap().region().unwrap());
        for index in 1..=2 * Fixture::SLOTS {
            write_pattern(&writer, index);
            pattern::check(&copy_of(index), 0, index).unwrap();
        }

        // The copy follows further slices and a rewrite of the same index.
        let mut loan = writer.open(9).unwrap();
        loan.fill(1).unwrap();
        loan.commit_slices(10).unwrap();
        let partial = reader.try_get_slices(9, 10).unwrap();
        assert_eq!(read_by_kernel(device(2), partial.region().unwrap())[0], 1);
        loan.commit().unwrap();
        assert!(copy_of(9).iter().all(|&byte| byte == 1));
        write_pattern(&writer, 9);
        pattern::check(&copy_of(9), 0, 9).unwrap();
        assert!(!partial.is_intact());
    }
}

#[test]
fn devices_are_matched_by_uuid_and_listing_needs_none() {
    if let Some(argument) = grainline_test_support::role("reader") {
        let (expected, path) = argument.split_once(' ').unwrap();
        let domain = grainline::Domain::open(path).unwrap();
        let id = domain.flows().unwrap()[0];
        assert_eq!(domain.status(id).unwrap().info.device_index, Some(1));
        let grain = domain.grain_reader(id).unwrap().try_get(1).unwrap();
        return match grain.region() {
            Ok(region) => {
                assert_eq!(region.location().unwrap().ordinal().to_string(), expected);
                check_pattern(&grain);
            }
            Err(error) => assert!(error.to_string().contains(expected), "{error}"),
        };
    }
    for scheme in SCHEMES {
        let fixture = Fixture::new(device(1));
        let writer = fixture.writer(scheme);
        write_pattern(&writer, 1);
        for (visible, expected) in [
            ("1,0", "0"),
            ("3,2,1", "2"),
            ("0,2", "hidden"),
            ("", "none"),
        ] {
            run(fixture
                .child("reader", expected)
                .env("GRAINLINE_TEST_DEVICES", visible))
            .success();
        }
    }
}

#[test]
fn a_family_means_vmm_where_the_device_has_it() {
    let (fixture, empty) = (Fixture::new(device(0)), TempDomain::new());
    let domain = grainline::Domain::open(&empty).unwrap();
    let create = |name: &str, ordinal| {
        let options = WriterOptions::new().payload(Payload::named(name)?.on_device(ordinal));
        let writer = domain.grain_writer(&fixture.video, &options)?;
        Ok::<_, Error>(writer.device_ring().unwrap().backend().to_owned())
    };
    assert_eq!(create("test", 0).unwrap(), "test-vmm");
    assert_eq!(create("test", 3).unwrap(), "test-linear");
    for (name, ordinal, text) in [
        ("test-vmm", 3, "use test-linear"),
        ("test-other", 0, "no known payload backend"),
        ("test", 4, "the last one is 3"),
        ("absent", 0, "not installed"),
    ] {
        let error = create(name, ordinal).unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
    assert_eq!(empty.entries(), [""; 0]);
}

#[test]
fn only_a_writer_that_names_linear_lets_stock_readers_see_zeros() {
    let fixture = Fixture::new(device(3));
    for (name, open_to_stock) in [("test", false), ("test-linear", true)] {
        let options = WriterOptions::new().payload(Payload::named(name).unwrap().on_device(3));
        let writer = fixture
            .domain
            .grain_writer(&fixture.video, &options)
            .unwrap();
        assert_eq!(fixture.flow_path().join("grains").exists(), open_to_stock);
        write_pattern(&writer, 1);
        check_pattern(&fixture.reader().try_get(1).unwrap());
    }
}

#[test]
fn a_backend_or_a_uuid_needs_no_location() {
    let fixture = Fixture::new(device(0));
    let create = |keys: &str| {
        let options = WriterOptions::from_json(format!(r#"{{"payload": {{{keys}}}}}"#))?;
        let writer = fixture.domain.grain_writer(&fixture.video, &options)?;
        Ok::<_, Error>(writer.device_ring().map(|ring| ring.device().unwrap()))
    };
    let second = format!(
        r#""backend": "test-vmm", "deviceUuid": "{}""#,
        device(1).uuid()
    );
    assert_eq!(create(r#""backend": "host""#).unwrap(), None);
    assert_eq!(create(r#""backend": "test""#).unwrap(), Some(device(0)));
    assert_eq!(create(&second).unwrap(), Some(device(1)));
    assert_eq!(
        create(&format!(r#"{second}, "deviceIndex": 0"#)).unwrap(),
        Some(device(1))
    );
    for (keys, text) in [
        (second.replace("6772", "0000"), "hidden"),
        (second.replace("test-vmm", "host"), "host memory"),
    ] {
        let error = create(&keys).unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}

#[test]
fn without_cuda_a_device_flow_is_an_error_and_no_placeholder() {
    if grainline_test_support::role("writer").is_none() {
        run(grainline_test_support::role_command("writer", "").env("CUDA_VISIBLE_DEVICES", ""))
            .success();
        return;
    }
    let fixture = Fixture::new(device(0));
    let options = WriterOptions::from_json(r#"{"payload": {"location": "device"}}"#).unwrap();
    let error = fixture
        .domain
        .grain_writer(&fixture.video, &options)
        .unwrap_err();
    assert!(
        error.to_string().contains("cuda payload backend"),
        "{error}"
    );
}

#[test]
fn a_peer_mapped_address_is_its_holders_but_only_the_reader_can_use_it() {
    let fixture = Fixture::new(device(0));
    let writer = fixture.writer("vmm");
    write_pattern(&writer, 1);
    let reader = fixture
        .reader_with(&ReaderOptions::new().device(1))
        .unwrap();
    let address = reader.try_get(1).unwrap().device_address().unwrap();
    assert_eq!(device(1).backend().device_of(address).unwrap(), device(0));
    assert_eq!(
        device(1).region_at(address, 16).unwrap().location(),
        Some(device(1))
    );
    assert!(device(0).region_at(address, 16).is_err());
}

#[test]
fn a_backend_with_the_first_table_still_works() {
    if grainline_test_support::role("user").is_none() {
        let mut user = grainline_test_support::role_command("user", "");
        run(user.env("GRAINLINE_TEST_FAULT", "first-table")).success();
        return;
    }
    let (fixture, stream) = (Fixture::new(device(0)), device(1).stream().unwrap());
    let (writer, reader) = (fixture.writer("linear"), fixture.reader());
    assert_eq!(device(0).pci_address(), None);
    device(0).flush_remote_writes().unwrap();
    write_pattern(&writer, 1);
    let (grain, mut loan) = (reader.try_get(1).unwrap(), writer.open(2).unwrap());
    let source = device(2)
        .region_at(grain.device_address().unwrap(), grain.len())
        .unwrap();
    let small = grainline::Definition::video(2, 2, grainline::Rate::hz(25));
    let conversion = Conversion::new(&small.build().unwrap()).unwrap();
    // SAFETY: the reader keeps the source, and the commit the slot.
    unsafe {
        stream.copy(loan.region().unwrap(), source).unwrap();
        let refused = (device(0).stream().unwrap()).pack(
            &conversion,
            loan.region().unwrap(),
            grain.region().unwrap(),
        );
        assert!(matches!(refused, Err(DeviceError::Unsupported(_))));
    }
    loan.commit_on(&stream).unwrap();
    let copy = reader.get(2, grainline_test_support::DEADLINE).unwrap();
    pattern::check(&copy.to_vec().unwrap(), 0, 1).unwrap();
}
