//! Tests of the installed C library, made by compiling and running C programs.
//!
//! Cargo does not rebuild a shared library for its tests: run `cargo build -p grainline-capi` first.

mod c;
mod collective;
mod contract;
mod declarations;
mod examples;
mod fabrics;
mod gpu;
mod headers;
mod loading;
mod needs_golden;
mod needs_reference;
mod packaging;
mod peer;
mod prefix;
