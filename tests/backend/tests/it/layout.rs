//! What a device flow puts in its directory, and what readers make of damage there.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use grainline::Error;
use grainline::ReaderOptions;
use grainline::payload::Device;
use serde_json::{Value, json};

use crate::support::{Fixture, check_pattern, write_pattern};

conformance! {
    a_linear_flow_has_the_files_of_mxls_extension,
    a_vmm_flow_has_no_grains_folder,
    a_flow_that_names_no_uuid_is_found_by_ordinal,
    damaged_descriptors_give_errors,
}

fn descriptor(fixture: &Fixture) -> Value {
    serde_json::from_slice(&std::fs::read(fixture.flow_path().join("payload.json")).unwrap())
        .unwrap()
}

fn a_linear_flow_has_the_files_of_mxls_extension(device: Device) {
    let fixture = Fixture::new(device);
    let size = fixture.writer("linear").layout().grain_size as u64;
    let _writer = fixture.writer("linear");
    let family = device.backend().name();
    let slots: Vec<_> = (0..4)
        .map(|n| json!({"index": n, "path": format!("payload/slot.{n}"), "size": size}))
        .collect();
    let expected = json!({
        "backend": format!("{family}-linear"), "deviceIndex": 0, "deviceUuid": device.uuid().to_string(),
        "export": format!("{family}-ipc"), "grainCount": 4, "grainSize": size, "location": "device",
        "slots": slots, "version": 1,
    });
    assert_eq!(descriptor(&fixture), expected);

    let file = |name: &str| std::fs::read(fixture.flow_path().join(name)).unwrap();
    assert!(
        String::from_utf8(file("payload.json"))
            .unwrap()
            .contains(r"payload\/slot.3")
    );
    assert_eq!(file("payload/slot.3").len(), 64);
    assert_eq!(file("data")[56..64], [1, 0, 0, 0, 0, 0, 0, 0]);
    let grain = std::fs::metadata(fixture.flow_path().join("grains/data.0")).unwrap();
    assert!(
        grain.len() >= 8192 + size && grain.blocks() * 512 < size,
        "full length, but sparse"
    );
}

fn a_vmm_flow_has_no_grains_folder(device: Device) {
    let fixture = Fixture::new(device);
    let _writer = fixture.writer("vmm");
    assert!(!fixture.flow_path().join("grains").exists());
    let entries: Vec<_> = std::fs::read_dir(fixture.flow_path().join("payload"))
        .unwrap()
        .collect();
    assert!(matches!(&entries[..], [Ok(entry)] if entry.file_type().unwrap().is_socket()));
}

fn a_flow_that_names_no_uuid_is_found_by_ordinal(device: Device) {
    let fixture = Fixture::new(device);
    let writer = fixture.writer("linear");
    write_pattern(&writer, 1);
    let text =
        json!({"backend": descriptor(&fixture)["backend"], "deviceIndex": 0, "location": "device"});
    std::fs::write(fixture.flow_path().join("payload.json"), text.to_string()).unwrap();
    check_pattern(&fixture.reader().try_get(1).unwrap());
}

fn damaged_descriptors_give_errors(device: Device) {
    let fixture = Fixture::new(device);
    let writer = fixture.writer("linear");
    let (good, path) = (
        descriptor(&fixture),
        fixture.flow_path().join("payload.json"),
    );
    let open = || fixture.reader_with(&ReaderOptions::new().import_at_open(true));
    let with = |key: &str, value: Value| {
        let mut changed = good.clone();
        changed[key] = value;
        changed.to_string()
    };
    for text in [
        String::new(),
        "[".repeat(100_000),
        " ".repeat(2 << 20),
        with("backend", json!("../../tmp/evil-linear")),
        with("backend", json!("unheard")),
        with("backend", json!(7)),
        with("version", json!(2)),
        with("deviceIndex", json!(-1)),
        with("deviceUuid", json!("GPU 0")),
    ] {
        std::fs::write(&path, &text).unwrap();
        let error = open().unwrap_err();
        assert!(
            matches!(error, Error::Damaged { .. }) && error.to_string().contains("payload.json"),
            "{error}"
        );
    }

    std::fs::write(&path, good.to_string()).unwrap();
    let handle = fixture.flow_path().join("payload/slot.2");
    std::fs::write(&handle, [0; 63]).unwrap();
    assert!(matches!(open(), Err(Error::Damaged { .. })));
    std::fs::write(&handle, [0; 64]).unwrap();
    assert!(matches!(open(), Err(Error::Payload { .. })));
    write_pattern(&writer, 1);
}

/// Stock MXL does not look at a flow's location. This runs in a child, which keeps it loaded.
#[test]
#[ignore = "needs MXL_REFERENCE"]
fn needs_reference_a_stock_reader_cannot_open_vmm_and_sees_zeros_in_linear() {
    let device = crate::support::device("test");
    let Some((fixture, scheme)) = Fixture::of_role(device, "stock") else {
        for scheme in crate::support::SCHEMES {
            let fixture = Fixture::new(device);
            let writer = fixture.writer(scheme);
            write_pattern(&writer, 1);
            grainline_test_support::run(&mut fixture.child("stock", scheme)).success();
        }
        return;
    };
    type Handle = *mut c_void;
    let prefix = PathBuf::from(std::env::var_os("MXL_REFERENCE").expect("MXL_REFERENCE"));
    let [domain, id] = [
        fixture.domain.path().display().to_string(),
        fixture.video.id().to_string(),
    ]
    .map(|text| CString::new(text).unwrap());
    // SAFETY: these are the functions' signatures, and a grain's header has 4096 bytes.
    unsafe {
        let stock = Box::leak(Box::new(
            libloading::Library::new(prefix.join("lib/libmxl.so")).unwrap(),
        ));
        let create = stock
            .get::<unsafe extern "C" fn(*const c_char, usize) -> Handle>(b"mxlCreateInstance")
            .unwrap();
        let open = stock
            .get::<unsafe extern "C" fn(Handle, *const c_char, usize, *mut Handle) -> u32>(
                b"mxlCreateFlowReader",
            )
            .unwrap();
        let get = stock
            .get::<unsafe extern "C" fn(Handle, u64, *mut u64, *mut *const u8) -> u32>(
                b"mxlFlowReaderGetGrainNonBlocking",
            )
            .unwrap();

        let (mut reader, mut header, mut payload) =
            (std::ptr::null_mut(), [0; 512], std::ptr::null());
        let status = open(create(domain.as_ptr(), 0), id.as_ptr(), 0, &mut reader);
        assert_eq!(status == 0, scheme == "linear", "{scheme}: status {status}");
        if status == 0 {
            assert_eq!(get(reader, 1, header.as_mut_ptr(), &mut payload), 0);
            let size = fixture.reader().layout().grain_size;
            assert!(
                std::slice::from_raw_parts(payload, size)
                    .iter()
                    .all(|&byte| byte == 0)
            );
        }
    }
}
