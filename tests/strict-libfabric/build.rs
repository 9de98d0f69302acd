//! Compiles the stand-in, which needs libfabric's headers.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=c");
    let library = format!("{}/libfabric-strict.so", env::var("OUT_DIR").unwrap());
    let built = Command::new("cc")
        .args(["-std=gnu11", "-g", "-Wall", "-shared", "-fPIC", "-pthread"])
        .args(["c/providers.c", "c/objects.c", "c/transfers.c"])
        .args([
            "-Wl,--version-script=c/versions.map",
            "-ldl",
            "-o",
            &library,
        ])
        .status();
    // Only its users fail, so that the workspace builds without the headers. A missing file counts
    // as changed, so the next build tries again.
    if !built.is_ok_and(|status| status.success()) {
        let _ = std::fs::remove_file(&library);
        println!("cargo::rerun-if-changed={library}");
    }
    println!("cargo::rustc-env=STRICT_LIBFABRIC={library}");
}
