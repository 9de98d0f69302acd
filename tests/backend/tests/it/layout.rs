//! What a device flow puts in its directory, and what readers make of damage there.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use grainline::Error;
use grainline::ReaderOptions;
use grainline::payload::Device;
use serde_json::{Value, json};

use crate::support::{Studio, check_pattern, write_pattern};

conformance! {
    a_linear_flow_has_the_files_of_mxls_extension,
    a_vmm_flow_has_no_grains_folder,
    a_flow_that_names_no_uuid_is_found_by_ordinal,
    damaged_descriptors_give_errors,
}

fn descriptor(studio: &Studio) -> Value {
    serde_json::from_slice(&std::fs::read(studio.flow_path().join("payload.json")).unwrap())
        .unwrap()
}

fn a_linear_flow_has_the_files_of_mxls_extension(device: Device) {
    let studio = Studio::new(device);
    let size = studio.writer("linear").layout().grain_size as u64;
    let _writer = studio.writer("linear");
    let family = device.backend().name();
    let slots: Vec<_> = (0..4)
        .map(|n| json!({"index": n, "path": format!("payload/slot.{n}"), "size": size}))
        .collect();
    let expected = json!({
        "backend": format!("{family}-linear"), "deviceIndex": 0, "deviceUuid": device.uuid().to_string(),
        "export": format!("{family}-ipc"), "grainCount": 4, "grainSize": size, "location": "device",
        "slots": slots, "version": 1,
    });
    assert_eq!(descriptor(&studio), expected);

    let file = |name: &str| std::fs::read(studio.flow_path().join(name)).unwrap();
    assert!(
        String::from_utf8(file("payload.json"))
            .unwrap()
            .contains(r"payload\/slot.3")
    );
    assert_eq!(file("payload/slot.3").len(), 64);
    assert_eq!(file("data")[56..64], [1, 0, 0, 0, 0, 0, 0, 0]);
    let grain = std::fs::metadata(studio.flow_path().join("grains/data.0")).unwrap();
    assert!(
        grain.len() >= 8192 + size && grain.blocks() * 512 < size,
        "full length, but sparse"
    );
}

fn a_vmm_flow_has_no_grains_folder(device: Device) {
    let studio = Studio::new(device);
    let _writer = studio.writer("vmm");
    assert!(!studio.flow_path().join("grains").exists());
    let entries: Vec<_> = std::fs::read_dir(studio.flow_path().join("payload"))
        .unwrap()
        .collect();
    assert!(matches!(&entries[..], [Ok(entry)] if entry.file_type().unwrap().is_socket()));
}

fn a_flow_that_names_no_uuid_is_found_by_ordinal(device: Device) {
    let studio = Studio::new(device);
    let writer = studio.writer("linear");
    write_pattern(&writer, 1);
    let text =
        json!({"backend": descriptor(&studio)["backend"], "deviceIndex": 0, "location": "device"});
    std::fs::write(studio.flow_path().join("payload.json"), text.to_string()).unwrap();
    check_pattern(&studio.reader().try_get(1).unwrap());
}

fn damaged_descriptors_give_errors(device: Device) {
    let studio = Studio::new(device);
    let writer = studio.writer("linear");
    let (good, path) = (descriptor(&studio), studio.flow_path().join("payload.json"));
    let open = || studio.reader_with(&ReaderOptions::new().import_at_open(true));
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
    let handle = studio.flow_path().join("payload/slot.2");
    std::fs::write(&handle, [0; 63]).unwrap();
    assert!(matches!(open(), Err(Error::Damaged { .. })));
    std::fs::write(&handle, [0; 64]).unwrap();
    assert!(matches!(open(), Err(Error::Payload { .. })));
    write_pattern(&writer, 1);
}
