//! Sets the link options of `libmxl.so`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Programs built for MXL ask the loader for this name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmxl.so.1");
    // Thread-local destructors and fork handlers point into the library, so `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
