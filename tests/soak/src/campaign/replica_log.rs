//! Keeps a record of what a replica holds, by looking at its ring and at no counter.

use std::ops::Range;

use grainline::{Domain, GrainReader, Reader, ReaderOptions, SampleReader};

use super::ranges::Ranges;
use crate::media::{CHANNELS, Flow};

pub struct ReplicaLog {
    flow: Flow,
    reader: Option<Reader>,
    /// Seen whole and right.
    pub held: Ranges,
    /// Looked at while the ring reached them.
    pub seen: Ranges,
}

impl ReplicaLog {
    pub fn new(flow: Flow) -> Self {
        Self {
            flow,
            reader: None,
            held: Ranges::default(),
            seen: Ranges::default(),
        }
    }

    /// The index after the replica's head.
    fn reach(&self) -> Option<u64> {
        Some(self.reader.as_ref()?.head()? + u64::from(!self.flow.is_audio()))
    }

    /// Where a new puller takes the replica up: after its head, or at it if it is unfinished.
    pub fn first_missing(&self) -> Option<u64> {
        let end = self.reach()?;
        let is_unfinished = matches!(&self.reader, Some(Reader::Grains(reader)) if reader.try_get(end - 1).is_err());
        Some(end - u64::from(is_unfinished))
    }

    /// Fails on wrong media.
    pub fn look(&mut self, domain: &Domain) -> Result<(), String> {
        let reader = self.reader.take().filter(|reader| !reader.is_gone());
        let options = ReaderOptions::new().record_reads(false);
        self.reader = reader.or_else(|| domain.reader_with(self.flow.id(), &options).ok());
        match (self.reader.clone(), self.reach()) {
            (Some(Reader::Grains(reader)), Some(end)) => self.look_at_grains(&reader, end),
            (Some(Reader::Samples(reader)), Some(end)) => self.look_at_samples(&reader, end),
            _ => Ok(()),
        }
    }

    fn look_at_grains(&mut self, reader: &GrainReader, end: u64) -> Result<(), String> {
        // The oldest quarter of the ring is on loan to the link.
        let ring = end - u64::from(reader.layout().slots) / 4 * 3..end;
        // A grain that was missing may have come since.
        for index in self.held.gaps(ring.clone()).into_iter().flatten() {
            if let Ok(bytes) = reader.try_get(index).and_then(|grain| grain.to_vec()) {
                self.flow.check_grain(index, &bytes)?;
                self.held.insert(index..index + 1);
            }
        }
        if reader
            .head()
            .is_some_and(|head| head < end + u64::from(reader.layout().slots) / 8)
        {
            // The grain at the head may be on its way still.
            self.seen.insert(ring.start..end - 1);
        }
        Ok(())
    }

    fn look_at_samples(&mut self, reader: &SampleReader, end: u64) -> Result<(), String> {
        let ring = end - reader.layout().max_window() as u64 / 8 * 7..end;
        for Range { start, end } in self.seen.gaps(ring) {
            let mut samples = vec![0.0; (end - start) as usize * CHANNELS];
            let window = reader.try_get(end, (end - start) as usize);
            if window
                .and_then(|window| window.copy_interleaved(&mut samples))
                .is_err()
            {
                continue;
            }
            let mut from = start;
            for silence in self.flow.check_samples(start, &samples)?.silences {
                self.held
                    .insert(std::mem::replace(&mut from, silence.end)..silence.start);
            }
            self.held.insert(from..end);
            self.seen.insert(start..end);
        }
        Ok(())
    }
}
