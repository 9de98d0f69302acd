//! The `mxl-data-probe` command.

fn main() -> std::process::ExitCode {
    grainline_mxl_tools::main(grainline_mxl_tools::data_probe::run)
}
