//! The `mxl-info` command.

fn main() -> std::process::ExitCode {
    grainline_mxl_tools::main(grainline_mxl_tools::info::run)
}
