//! Sources whose every byte says whose it is, and a reader that checks each.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grainline::{Definition, Domain, Event, FlowId, Rate, WriterOptions, time};
use grainline_test_support::pattern;
use parking_lot::Mutex;

use super::site::PATIENCE;
use crate::harness::Options;

pub const RATE: Rate = Rate::hz(50);
const SEEDS: u64 = 4;

/// Repeats some work on a thread, until it is dropped or the work fails.
pub struct Repeating(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Repeating {
    pub fn start(mut work: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            while !stopped.load(Relaxed) {
                work().expect("a source or a reader of the benchmark");
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        let _ = self.1.take().map(JoinHandle::join);
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    Freezes,
    FlagsInvalid,
    /// Its writer goes, and the flow with it.
    Dies,
}

pub struct Camera {
    pub id: FlowId,
    pub fault: Arc<Mutex<Option<Fault>>>,
    _thread: Repeating,
}

impl Camera {
    pub fn start(domain: &Domain, seed: u64, options: &Options) -> Result<Self> {
        let (width, height) = options.pick((1920, 1080), (192, 108));
        let definition = Definition::video(width, height, RATE).build()?;
        let (id, domain) = (definition.id(), domain.clone());
        let open = move || domain.grain_writer(&definition, &WriterOptions::new().exclusive(true));
        let (mut writer, mut index) = (Some(open()?), RATE.current_index());
        let fault = Arc::<Mutex<Option<Fault>>>::default();
        let shared = fault.clone();
        let _thread = Repeating::start(move || {
            index += 1;
            time::sleep_until(RATE.time_of(index));
            let fault = *shared.lock();
            match (fault, &writer) {
                (Some(Fault::Dies), _) => writer = None,
                (_, None) => (writer, index) = (Some(open()?), RATE.current_index()),
                (Some(Fault::Freezes), _) => {}
                (Some(Fault::FlagsInvalid), Some(writer)) => writer.write_invalid(index)?,
                (None, Some(writer)) => {
                    let mut loan = writer.open(index)?;
                    pattern::fill(loan.payload_mut()?, seed, index);
                    loan.commit()?;
                }
            }
            Ok(())
        });
        Ok(Self { id, fault, _thread })
    }
}

/// A grain as the viewer got it.
#[derive(Clone, Copy)]
pub struct Frame {
    pub seed: u64,
    /// The TAI times of its index, and of its coming.
    pub due: u64,
    pub came: u64,
}

#[derive(Default)]
pub struct Seen {
    pub frames: Vec<Frame>,
    pub lost: u64,
    /// Grains that are no source's, and times that the flow was replaced or went back.
    pub wrong: u64,
}

pub struct Viewer {
    pub seen: Arc<Mutex<Seen>>,
    _thread: Repeating,
}

impl Viewer {
    pub fn start(domain: &Domain, id: FlowId) -> Self {
        let (seen, mut follower) = (Arc::<Mutex<Seen>>::default(), domain.follow(id));
        let (shared, mut bytes) = (seen.clone(), Vec::new());
        let _thread = Repeating::start(move || {
            match follower.next(Duration::from_millis(100))? {
                None | Some(Event::Attached(_)) => {}
                Some(Event::Grain(grain)) => {
                    let (due, came) = (grain.timestamp(), time::now());
                    bytes.resize(grain.len(), 0);
                    let copied = grain.copy_to(&mut bytes);
                    let is_it = |seed: &u64| pattern::check(&bytes, *seed, grain.index()).is_ok();
                    match copied.map(|_| (0..SEEDS).find(is_it)) {
                        Ok(Some(seed)) => shared.lock().frames.push(Frame { seed, due, came }),
                        Ok(None) => shared.lock().wrong += 1,
                        Err(_) => shared.lock().lost += 1,
                    }
                }
                Some(Event::Skipped(skip)) => shared.lock().lost += skip.count,
                Some(_) => shared.lock().wrong += 1,
            }
            Ok(())
        });
        Self { seen, _thread }
    }

    /// Does `act`, and gives the first frame of `seed` that comes from then on.
    pub fn first_after(&self, seed: u64, act: impl FnOnce() -> Result<()>) -> Result<Frame> {
        let (before, began) = (self.seen.lock().frames.len(), Instant::now());
        act()?;
        loop {
            if let Some(frame) =
                (self.seen.lock().frames[before..].iter()).find(|one| one.seed == seed)
            {
                return Ok(*frame);
            }
            ensure!(began.elapsed() < PATIENCE, "source {seed} did not come");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
