//! Lists the interfaces that MXL's fabrics calls can use.

fn main() -> std::process::ExitCode {
    grainline_mxl_tools::main(grainline_mxl_tools::fabrics_info::run)
}
