//! The receiving side of one audio flow.

use std::sync::Arc;
use std::time::Duration;

use grainline::SampleWriter;

use super::output::Output;
use super::pulse::Now;
use super::receive_grains::{failed, misled};
use super::record::Record;
use crate::link::status::End;
use crate::link::tally::Tally;

/// The most records that may be on their way. It bounds the backlog of a paused receiver.
const ROOM: u32 = 32;

pub(super) struct SampleReceiver {
    channel: u32,
    tally: Arc<Tally>,
    /// Room that the sender has not been told of.
    unannounced: u32,
}

impl SampleReceiver {
    pub fn new(channel: u32, tally: Arc<Tally>) -> Self {
        Self {
            channel,
            tally,
            unannounced: ROOM,
        }
    }

    pub fn apply(
        &mut self,
        writer: &SampleWriter,
        record: &Record<'_>,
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
            return Err(misled("a record that does not fit an audio flow"));
        };
        let layout = writer.layout();
        if u128::from(count) * u128::from(layout.channels) * u128::from(layout.sample_size)
            != bytes.len() as u128
        {
            return Err(misled("a number of samples other than it sent"));
        }
        // A stopped flow leaves the ring alone: samples that are not committed spoil older ones.
        let is_counted = self.tally.update_unless_stopped(|counts| {
            counts.count_media(end, count.into(), bytes.len(), now.instant);
            counts.count_loss(lost);
            counts.status.latency.record(latency);
        });
        if is_counted {
            let mut loan = writer.open(end, count as usize).map_err(failed)?;
            loan.write_planar_bytes(bytes).map_err(failed)?;
            loan.commit().map_err(failed)?;
        }
        self.unannounced += 1;
        Ok(())
    }

    pub fn offer_room(&mut self, output: &mut Output) {
        if self.unannounced >= ROOM / 4 {
            output.send(&Record::Room {
                channel: self.channel,
                records: std::mem::take(&mut self.unannounced),
            });
        }
    }
}
