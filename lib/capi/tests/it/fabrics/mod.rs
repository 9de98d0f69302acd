//! `libmxl-fabrics`.

mod contract;
mod examples;
mod needs_golden;
mod needs_reference;
mod peer;
mod recovery;

use crate::c::Program;
use crate::prefix;

fn program(name: &str) -> Program {
    Program::build(
        &prefix::in_crate(&format!("tests/c/fabrics_{name}.c")),
        &["libmxl-fabrics"],
    )
}
