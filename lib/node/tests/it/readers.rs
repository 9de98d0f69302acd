//! The C library and `mxlsrc` get flows of other hosts, and stock MXL reads a destination.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};

use grainline_node::State;
use grainline_test_support::{build_dir, pattern, run, shared_object};

use crate::support::{Camera, RATE, Site, video};

#[test]
fn a_c_program_gets_a_definition_and_a_reader() {
    type Handle = *mut c_void;
    type Text = *const c_char;
    let [studio, gallery] = Site::pair("");
    let flows = [video("Described"), video("Read")];
    let _camera = Camera::start(&studio, 1, &flows);
    (flows.iter()).for_each(|flow| gallery.sees(flow.id(), State::Live));
    let text = |text: &str| CString::new(text).unwrap();
    let [described, read] = flows.each_ref().map(|flow| text(&flow.id().to_string()));
    let (mut buffer, mut size, mut reader) = ([0u8; 4096], 4096, null_mut());
    // SAFETY: the types are those of `mxl/flow.h`, and every pointer outlives its call.
    unsafe {
        let mxl = libloading::Library::new(shared_object("libmxl.so")).unwrap();
        let create = mxl.get::<extern "C" fn(Text, Text) -> Handle>(b"mxlCreateInstance");
        let instance = create.unwrap()(text(gallery.rig.domain.arg()).as_ptr(), null());
        let get =
            mxl.get::<extern "C" fn(Handle, Text, *mut u8, &mut usize) -> c_int>(b"mxlGetFlowDef");
        assert_eq!(
            get.unwrap()(instance, described.as_ptr(), buffer.as_mut_ptr(), &mut size),
            0
        );
        let open = mxl
            .get::<extern "C" fn(Handle, Text, Text, &mut Handle) -> c_int>(b"mxlCreateFlowReader");
        assert_eq!(
            open.unwrap()(instance, read.as_ptr(), null(), &mut reader),
            0
        );
        mxl.get::<extern "C" fn(Handle) -> c_int>(b"mxlDestroyInstance")
            .unwrap()(instance);
        std::mem::forget(mxl);
    }
    assert_eq!(&buffer[..size - 1], flows[0].json().as_bytes());
}

/// Has the `mxlsrc` in `plugins` save a frame, which must be a recent one of the seed 1.
fn check_mxlsrc(site: &Site, plugins: &Path, libraries: &Path, flow: &str) {
    let line = format!(
        "mxlsrc domain={} {flow} num-buffers=1",
        site.rig.domain.arg()
    );
    let mut launch = Command::new("gst-launch-1.0");
    launch
        .args(line.split(' '))
        .args(["!", "filesink", "location=frame"]);
    launch
        .current_dir(site.rig.path(""))
        .env("LD_LIBRARY_PATH", libraries);
    std::os::unix::fs::symlink(plugins.join("libgstmxl.so"), site.rig.path("libgstmxl.so"))
        .unwrap();
    launch
        .env("GST_REGISTRY", site.rig.path("registry"))
        .env("GST_PLUGIN_PATH", site.rig.path(""));
    run(&mut launch).success();
    let (frame, now) = (site.rig.load("frame"), RATE.current_index());
    assert_eq!(frame.len(), 2048);
    assert!((now - 1500..=now).any(|index| pattern::check(&frame, 1, index).is_ok()));
}

#[test]
fn mxlsrc_gets_a_flow_of_another_host() {
    let [studio, gallery] = Site::pair("");
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    check_mxlsrc(
        &gallery,
        &build_dir(),
        &build_dir(),
        &format!("flow-id={}", camera.id),
    );
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn needs_reference_stock_mxlsrc_reads_a_destination() {
    let [studio, gallery] = Site::pair("");
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    gallery.sees(camera.id, State::Live);
    let flow = format!(
        "video-flow-id={}",
        gallery.route("Out Camera")[0].destination
    );
    let libraries = PathBuf::from(std::env::var_os("MXL_REFERENCE").unwrap()).join("lib");
    check_mxlsrc(
        &gallery,
        &libraries.join("gstreamer-1.0"),
        &libraries,
        &flow,
    );
}
