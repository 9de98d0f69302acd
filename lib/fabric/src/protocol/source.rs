//! A flow at the sender, before the receiver has asked for it.

use std::sync::Arc;

use grainline::{GrainReader, Reader, SampleReader};

use super::record::Shape;
use super::send_samples::MAX_SAMPLE_BYTES;
use crate::link::options::SendOptions;
use crate::link::status::Path;
use crate::link::tally::Tally;
use crate::staging::{Registrar, Ring};
use crate::{Error, Result};

/// A flow that is ready to be sent.
pub(crate) struct Source {
    pub tally: Arc<Tally>,
    pub(super) shape: Shape,
    pub(super) media: Media,
    pub(super) options: SendOptions,
}

pub(super) enum Media {
    Grains(Ring, GrainReader),
    Samples(SampleReader),
}

impl Source {
    /// Chooses the flow's path and registers its memory.
    pub fn new(reader: Reader, options: SendOptions, registrar: &dyn Registrar) -> Result<Self> {
        let (id, shape) = (reader.id(), Shape::of(reader.info()));
        let (path, media) = match reader {
            Reader::Grains(reader) => {
                let ring = Ring::for_source(&reader, registrar)?;
                (ring.path(), Media::Grains(ring, reader))
            }
            Reader::Samples(_) if options.lossless => {
                return Err(Error::Invalid(format!(
                    "flow {id} is audio, and only grains can be sent losslessly"
                )));
            }
            Reader::Samples(reader) => {
                let (channels, most) = (
                    reader.layout().channels,
                    MAX_SAMPLE_BYTES / reader.layout().sample_size as usize,
                );
                if channels as usize > most {
                    return Err(Error::Invalid(format!(
                        "flow {id} has {channels} channels, and a link carries at most {most}"
                    )));
                }
                (Path::HostBounce, Media::Samples(reader))
            }
        };
        Ok(Self {
            tally: Arc::new(Tally::new(options.channel.unwrap_or(id), path)),
            shape,
            media,
            options,
        })
    }
}
