//! The collectives through the C ABI.

use grainline_test_support::{Process, TempDomain};

use crate::c::Program;
use crate::examples::example;

#[test]
fn the_calls() {
    Program::test("collective").run();
}

#[test]
fn the_calls_under_valgrind() {
    Program::test("collective").run_under_valgrind();
}

#[test]
fn the_example_mixes_three_ranks() {
    let (program, domain) = (example("all_reduce", "libmxl"), TempDomain::new());
    let ranks = ["0", "1", "2"].map(|rank| {
        let place = [
            ("GRAINLINE_RANK", rank),
            ("GRAINLINE_SIZE", "3"),
            ("MXL_DOMAIN", domain.arg()),
        ];
        Process::spawn(program.command().envs(place))
    });
    for (rank, mut process) in ranks.into_iter().enumerate() {
        let expected = format!(
            "rank {rank}: the bus is at 6, and its mix-minus at {}\n",
            5 - rank
        );
        assert_eq!(process.wait().success().text(), expected);
    }
    assert!(domain.entries().is_empty());
}
