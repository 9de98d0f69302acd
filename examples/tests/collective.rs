//! Runs the collectives' example as three ranks.

use std::process::Command;

use grainline_test_support::{Process, TempDomain, example};

#[test]
fn ranks_share_a_histogram_and_offsets() {
    let domain = TempDomain::new();
    let ranks = ["0", "1", "2"].map(|rank| {
        let place = [
            ("GRAINLINE_RANK", rank),
            ("GRAINLINE_SIZE", "3"),
            ("MXL_DOMAIN", domain.arg()),
        ];
        Process::spawn(Command::new(example("collective")).envs(place))
    });
    for (rank, (mut process, offset)) in ranks.into_iter().zip([0, 1000, 3000]).enumerate() {
        let expected =
            format!("rank {rank}: the picture has 3 levels, and this band goes at byte {offset}\n");
        assert_eq!(process.wait().success().text(), expected);
    }
    assert!(domain.entries().is_empty());
}
