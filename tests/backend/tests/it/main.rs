//! The conformance suite that every payload backend passes.
//!
//! Each test in `conformance!` runs on the test backend, and under `needs_gpu` on CUDA.
//! `GRAINLINE_CONFORMANCE_BACKEND` names another family to run the `needs_gpu` tests on.

/// Declares tests from functions that take a device.
macro_rules! conformance {
    ($($test:ident),* $(,)?) => {
        mod imitated {
            $(#[test]
            fn $test() {
                super::$test(crate::support::device("test"));
            })*
        }

        mod needs_gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                let _turn = crate::support::gpu_turn();
                super::$test(crate::support::real_device());
            })*
        }
    };
}

mod bands;
mod commits;
mod cuda;
mod devices;
mod flows;
mod graphs;
mod header;
mod kernels;
mod layout;
mod lifetimes;
mod loading;
mod memory;
mod oracle;
mod streams;
mod support;
mod tensors;
