//! The receiving side of one audio flow.

use std::time::Duration;

use grainline::SampleWriter;

use super::{bad_record, failed};
use crate::End;
use crate::protocol::{Counters, Now, Record};

pub(super) fn apply(
    writer: &SampleWriter,
    record: &Record<'_>,
    counters: &Counters,
    latency: Duration,
    now: Now,
) -> Result<(), End> {
    let Record::Samples {
        end,
        count,
        lost,
        bytes,
        ..
    } = *record
    else {
        return Err(bad_record("a record that does not fit an audio flow"));
    };
    let layout = writer.layout();
    if u64::from(count) * u64::from(layout.channels * layout.sample_size) != bytes.len() as u64 {
        return Err(bad_record("a number of samples other than it sent"));
    }
    // A stopped flow leaves the ring alone: samples that are not committed spoil older ones.
    let Some(mut counts) = counters.unless_stopped() else {
        return Ok(());
    };
    let mut loan = writer.open(end, count as usize).map_err(failed)?;
    loan.write_planar_bytes(bytes).map_err(failed)?;
    loan.commit().map_err(failed)?;
    counts.count_media(end, count.into(), bytes.len(), now.instant);
    counts.count_loss(lost);
    counts.status.latency.record(latency);
    Ok(())
}
