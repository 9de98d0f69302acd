//! Reads one flow of a run, notes when each commit arrives, and checks every byte.

use std::time::Duration;

use anyhow::Result;
use grainline::{Domain, Error, GrainReader, Interrupt, Reader, ReaderOptions, SampleReader, time};

use super::pattern::{PIECE, pieces};
use super::run_plan::PlannedFlow;

/// How long a wait lasts before the checker looks whether the flow has gone on without the commit.
const POLL: Duration = Duration::from_millis(50);

/// What arrived of one flow.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The number of each commit that arrived, and when, on the receiver's TAI clock.
    pub times: Vec<(usize, u64)>,
    pub bytes: u64,
    pub wrong_bytes: u64,
}

pub(super) struct FlowChecker<'a> {
    flow: PlannedFlow<'a>,
    arrivals: Arrivals,
    /// The furthest index and slice that were seen, and when. Commits that were there by then have
    /// arrived by then, however long checking those before them takes.
    seen: ((u64, u16), u64),
    found: Vec<u8>,
    wanted: Vec<u8>,
}

impl<'a> FlowChecker<'a> {
    pub fn new(flow: PlannedFlow<'a>) -> Self {
        Self {
            flow,
            arrivals: Arrivals::default(),
            seen: ((0, 0), 0),
            found: vec![0; PIECE],
            wanted: Vec::new(),
        }
    }

    /// Checks until every commit has arrived or is lost, or until `stop`. Calls `attached` once
    /// it has the flow open.
    pub fn run(
        mut self,
        domain: &Domain,
        options: &ReaderOptions,
        stop: &Interrupt,
        attached: impl FnOnce(),
    ) -> Result<Arrivals> {
        let expected = self.flow.expected();
        self.arrivals.times.reserve(expected.len());
        let mut reader = self.open(domain, options)?;
        attached();
        let mut numbers = expected.into_iter().peekable();
        while let Some(&number) = numbers.peek() {
            let Some(open) = &reader else {
                if stop.sleep(POLL).is_err() {
                    break;
                }
                reader = self.open(domain, options)?;
                continue;
            };
            let index = self.flow.index(&self.flow.traced.commits[number]);
            let is_passed = open.head().is_some_and(|head| head > index);
            let timeout = if is_passed { Duration::ZERO } else { POLL };
            let outcome = match open {
                Reader::Grains(open) => self.check_grain(open, number, timeout),
                Reader::Samples(open) => self.check_samples(open, number, timeout),
            };
            match outcome {
                Err(Error::TooEarly { .. }) if !is_passed && stop.is_raised() => break,
                Err(Error::TooEarly { .. }) if !is_passed => continue,
                // A replica is made anew after a long outage.
                Err(Error::Gone { .. }) if !is_passed => {
                    reader = None;
                    continue;
                }
                Ok(())
                | Err(
                    Error::TooEarly { .. }
                    | Error::TooLate { .. }
                    | Error::Gone { .. }
                    | Error::Overwritten { .. }
                    | Error::InvalidGrain { .. },
                ) => drop(numbers.next()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.arrivals)
    }

    fn open(&self, domain: &Domain, options: &ReaderOptions) -> Result<Option<Reader>> {
        match domain.reader_with(self.flow.id, options) {
            Err(Error::NotFound { .. } | Error::Gone { .. }) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn arrival(&mut self, needed: (u64, u16), there: (u64, u16)) -> u64 {
        if self.seen.0 < needed {
            self.seen = (there, time::now());
        }
        self.seen.1
    }

    fn check_grain(
        &mut self,
        reader: &GrainReader,
        number: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (flow, commit) = (self.flow, &self.flow.traced.commits[number]);
        let (index, amount) = (flow.index(commit), commit.amount.unwrap_or(0));
        let slices = if flow.traced.is_opaque() {
            1
        } else {
            amount as u16
        };
        let grain = reader.get_slices(index, slices, timeout)?;
        if grain.is_invalid() {
            return Ok(());
        }
        let at = self.arrival((index, slices), (index, grain.valid_slices()));
        let (mut bytes, mut wrong) = (0, 0);
        let length = grain.len();
        if flow.traced.is_opaque() && length != amount as usize {
            grain.verify()?;
            wrong = length.abs_diff(amount as usize);
        }
        for range in flow.new_bytes(reader.layout(), number) {
            for piece in pieces(range.start..range.end.min(length)) {
                let found = &mut self.found[..piece.len()];
                grain.read_at(piece.start, found)?;
                bytes += piece.len();
                wrong += differences(found, flow.pattern.part(index).bytes(piece));
            }
        }
        self.count(Some((number, at)), bytes, wrong);
        Ok(())
    }

    fn check_samples(
        &mut self,
        reader: &SampleReader,
        number: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (flow, commit) = (self.flow, &self.flow.traced.commits[number]);
        let (end, count) = (flow.index(commit), commit.amount.unwrap_or(0));
        let window = reader.get(end, count as usize, timeout)?;
        let at = self.arrival((end, 0), (reader.head().unwrap_or(end), 0));
        flow.pattern
            .samples(&mut self.wanted, reader.layout(), end, count);
        self.found.resize(self.wanted.len(), 0);
        window.copy_planar_bytes(&mut self.found)?;
        let (mut is_lost, mut wrong) = (false, 0);
        if self.found != self.wanted {
            // A link gives silence for the samples that it loses.
            let size = reader.layout().sample_size as usize;
            for (found, wanted) in self.found.chunks(size).zip(self.wanted.chunks(size)) {
                match found.iter().all(|&byte| byte == 0) {
                    true => is_lost = true,
                    false => wrong += differences(found, wanted),
                }
            }
        }
        self.count((!is_lost).then_some((number, at)), self.found.len(), wrong);
        Ok(())
    }

    fn count(&mut self, arrival: Option<(usize, u64)>, bytes: usize, wrong: usize) {
        self.arrivals.times.extend(arrival);
        self.arrivals.bytes += bytes as u64;
        self.arrivals.wrong_bytes += wrong as u64;
    }
}

fn differences(found: &[u8], wanted: &[u8]) -> usize {
    match found == wanted {
        true => 0,
        false => found.iter().zip(wanted).filter(|(a, b)| a != b).count(),
    }
}
