//! Each rank holds a band of a picture. Together they find one exposure histogram for all of it,
//! and where each band's coded bytes go in one file.
//!
//!     cargo build --example collective
//!     MXL_DOMAIN=/dev/shm/mxl mpirun -n 3 target/debug/examples/collective

use grainline_collective::{Element, Group, Operation, Operator, Spec};

const LEVELS: usize = 256;

fn main() -> anyhow::Result<()> {
    let group = Group::builder("exposure").join()?;
    let rank = group.rank();
    let band = vec![100 + rank as u8; 1920 * 90];

    // An exchange is made once. Its input is written in place, and its result read in place.
    let histograms = group.exchange(&Spec::new(Operation::AllReduce, Element::U32, LEVELS))?;
    let mut input = histograms.loan(LEVELS, group.timeout())?;
    let counts = input.as_mut::<u32>()?;
    counts.fill(0);
    band.iter()
        .for_each(|&level| counts[usize::from(level)] += 1);
    let mut histogram = input.start()?;

    // Meanwhile, a blocking call over slices.
    let (coded_size, mut offset) = (1000 * (rank as i64 + 1), [0]);
    group.exclusive_scan(&[coded_size], &mut offset, Operator::Sum)?;

    let histogram = histogram.wait(group.timeout())?;
    let levels = histogram
        .part::<u32>(0)?
        .iter()
        .filter(|&&count| count > 0)
        .count();
    println!(
        "rank {rank}: the picture has {levels} levels, and this band goes at byte {}",
        offset[0]
    );
    Ok(())
}
