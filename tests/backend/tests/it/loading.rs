//! Each reason why a backend cannot be used has its own error.

use std::path::Path;
use std::process::Command;

use grainline::payload::{Backend, DeviceError};
use grainline_test_support::{repository_root, role, role_command, run};

/// In a child, prints the outcome of loading the backend that the role's argument names.
fn is_child() -> bool {
    let Some(name) = role("load") else {
        return false;
    };
    match Backend::load(&name) {
        Ok(backend) => println!("loaded {}", backend.path().display()),
        Err(error) => println!("{error:?}\n{error}"),
    }
    true
}

fn load_with(name: &str, variable: &str, value: impl AsRef<std::ffi::OsStr>) -> String {
    run(role_command("load", name).env(variable, value))
        .success()
        .text()
}

#[track_caller]
fn assert_says(text: &str, parts: [&str; 2]) {
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "expected {parts:?} in: {text}"
    );
}

#[test]
fn a_missing_backend_says_where_to_get_it() {
    let error = Backend::load("absent-linear").unwrap_err();
    assert!(matches!(error, DeviceError::NotInstalled { .. }));
    assert_says(
        &error.to_string(),
        ["libmxl-payload-absent.so", "MXL_PAYLOAD_PLUGIN_PATH"],
    );
}

#[test]
fn a_wrong_version_a_missing_driver_and_a_missing_device_differ() {
    if is_child() {
        return;
    }
    assert_says(
        &load_with("test", "GRAINLINE_TEST_FAULT", "version"),
        ["Version", "version 2"],
    );
    assert_says(
        &load_with("test", "GRAINLINE_TEST_FAULT", "no-driver"),
        ["NoDriver", "no usable driver"],
    );
    assert_says(
        &load_with("test", "GRAINLINE_TEST_DEVICES", ""),
        ["NoDevice", "no device"],
    );
    let error = Backend::load("test").unwrap().device(4).unwrap_err();
    assert_says(&error.to_string(), ["device 4", "the last one is 3"]);
}

#[test]
fn cuda_without_a_device_says_what_is_missing() {
    if is_child() {
        return;
    }
    let text = load_with("cuda", "CUDA_VISIBLE_DEVICES", "");
    let says = |kind, remedy| text.contains(kind) && text.contains(remedy);
    assert!(
        says("NoDriver", "NVIDIA driver")
            || says("NoDriver", "nvidia-smi")
            || says("NoDevice", "nvidia-smi"),
        "{text}"
    );
}

#[test]
fn the_plugin_path_is_searched_first() {
    if is_child() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let copy = folder
        .path()
        .canonicalize()
        .unwrap()
        .join("libmxl-payload-test.so");
    std::fs::copy(Backend::load("test").unwrap().path(), &copy).unwrap();
    let path = std::env::join_paths([Path::new("/absent"), folder.path()]).unwrap();
    assert_says(
        &load_with("test", "MXL_PAYLOAD_PLUGIN_PATH", &path),
        ["loaded", copy.to_str().unwrap()],
    );
}

#[test]
fn a_file_that_is_no_complete_backend_is_refused() {
    if is_child() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (
        folder.path().join("bad.c"),
        folder.path().join("libmxl-payload-bad.so"),
    );
    let load = || load_with("bad", "MXL_PAYLOAD_PLUGIN_PATH", folder.path());
    std::fs::write(&library, "not a library").unwrap();
    assert_says(&load(), ["Unloadable", "libmxl-payload-bad.so"]);

    let entry =
        |body| format!("GrainlineTable const *grainline_payload_backend(void) {{ {body} }}");
    for (code, cause) in [
        ("int other;".into(), "grainline_payload_backend"),
        (entry("return 0;"), "no table"),
        (
            entry("static GrainlineTable t = {1, 16}; return &t;"),
            "has 16 bytes",
        ),
        (
            entry("static GrainlineTable t = {1, sizeof t}; return &t;"),
            "lacks a function",
        ),
    ] {
        std::fs::write(&source, format!("#include <grainline_backend.h>\n{code}")).unwrap();
        let include = repository_root().join("backends/abi/include");
        let mut compile = Command::new("cc");
        run(compile
            .args(["-shared", "-fPIC", "-I"])
            .arg(include)
            .arg(&source)
            .arg("-o")
            .arg(&library))
        .success();
        assert_says(&load(), ["Unloadable", cause]);
    }
}
