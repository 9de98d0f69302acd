//! A reader's account of a flow: every index is received or reported lost, once and in order.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::media::{CHANNELS, Flow, Sound, Verdict};
use crate::message::Message;
use crate::report::Defect;

const REPORT_INTERVAL: Duration = Duration::from_millis(150);

pub struct Coverage {
    flow: Flow,
    next: Option<u64>,
    received: u64,
    lost: u64,
    reported_at: Instant,
}

impl Coverage {
    pub fn new(flow: Flow) -> Self {
        Self {
            flow,
            next: None,
            received: 0,
            lost: 0,
            reported_at: Instant::now(),
        }
    }

    /// Takes the verdict on a grain that Grainline has vouched for.
    pub fn grain(&mut self, index: u64, verdict: Verdict) {
        self.cover(index..index + 1);
        match verdict {
            Ok(source) => self.receive(1, index, source),
            Err(wrong) => Message::Found(Defect::WrongByte, wrong).send(),
        }
    }

    /// Checks interleaved samples that Grainline has vouched for.
    pub fn samples(&mut self, first: u64, samples: &[f32]) {
        let count = (samples.len() / CHANNELS) as u64;
        self.cover(first..first + count);
        match self.flow.check_samples(first, samples) {
            Ok(Sound { source, silences }) => {
                let silent: u64 = silences.iter().map(|run| run.end - run.start).sum();
                silences
                    .into_iter()
                    .filter(|_| self.flow == Flow::Audio)
                    .for_each(|run| Message::Silence(run).send());
                self.lost += silent;
                if let Some(source) = source {
                    self.receive(count - silent, first, source);
                }
            }
            Err(wrong) => Message::Found(Defect::WrongByte, wrong).send(),
        }
    }

    pub fn lose(&mut self, indices: Range<u64>) {
        self.lost += indices.end - indices.start;
        self.cover(indices);
    }

    /// For a source that says only how many it has lost since the last media.
    pub fn lose_next(&mut self, count: u64) {
        if let Some(next) = self.next {
            self.lose(next..next + count);
        }
    }

    pub fn next(&self) -> Option<u64> {
        self.next
    }

    pub fn rewind(&mut self, to: u64) {
        self.next = Some(to);
    }

    fn cover(&mut self, indices: Range<u64>) {
        if let Some(next) = self
            .next
            .replace(indices.end)
            .filter(|&next| next != indices.start)
        {
            let defect = match next < indices.start {
                true => Defect::UncountedLoss,
                false => Defect::OvercountedLoss,
            };
            let name = self.flow.name();
            Message::Found(
                defect,
                format!("{name}: index {next} was due, but {indices:?} came"),
            )
            .send();
        }
    }

    fn receive(&mut self, count: u64, index: u64, source: Flow) {
        self.received += count;
        if self.reported_at.elapsed() >= REPORT_INTERVAL {
            self.reported_at = Instant::now();
            Message::Read {
                flow: self.flow,
                source,
                newest: self.flow.rate().time_of(index),
                received: std::mem::take(&mut self.received),
                lost: std::mem::take(&mut self.lost),
            }
            .send();
        }
    }
}
