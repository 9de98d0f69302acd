//! One flow at the receiver: what it asks for, and the pace at which its media is published.

use std::sync::Arc;
use std::time::Duration;

use grainline::{Layout, SampleWriter, Writer};

use super::grains::GrainReceiver;
use super::{Outcome, bad_record, failed};
use crate::protocol::record::{Request, Samples, Shape, Start};
use crate::protocol::{Counters, Now, Outbox, Pacer, Record};
use crate::staging::{Registrar, Ring};
use crate::{End, Error, ReceiveOptions, Transport};

/// After a stall, media is published at most this many times faster than it plays, so that readers
/// are not lapped by what the sender kept for them.
const CATCH_UP: u32 = 4;

/// A flow that is ready to be filled.
pub(crate) struct Replica {
    pub counters: Arc<Counters>,
    /// `None` for audio. Declared before the writer, whose memory it uses.
    pub(super) grains: Option<GrainReceiver>,
    writer: Arc<Writer>,
    options: ReceiveOptions,
    /// Grains, or samples of each channel.
    depth: u32,
    /// Half of the ring's history, and the pace of media that is later than that.
    catch_up: Option<(Duration, Pacer)>,
}

impl Replica {
    /// Chooses the flow's path and registers its memory.
    pub fn new(
        writer: Arc<Writer>,
        options: ReceiveOptions,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let (id, carrier) = (writer.id(), registrar.capabilities());
        let (ring, depth) = match &*writer {
            Writer::Grains(grains) => {
                let window = GrainReceiver::window(grains, &options, carrier);
                (
                    Some(Ring::for_target(grains, window, registrar)?),
                    grains.layout().slots,
                )
            }
            Writer::Samples(_) if options.lossless_from.is_some() => {
                return Err(Error::Invalid(format!(
                    "flow {id} is audio, and only grains can be received losslessly"
                )));
            }
            Writer::Samples(samples) => (None, samples.layout().max_window() as u32),
        };
        let path = Ring::path_of(ring.as_ref(), registrar);
        let counters = Arc::new(Counters::new(options.channel.unwrap_or(id), path));
        counters.lock().released = options.lossless_from.unwrap_or(0);
        let grains = match (&*writer, ring) {
            (Writer::Grains(writer), Some(ring)) => Some(GrainReceiver::new(
                ring, writer, &counters, &options, carrier,
            )),
            _ => None,
        };
        let half_history = writer.info().rate.period() * depth / 2;
        let is_paced = options.lossless_from.is_none() && carrier.transport == Transport::Stream;
        Ok(Self {
            counters,
            grains,
            writer,
            options,
            depth,
            catch_up: is_paced.then(|| (half_history, Pacer::new(half_history / CATCH_UP))),
        })
    }

    pub(super) fn request(&self) -> Request {
        let start = match (
            self.options.lossless_from,
            self.writer.head(),
            &*self.writer,
        ) {
            (Some(first), ..) => Start::Lossless(first),
            // The head itself, if an earlier link left it unfinished.
            (None, Some(head), Writer::Grains(writer)) => {
                Start::Resume(head.saturating_add(writer.is_finished(head).into()))
            }
            (None, Some(head), Writer::Samples(_)) => Start::Resume(head),
            (None, None, _) if self.options.from_oldest => Start::Oldest,
            (None, None, _) => Start::Head,
        };
        let grains = self.grains.as_ref();
        Request {
            flow: self.counters.flow,
            shape: Shape::of(self.writer.info()),
            start,
            window: grains.map_or(self.depth, |grains| grains.window),
            slots: self.depth,
            eager: grains.is_some_and(|grains| grains.ring.is_staged()),
            path: self.counters.status().path,
        }
    }

    /// Acts on the flow's next record, all earlier writes having landed. With a delay, the record
    /// must be offered again after it. `peer_time` is `now` on the sender's clock.
    pub(super) fn apply(
        &mut self,
        channel: u32,
        record: &Record<'_>,
        peer_time: u64,
        now: Now,
    ) -> Outcome {
        let info = self.writer.info();
        let (committed_at, count) = match (record, info.layout) {
            (Record::Commit(commit), Layout::Grains(layout)) => (
                commit.committed_at,
                (commit.slices >= layout.total_slices).into(),
            ),
            (Record::Samples(samples), _) => (samples.committed_at, samples.count),
            _ => (u64::MAX, 0),
        };
        let latency = Duration::from_nanos(peer_time.saturating_sub(committed_at));
        let catch_up = self.catch_up.as_mut().filter(|(late, _)| latency > *late);
        if let pause @ Some(_) = (catch_up.as_ref()).and_then(|(_, pacer)| pacer.wait(now.instant))
        {
            return Ok(pause);
        }
        match (record, &mut self.grains, &*self.writer) {
            (&Record::Accept(path), ..) => self.counters.start(path),
            (&Record::Congested(is_too_slow), ..) => self.counters.set_too_slow(is_too_slow),
            (_, Some(grains), Writer::Grains(writer)) => {
                if let delay @ Some(_) = grains.apply(channel, writer, record, latency, now)? {
                    return Ok(delay);
                }
            }
            (Record::Samples(samples), _, Writer::Samples(writer)) => {
                publish_samples(writer, samples, &self.counters, latency, now)?
            }
            _ => return Err(bad_record("a record that does not fit an audio flow")),
        }
        if let Some((_, pacer)) = catch_up {
            pacer.charge(info.rate.period() * count / CATCH_UP, now.instant);
        }
        Ok(None)
    }

    /// Tells the sender what there is room for.
    pub(super) fn give_credit(&mut self, channel: u32, outbox: &mut Outbox, now: Now) -> Outcome {
        match (&mut self.grains, &*self.writer) {
            (Some(grains), Writer::Grains(writer)) => {
                grains.give_credit(channel, writer, outbox, now)
            }
            _ => Ok(None),
        }
    }
}

fn publish_samples(
    writer: &SampleWriter,
    samples: &Samples<'_>,
    counters: &Counters,
    latency: Duration,
    now: Now,
) -> Result<(), End> {
    let (layout, count, len) = (
        writer.layout(),
        u64::from(samples.count),
        samples.bytes.len(),
    );
    if count * u64::from(layout.channels * layout.sample_size) != len as u64 {
        return Err(bad_record("a number of samples other than it sent"));
    }
    // A stopped flow leaves the ring alone: samples that are not committed spoil older ones.
    let Some(mut counts) = counters.unless_stopped() else {
        return Ok(());
    };
    let mut loan = writer.open(samples.end, count as usize).map_err(failed)?;
    loan.write_planar_bytes(samples.bytes).map_err(failed)?;
    loan.commit().map_err(failed)?;
    counts.count_media(samples.end, count, len, now.instant);
    counts.count_loss(samples.lost);
    counts.status.latency.record(latency);
    Ok(())
}
