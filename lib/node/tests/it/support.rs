//! Hosts with nodes, sources whose every byte says whose it is, and a reader that checks them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::{Definition, Event, FlowId, Rate, Writer, WriterOptions};
use grainline_node::{Route, State};
use grainline_test_support::{Process, eventually, eventually_some, pattern};
use parking_lot::Mutex;

pub use crate::site::Site;

/// Slow, so that a busy machine seldom looks like a source that has failed.
pub const RATE: Rate = Rate::hz(25);
const SAMPLES_A_FRAME: u64 = 1920;
/// Seeds are below this.
const SEEDS: u64 = 8;

impl Site {
    pub fn node(&mut self) -> &mut Process {
        self.node.as_mut().unwrap()
    }

    #[track_caller]
    pub fn sees(&self, id: FlowId, state: State) {
        eventually(&format!("{id} to be {state:?} on {}", self.name), || {
            let flows = self.client.network().unwrap().flows;
            flows.iter().any(|one| (one.id, one.state) == (id, state))
        });
    }

    pub fn has(&self, id: FlowId) -> bool {
        self.domain.flows().unwrap().contains(&id)
    }

    /// Runs `grainline route`, which must succeed.
    #[track_caller]
    pub fn route(&self, arguments: &str) -> Vec<Route> {
        serde_json::from_value(self.rig.json(&format!("route --json {arguments}"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, reason: &str) {
        (self.rig.run(&format!("route {arguments}"))).failure_with(reason);
    }

    #[track_caller]
    pub fn route_where(&self, label: &str, holds: impl Fn(&Route) -> bool) -> Route {
        eventually_some(&format!("the route {label}"), || {
            let mut routes = self.client.network().unwrap().routes.into_iter();
            routes.find(|route| route.label == label && holds(route))
        })
    }
}

/// Labelled `name`, as the video of the group `name`.
pub fn video(name: &str) -> Definition {
    let builder = Definition::video(96, 8, RATE).label(name);
    builder.group(name, "Video").build().unwrap()
}

/// Video, audio and data.
pub fn group(name: &str) -> [Definition; 3] {
    let audio = Definition::audio(2, Rate::hz(48_000)).group(name, "Audio");
    let data = Definition::ancillary(RATE).group(name, "Data");
    [video(name), audio.build().unwrap(), data.build().unwrap()]
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Health {
    Sound,
    Frozen,
    /// It flags grains invalid, or leaves samples out.
    Invalid,
}

/// A thread that is stopped on drop.
struct Worker(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Worker {
    fn repeat(mut work: impl FnMut() + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            while !stopped.load(Relaxed) {
                work();
            }
        });
        Self(stop, Some(thread))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        let outcome = self.1.take().unwrap().join();
        assert!(outcome.is_ok() || std::thread::panicking());
    }
}

/// Writes the pattern of a seed in real time. It leaves no index out, however late it runs.
pub struct Camera {
    pub id: FlowId,
    /// And whether a frame has had it.
    health: Arc<Mutex<(Health, bool)>>,
    _worker: Worker,
}

impl Camera {
    pub fn start(site: &Site, seed: u64, flows: &[Definition]) -> Self {
        Self::delayed(site, seed, flows, 0)
    }

    /// One that commits each index so many frames after its time.
    pub fn delayed(site: &Site, seed: u64, flows: &[Definition], frames: u64) -> Self {
        Self::new(site, seed, flows, &[], frames)
    }

    /// One that also writes `spare`, soundly and with the next seed. It commits that first, so that
    /// no load on the machine makes the spare the later of the two.
    pub fn with_spare(site: &Site, seed: u64, flow: Definition, spare: Definition) -> Self {
        Self::new(site, seed, &[flow], &[spare], 0)
    }

    fn new(
        site: &Site,
        seed: u64,
        flows: &[Definition],
        spares: &[Definition],
        frames: u64,
    ) -> Self {
        let open = |flow| site.domain.writer(flow, &WriterOptions::new()).unwrap();
        let [writers, spares] = [flows, spares].map(|all| Vec::from_iter(all.iter().map(open)));
        let health = Arc::new(Mutex::new((Health::Sound, false)));
        let (shared, mut index) = (health.clone(), RATE.current_index() - frames);
        let _worker = Worker::repeat(move || {
            index += 1;
            grainline::time::sleep_until(RATE.time_of(index + frames));
            (spares.iter()).for_each(|spare| write(spare, seed + 1, index, Health::Sound));
            let (health, has_acted) = &mut *shared.lock();
            (writers.iter()).for_each(|writer| write(writer, seed, index, *health));
            *has_acted = true;
        });
        Self {
            id: flows[0].id(),
            health,
            _worker,
        }
    }

    /// Returns once that has held for a frame.
    pub fn set(&self, health: Health) {
        *self.health.lock() = (health, false);
        eventually("the camera's next frame", || self.health.lock().1);
    }
}

fn write(writer: &Writer, seed: u64, index: u64, health: Health) {
    match (writer, health) {
        (_, Health::Frozen) => Ok(()),
        (Writer::Grains(grains), Health::Invalid) => grains.write_invalid(index),
        (Writer::Grains(grains), _) => grains.write(
            index,
            &pattern::bytes(grains.layout().grain_size, seed, index),
        ),
        (Writer::Samples(samples), _) => {
            let end = (index + 1) * SAMPLES_A_FRAME;
            let count = SAMPLES_A_FRAME / if health == Health::Invalid { 2 } else { 1 };
            let both = |at| [0, 1].map(|channel| pattern::sample(seed, channel, at));
            samples.write_interleaved(end, &Vec::from_iter((end - count..end).flat_map(both)))
        }
    }
    .unwrap();
}

/// Follows a flow, and notes where it passes from one seed to another. Anything else is a fault.
pub struct Viewer {
    seen: Arc<Mutex<Seen>>,
    _worker: Worker,
}

#[derive(Default)]
struct Seen {
    /// Each seed, and the time of its first index.
    cuts: Vec<(u64, u64)>,
    events: u64,
    faults: Vec<String>,
}

impl Viewer {
    pub fn start(site: &Site, id: FlowId) -> Self {
        Self::new(site, id, false)
    }

    /// One that takes a loss, but not a new flow.
    pub fn through_outages(site: &Site, id: FlowId) -> Self {
        Self::new(site, id, true)
    }

    fn new(site: &Site, id: FlowId, may_lose: bool) -> Self {
        let (seen, mut follower) = (Arc::<Mutex<Seen>>::default(), site.domain.follow(id));
        let shared = seen.clone();
        let _worker = Worker::repeat(move || {
            let event = follower.next(Duration::from_millis(50)).unwrap();
            let mut seen = shared.lock();
            match event {
                None | Some(Event::Attached(_)) => {}
                Some(Event::Grain(grain)) => {
                    let bytes = grain.to_vec().unwrap();
                    let is_it = |seed: &u64| pattern::check(&bytes, *seed, grain.index()).is_ok();
                    seen.note((0..SEEDS).find(is_it), grain.timestamp());
                }
                Some(Event::Samples(window)) => {
                    let mut samples = vec![0f32; window.len() * 2];
                    window.copy_interleaved(&mut samples).unwrap();
                    for (index, pair) in (window.start()..).zip(samples.chunks(2)) {
                        let is_it =
                            |seed: &u64| *pair == [0, 1].map(|c| pattern::sample(*seed, c, index));
                        let time = Rate::hz(48_000).time_of(index);
                        seen.note((0..SEEDS).find(is_it), time);
                    }
                }
                Some(Event::Skipped(_)) if may_lose => {}
                Some(other) => seen.faults.push(format!("{other:?}")),
            }
        });
        Self { seen, _worker }
    }

    /// Waits until it gets new media of `seed`, and gives the time at which that began.
    #[track_caller]
    pub fn shows(&self, seed: u64) -> u64 {
        let before = self.seen.lock().events;
        eventually_some(&format!("media of the seed {seed}"), || {
            let seen = self.seen.lock();
            assert_eq!(seen.faults, [""; 0], "after {:?}", seen.cuts);
            let last = seen.cuts.last().filter(|_| seen.events > before);
            last.filter(|cut| cut.0 == seed).map(|cut| cut.1)
        })
    }

    /// The seeds that it has shown, in order.
    pub fn seeds(&self) -> Vec<u64> {
        self.seen.lock().cuts.iter().map(|cut| cut.0).collect()
    }
}

impl Seen {
    fn note(&mut self, seed: Option<u64>, time: u64) {
        self.events += 1;
        match seed {
            None => self.faults.push(format!("wrong media at {time}")),
            Some(seed) if self.cuts.last().is_some_and(|cut| cut.0 == seed) => {}
            Some(seed) => self.cuts.push((seed, time)),
        }
    }
}
