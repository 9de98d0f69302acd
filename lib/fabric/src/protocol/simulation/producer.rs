//! Writers that do all that writers may, and remember what they committed.

use std::collections::HashMap;

use grainline::{Grain, GrainLoan, GrainWriter, SampleReader, SampleWriter};
use grainline_test_support::pattern;

use super::network::Random;

/// One attempt at a grain. An index that is written again gets other bytes.
struct Take {
    bytes: Vec<u8>,
    committed_slices: u16,
}

pub struct VideoProducer {
    /// Up to two overlapping loans.
    open: Vec<GrainLoan>,
    writer: GrainWriter,
    next: u64,
    takes: HashMap<u64, Vec<Take>>,
}

impl VideoProducer {
    pub fn new(writer: GrainWriter) -> Self {
        Self {
            open: Vec::new(),
            writer,
            next: 1000,
            takes: HashMap::new(),
        }
    }

    pub fn step(&mut self, random: &mut Random) {
        if self.open.is_empty() {
            match random.below(40) {
                0 => self.next += 2,
                1 => self.next += 1 << 40,
                2 => self.next -= 1 + random.below(3) as u64,
                _ => {}
            }
            return self.begin();
        }
        let at = random.below(self.open.len());
        match random.below(40) {
            0 => drop(self.open.remove(at)),
            1 => self.open.remove(at).commit_invalid().unwrap(),
            2..=5 if self.open.len() == 1 => self.begin(),
            _ => self.commit_more(at, 1 + random.below(8) as u16),
        }
    }

    fn begin(&mut self) {
        let Ok(mut loan) = self.writer.open(self.next) else {
            return;
        };
        loan.clear();
        loan.fill(0xee).unwrap();
        let takes = self.takes.entry(self.next).or_default();
        takes.push(Take {
            bytes: pattern::bytes(loan.layout().grain_size, takes.len() as u64, self.next),
            committed_slices: 0,
        });
        self.open.push(loan);
        self.next += 1;
    }

    fn commit_more(&mut self, at: usize, more: u16) {
        let loan = &mut self.open[at];
        let (take, total) = (
            self.takes
                .get_mut(&loan.index())
                .unwrap()
                .last_mut()
                .unwrap(),
            loan.layout().total_slices,
        );
        let slices = take.committed_slices..total.min(take.committed_slices + more);
        for bytes in loan.layout().byte_ranges(slices.clone()) {
            loan.write_at(bytes.start, &take.bytes[bytes]).unwrap();
        }
        take.committed_slices = slices.end;
        loan.commit_slices(slices.end).unwrap();
        if slices.end == total {
            drop(self.open.remove(at));
        }
    }

    /// Commits one more whole grain, past all others, and gives its index.
    pub fn finish(&mut self) -> u64 {
        self.open.clear();
        self.next = self
            .takes
            .keys()
            .max()
            .map_or(self.next, |newest| newest + 1);
        self.begin();
        self.commit_more(0, self.writer.layout().total_slices);
        self.next - 1
    }

    fn matches(grain: &Grain, take: &Take) -> bool {
        // SAFETY: the simulation has one thread, so nothing writes meanwhile.
        let found = unsafe { std::slice::from_raw_parts(grain.as_ptr().unwrap(), grain.len()) };
        let mut ranges = grain.layout().byte_ranges(0..grain.valid_slices());
        grain.valid_slices() <= take.committed_slices
            && ranges.all(|bytes| found[bytes.clone()] == take.bytes[bytes])
    }

    /// All that the grain shows must be committed slices of one take of its index.
    pub fn check(&self, grain: &Grain) {
        let takes = self
            .takes
            .get(&grain.index())
            .map_or(&[][..], Vec::as_slice);
        assert!(
            takes.iter().any(|take| Self::matches(grain, take)),
            "{} slices of grain {} are wrong",
            grain.valid_slices(),
            grain.index()
        );
    }

    pub fn is_newest(&self, grain: &Grain) -> bool {
        grain.is_complete() && Self::matches(grain, self.takes[&grain.index()].last().unwrap())
    }
}

pub struct AudioProducer {
    writer: SampleWriter,
    next: u64,
}

/// Never 0.
fn sample(index: u64, channel: u64) -> f32 {
    (1 + index % 100_003 * 2 + channel) as f32
}

impl AudioProducer {
    pub fn new(writer: SampleWriter) -> Self {
        Self {
            writer,
            next: 1 << 20,
        }
    }

    pub fn step(&mut self, random: &mut Random) {
        match random.below(60) {
            0 => self.next += 100,
            1 => self.next += 1 << 30,
            _ => {}
        }
        self.write(1 + random.below(96) as u64);
    }

    fn write(&mut self, count: u64) {
        let samples: Vec<_> = (self.next..self.next + count)
            .flat_map(|index| [sample(index, 0), sample(index, 1)])
            .collect();
        self.next += count;
        self.writer.write_interleaved(self.next, &samples).unwrap();
    }

    /// Commits some more samples, and gives their end.
    pub fn finish(&mut self) -> u64 {
        self.write(10);
        self.next
    }

    /// Every readable sample must be the right one or silence. Gives how many are not silent.
    pub fn check(&self, replica: &SampleReader) -> u64 {
        let Some(head) = replica.head() else { return 0 };
        assert!(head <= self.next);
        let count = replica.layout().max_window();
        let mut found = vec![0f32; 2 * count];
        replica
            .try_get(head, count)
            .unwrap()
            .copy_interleaved(&mut found)
            .unwrap();
        let sounding = found
            .chunks(2)
            .zip(head - count as u64..)
            .filter(|(frame, _)| *frame != [0.0; 2]);
        sounding
            .inspect(|&(frame, index)| assert_eq!(frame, [sample(index, 0), sample(index, 1)]))
            .count() as u64
    }
}
