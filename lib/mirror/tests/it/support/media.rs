//! Writers of patterned media, and readers that check every byte of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::{
    Definition, Domain, Error, FlowId, GrainReader, Rate, Reader, SampleReader, Writer,
    WriterOptions,
};
use grainline_test_support::{Process, eventually, eventually_some, pattern, role, role_command};

use super::{Replication, Rig};

const BATCH: u64 = 480;

pub fn video() -> Definition {
    Definition::video(96, 30, Rate::hz(50)).build().unwrap()
}

pub fn audio() -> Definition {
    Definition::audio(2, Rate::hz(48_000)).build().unwrap()
}

fn seed(id: FlowId) -> u64 {
    u64::from_le_bytes(id.to_bytes()[..8].try_into().unwrap())
}

/// Writes flows in real time, with no gaps, until dropped.
pub struct Producer {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Producer {
    pub fn start<'a>(host: &Rig, flows: impl IntoIterator<Item = &'a Definition>) -> Self {
        let open = |flow| host.open().writer(flow, &WriterOptions::new()).unwrap();
        Self::of(flows.into_iter().map(open).collect())
    }

    pub fn of(writers: Vec<Writer>) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            let mut heads: Vec<_> = writers
                .iter()
                .map(|writer| writer.info().rate.current_index())
                .collect();
            while !stopped.load(Ordering::Relaxed) {
                writers
                    .iter()
                    .zip(&mut heads)
                    .for_each(|(writer, head)| Self::advance(writer, head));
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        Self {
            stop,
            thread: Some(thread),
        }
    }

    /// Writes one step if one is due, or two if behind, so that a pause is not made up in a burst.
    fn advance(writer: &Writer, head: &mut u64) {
        let step = if matches!(writer, Writer::Samples(_)) {
            BATCH
        } else {
            1
        };
        for _ in 0..2 {
            if *head + step <= writer.info().rate.current_index() {
                *head += step;
                Self::write(writer, *head);
            }
        }
    }

    /// Writes the grain `index`, or the 480 samples that end there.
    pub fn write(writer: &Writer, index: u64) {
        let seed = seed(writer.id());
        match writer {
            Writer::Grains(writer) => {
                writer
                    .write(
                        index,
                        &pattern::bytes(writer.layout().grain_size, seed, index),
                    )
                    .unwrap();
            }
            Writer::Samples(writer) => {
                let channels = writer.layout().channels as usize;
                let frame =
                    |at| (0..channels).map(move |channel| pattern::sample(seed, channel, at));
                let samples: Vec<f32> = (index - BATCH..index).flat_map(frame).collect();
                writer.write_interleaved(index, &samples).unwrap();
            }
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let outcome = self.thread.take().unwrap().join();
        assert!(
            outcome.is_ok() || std::thread::panicking(),
            "the producer failed"
        );
    }
}

/// A producer that can be killed. The test must start with [`played_producer`].
pub fn producer_process(host: &Rig, flow: &Definition) -> Process {
    let mut process = Process::spawn(&mut role_command(
        "producer",
        format!("{}\n{}", host.domain.arg(), flow.json()),
    ));
    process.wait_for_stdout("producing");
    process
}

/// In the child of [`producer_process`], produces until killed.
pub fn played_producer() {
    let Some(argument) = role("producer") else {
        return;
    };
    let (domain, flow) = argument.split_once('\n').unwrap();
    let writer = Domain::open(domain)
        .unwrap()
        .writer(&Definition::parse(flow).unwrap(), &WriterOptions::new());
    let _producer = Producer::of(vec![writer.unwrap()]);
    println!("producing");
    std::thread::sleep(Duration::from_secs(600));
    std::process::exit(1);
}

/// One handle on a replica, kept for a whole test.
pub struct Watcher(pub Reader);

impl Watcher {
    #[track_caller]
    pub fn open(host: &Rig, id: FlowId) -> Self {
        Self(eventually_some("the replica to have media", || {
            host.open()
                .reader(id)
                .ok()
                .filter(|reader| reader.head().is_some())
        }))
    }

    /// Waits for right media that is newer than any that the replica has now. All the while,
    /// whatever the ring shows as valid must be right.
    #[track_caller]
    pub fn sees_fresh_media(&self) {
        let after = self.0.head().unwrap_or(0);
        eventually("fresh media in the replica", || {
            assert!(
                !self.0.is_gone(),
                "the replica was replaced under its reader"
            );
            match &self.0 {
                Reader::Grains(reader) => {
                    right_grains(reader)
                        .iter()
                        .filter(|&&index| index > after)
                        .count()
                        >= 3
                }
                Reader::Samples(reader) => right_samples(reader, after) >= 2 * BATCH,
            }
        });
    }

    /// The indices of the valid grains in the ring, each checked.
    pub fn grains(&self) -> Vec<u64> {
        right_grains(&self.0.clone().into_grains().unwrap())
    }
}

fn right_grains(reader: &GrainReader) -> Vec<u64> {
    let (Some(oldest), Some(head)) = (reader.oldest(), reader.head()) else {
        return Vec::new();
    };
    let right = |&index: &u64| match reader.try_get(index).and_then(|grain| grain.to_vec()) {
        Ok(bytes) => {
            pattern::check(&bytes, seed(reader.id()), index)
                .expect("a valid grain has its own bytes");
            true
        }
        Err(
            Error::TooEarly { .. }
            | Error::TooLate { .. }
            | Error::Overwritten { .. }
            | Error::InvalidGrain { .. },
        ) => false,
        Err(other) => panic!("reading grain {index}: {other}"),
    };
    (oldest..=head).filter(right).collect()
}

/// Checks the newest samples past `after`, and counts those that are not the silence of a gap.
fn right_samples(reader: &SampleReader, after: u64) -> u64 {
    let head = reader.head().unwrap_or(0);
    let count = head.saturating_sub(after).min(8 * BATCH) as usize;
    let channels = reader.layout().channels as usize;
    let mut samples = vec![0f32; count * channels];
    if count == 0
        || reader
            .try_get(head, count)
            .and_then(|window| window.copy_interleaved(&mut samples))
            .is_err()
    {
        return 0;
    }
    let frames = (head - count as u64..).zip(samples.chunks(channels));
    let sounding = frames.filter(|(_, frame)| frame.iter().any(|&sample| sample != 0.0));
    let check = |(at, frame): &(u64, &[f32])| {
        for (channel, &sample) in frame.iter().enumerate() {
            assert_eq!(
                sample,
                pattern::sample(seed(reader.id()), channel, *at),
                "sample {at}"
            );
        }
    };
    sounding.inspect(check).count() as u64
}
