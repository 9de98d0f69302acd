//! One flow at the sender.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{Format, Layout, Reader};

use super::Conditions;
use super::grains::GrainSender;
use super::queue::SendQueue;
use super::samples::SampleSender;
use crate::protocol::record::{MAX_RECORD_MEDIA, Request};
use crate::protocol::{Counters, Now, Outbox};
use crate::staging::{Registrar, Ring};
use crate::{End, Error, SendOptions};

/// A flow that is ready to be sent.
pub(crate) struct Source {
    pub counters: Arc<Counters>,
    ring: Option<Ring>,
    pub(super) reader: Reader,
    pub(super) options: SendOptions,
}

impl Source {
    /// Chooses the flow's path and registers its memory.
    pub fn new(
        reader: Reader,
        options: SendOptions,
        registrar: &dyn Registrar,
    ) -> crate::Result<Self> {
        let id = reader.id();
        let ring = match &reader {
            Reader::Grains(reader) => Some(Ring::for_source(reader, registrar)?),
            Reader::Samples(_) if options.lossless => {
                return Err(Error::Invalid(format!(
                    "flow {id} is audio, and only grains can be sent losslessly"
                )));
            }
            Reader::Samples(reader) => {
                let channels = reader.layout().channels;
                let most = MAX_RECORD_MEDIA as u32 / reader.layout().sample_size;
                if channels > most {
                    return Err(Error::Invalid(format!(
                        "flow {id} has {channels} channels, and a link carries at most {most}"
                    )));
                }
                None
            }
        };
        let path = Ring::path_of(ring.as_ref(), registrar);
        Ok(Self {
            counters: Arc::new(Counters::new(options.channel.unwrap_or(id), path)),
            ring,
            reader,
            options,
        })
    }
}

#[expect(
    clippy::large_enum_variant,
    reason = "most flows are of the larger kind"
)]
pub(super) enum Media {
    Grains(GrainSender),
    Samples(SampleSender),
}

/// A flow that both ends have.
pub(crate) struct Channel {
    pub(super) media: Media,
    pub source: Source,
    /// Whether it is in line for a lane.
    pub is_ready: bool,
    /// Whether to find out if the source still exists, which takes a system call.
    pub is_suspect: bool,
    /// The source's count of commits, and when it last changed.
    pub moved: (u32, Instant),
    /// Set while the last writes leave.
    pub ending: Option<End>,
}

impl Channel {
    pub fn new(number: u32, mut source: Source, request: &Request, link: &Conditions) -> Self {
        let counters = source.counters.clone();
        let media = match source.reader.clone() {
            Reader::Grains(reader) => {
                let ring = source.ring.take().expect("a source of grains has a ring");
                Media::Grains(GrainSender::new(
                    number, reader, ring, counters, request, link,
                ))
            }
            Reader::Samples(reader) => {
                Media::Samples(SampleSender::new(number, reader, counters, request))
            }
        };
        Self {
            media,
            source,
            is_ready: false,
            is_suspect: false,
            moved: (0, Instant::now()),
            ending: None,
        }
    }

    /// Does all that can be done now, and says how soon to come back unprompted.
    pub fn advance(
        &mut self,
        link: &Conditions,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<Option<Duration>, End> {
        if self.ending.is_some() {
            if let Media::Grains(grains) = &mut self.media {
                grains.wind_down(outbox, now);
            }
            return Ok(None);
        }
        let commits = self.source.reader.commit_counter().load();
        if commits != self.moved.0 {
            self.moved = (commits, now.instant);
        }
        // Asked first, so that the last commit before a deletion is seen below.
        let is_gone = std::mem::take(&mut self.is_suspect) && self.source.reader.is_gone();
        if self.source.reader.is_damaged() {
            return Err(End::Failed("the source flow is damaged".into()));
        }
        let (delay, is_drained) = match &mut self.media {
            Media::Grains(grains) => (grains.advance(link, outbox, now)?, grains.is_drained()),
            Media::Samples(samples) => (samples.advance(link, outbox, now), samples.is_drained()),
        };
        if is_gone && is_drained {
            Err(End::SourceGone)
        } else {
            Ok(delay)
        }
    }

    pub(super) fn queue(&mut self) -> Option<&mut SendQueue> {
        match &mut self.media {
            Media::Grains(grains) => Some(&mut grains.queue),
            Media::Samples(_) => None,
        }
    }

    pub fn can_post(&mut self) -> bool {
        self.ending.is_none()
            && (self.queue()).is_some_and(|queue| queue.is_next_ready() == Ok(Some(true)))
    }

    pub fn is_video(&self) -> bool {
        self.source.reader.info().format == Format::Video
    }

    pub fn is_too_slow(&self) -> bool {
        match &self.media {
            Media::Grains(grains) => grains.is_too_slow(),
            Media::Samples(samples) => samples.congestion.is_too_slow(),
        }
    }

    /// What it needs while its source is live, in bits a second. A lossless flow follows no clock.
    pub fn rate_needed(&self) -> u64 {
        let info = self.source.reader.info();
        let bytes = match (&self.media, info.layout) {
            (_, Layout::Samples(layout)) => u64::from(layout.channels * layout.sample_size),
            (Media::Grains(grains), _) if !self.source.options.lossless => grains.grain_len as u64,
            _ => 0,
        };
        (8 * bytes).saturating_mul(info.rate.numerator().into())
            / u64::from(info.rate.denominator())
    }
}
