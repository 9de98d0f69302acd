//! Device flows from C, on the test backend. `scripts/gpu-suite` runs the same program on CUDA.

use crate::c::{Program, scratch, succeed};

#[test]
fn device_flows_work_from_c() {
    let test = std::env::current_exe().unwrap();
    let (program, build) = (Program::test("gpu"), test.ancestors().nth(2).unwrap());
    succeed(
        program
            .command()
            .arg(scratch().path())
            .env("MXL_PAYLOAD_PLUGIN_PATH", build),
    );
}
