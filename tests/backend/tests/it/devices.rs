//! Readers on other devices, with the test backend's four. `examples/gpu/two-gpus.sh` does the same
//! on real ones.

use grainline::payload::{Backend, Device, DeviceError};
use grainline::{Error, Payload, ReaderOptions, WriterOptions};
use grainline_test_support::{TempDomain, pattern, run};

use crate::support::{SCHEMES, Studio, cause, check_pattern, read_by_kernel, write_pattern};

fn device(ordinal: u32) -> Device {
    Backend::load("test").unwrap().device(ordinal).unwrap()
}

#[test]
fn a_peer_maps_the_writers_memory() {
    for scheme in SCHEMES {
        let studio = Studio::new(device(0));
        let writer = studio.writer(scheme);
        write_pattern(&writer, 1);
        let options = ReaderOptions::new()
            .device(1)
            .copy_without_peer_access(true);
        let reader = studio.reader_with(&options).unwrap();
        let region = reader.try_get(1).unwrap().region().unwrap();
        pattern::check(&read_by_kernel(device(1), region), 0, 1).unwrap();
        write_pattern(&writer, 5);
        pattern::check(&read_by_kernel(device(1), region), 0, 5).unwrap();
    }
}

#[test]
fn without_peer_access_a_reader_gets_an_error_or_asks_for_a_copy() {
    for scheme in SCHEMES {
        let studio = Studio::new(device(0));
        let writer = studio.writer(scheme);
        let error = studio
            .reader_with(&ReaderOptions::new().device(2))
            .unwrap_err();
        assert!(matches!(
            cause(&error),
            DeviceError::NoPeerAccess {
                device: 2,
                holder: 0
            }
        ));
        let error = studio
            .reader_with(&ReaderOptions::new().device(9))
            .unwrap_err();
        assert!(matches!(cause(&error), DeviceError::NoDevice { .. }));

        let reader = studio
            .reader_with(
                &ReaderOptions::new()
                    .device(2)
                    .copy_without_peer_access(true),
            )
            .unwrap();
        let copy_of =
            |index| read_by_kernel(device(2), reader.try_get(index).unwrap().region().unwrap());
        for index in 1..=2 * Studio::SLOTS {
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
        let studio = Studio::new(device(1));
        let writer = studio.writer(scheme);
        write_pattern(&writer, 1);
        for (visible, expected) in [
            ("1,0", "0"),
            ("3,2,1", "2"),
            ("0,2", "hidden"),
            ("", "none"),
        ] {
            run(studio
                .child("reader", expected)
                .env("GRAINLINE_TEST_DEVICES", visible))
            .success();
        }
    }
}

#[test]
fn a_family_means_vmm_where_the_device_has_it() {
    let (studio, empty) = (Studio::new(device(0)), TempDomain::new());
    let domain = grainline::Domain::open(&empty).unwrap();
    let create = |name: &str, ordinal| {
        let options = WriterOptions::new().payload(Payload::named(name)?.on_device(ordinal));
        let writer = domain.grain_writer(&studio.video, &options)?;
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
