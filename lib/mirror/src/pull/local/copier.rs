//! The threads that copy flows between two domains, each asleep until one of its flows commits.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use grainline::raw::{futex_wait_any, futex_wake, spawn_without_signals};
use grainline::{Domain, Reader, ReaderOptions, Writer};

use super::counts::Counts;
use super::grains::GrainCopy;
use super::samples::SampleCopy;
use crate::LinkStatus;
use crate::pull::upstream::{Carrier, Transfer};
use crate::sync::lock;
use crate::tally::{Progress, Stage};

/// Each sleep costs the kernel time for every flow waited on, so threads do not take more.
const FLOWS_PER_THREAD: usize = 64;
/// Old audio writers of the reference stop waking their readers.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub(super) struct Copier {
    source: Domain,
    replicas: Domain,
    /// Flows are spread over at least this many threads.
    lanes: usize,
    workers: Mutex<Vec<(Arc<Worker>, JoinHandle<()>)>>,
}

#[derive(Default)]
struct Worker {
    jobs: Mutex<Vec<Arc<Job>>>,
    /// Counts changes to `jobs` and `stopping`.
    bell: AtomicU32,
    stopping: AtomicBool,
}

struct Job {
    source: Reader,
    /// Emptied when the transfer is dropped, which so waits for a copy in progress.
    work: Mutex<Option<Work>>,
    /// A copy of the work's counts, so that reading them never waits for a large grain.
    shown: Mutex<(Counts, Stage)>,
}

struct Work {
    /// Declared before the replica, of which it may hold loans.
    copy: Kind,
    replica: Arc<Writer>,
    counts: Counts,
}

enum Kind {
    Grains(GrainCopy),
    Samples(SampleCopy),
}

impl Copier {
    pub fn new(source: Domain, replicas: Domain, lanes: usize) -> Self {
        Self {
            source,
            replicas,
            lanes,
            workers: Mutex::default(),
        }
    }

    fn plan(&self, source: &Reader, replica: &Writer, from_oldest: bool) -> Result<Kind, String> {
        let same_rate = source.info().rate == replica.info().rate;
        match (source, replica) {
            (Reader::Grains(from), Writer::Grains(to))
                if same_rate && {
                    let (a, b) = (from.layout(), to.layout());
                    (a.slice_sizes, a.total_slices) == (b.slice_sizes, b.total_slices)
                } =>
            {
                // An earlier puller may have been killed in the middle of its last grain.
                let whole = |head| {
                    self.replicas
                        .grain_reader(to.id())
                        .is_ok_and(|own| own.try_get(head).is_ok())
                };
                let resume_at = to
                    .head()
                    .map(|head| head.saturating_add(whole(head).into()));
                Ok(Kind::Grains(GrainCopy::new(
                    from.clone(),
                    resume_at,
                    from_oldest,
                )))
            }
            (Reader::Samples(from), Writer::Samples(to))
                if same_rate && {
                    let (a, b) = (from.layout(), to.layout());
                    (a.channels, a.sample_size) == (b.channels, b.sample_size)
                } =>
            {
                Ok(Kind::Samples(SampleCopy::new(
                    from.clone(),
                    to.head(),
                    from_oldest,
                )))
            }
            _ => Err("the source's ring does not match its definition".into()),
        }
    }

    /// The least busy worker, or a new one.
    fn worker(&self) -> std::io::Result<Arc<Worker>> {
        let mut workers = lock(&self.workers);
        let room = if workers.len() < self.lanes {
            1
        } else {
            FLOWS_PER_THREAD
        };
        let loads = workers
            .iter()
            .map(|(worker, _)| (lock(&worker.jobs).len(), worker));
        if let Some((_, worker)) = loads
            .min_by_key(|(load, _)| *load)
            .filter(|(load, _)| *load < room)
        {
            return Ok(worker.clone());
        }
        let worker = Arc::new(Worker::default());
        let shared = worker.clone();
        let thread = spawn_without_signals("copy", move || shared.run())?;
        workers.push((worker.clone(), thread));
        Ok(worker)
    }
}

impl Carrier for Copier {
    fn carry(&self, replica: Arc<Writer>, from_oldest: bool) -> Result<Box<dyn Transfer>, String> {
        // Importing device memory can take a second, which the copying thread must not spend.
        let options = ReaderOptions::new().import_at_open(true);
        let source = self
            .source
            .reader_with(replica.id(), &options)
            .map_err(|cause| cause.to_string())?;
        let copy = self.plan(&source, &replica, from_oldest)?;
        let worker = self
            .worker()
            .map_err(|cause| format!("cannot start a thread: {cause}"))?;
        let work = Mutex::new(Some(Work {
            copy,
            replica,
            counts: Counts::default(),
        }));
        let job = Arc::new(Job {
            source,
            work,
            shown: Mutex::new((Counts::default(), Stage::Running)),
        });
        lock(&worker.jobs).push(job.clone());
        worker.ring();
        Ok(Box::new(Copying { job, worker }))
    }

    fn describe(&self, link: &mut LinkStatus) {
        (link.provider, link.lanes) = (Some("local".into()), self.lanes);
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        for (worker, thread) in lock(&self.workers).drain(..) {
            // Published by the release in `ring`.
            worker.stopping.store(true, Ordering::Relaxed);
            worker.ring();
            let _ = thread.join();
        }
    }
}

impl Worker {
    fn ring(&self) {
        // Pairs with the acquire in `run`.
        self.bell.fetch_add(1, Ordering::Release);
        futex_wake(&self.bell);
    }

    fn run(&self) {
        // Each job with the count of its source's commits when it last ran.
        let mut jobs: Vec<(Arc<Job>, u32)> = Vec::new();
        let mut heard = None;
        let mut swept_at = Instant::now();
        loop {
            let bell = self.bell.load(Ordering::Acquire);
            if self.stopping.load(Ordering::Relaxed) {
                return;
            }
            let mut sweep = swept_at.elapsed() >= LONGEST_SLEEP;
            if heard.replace(bell) != Some(bell) {
                jobs = lock(&self.jobs)
                    .iter()
                    .map(|job| (job.clone(), 0))
                    .collect();
                sweep = true;
            }
            if sweep {
                swept_at = Instant::now();
            }
            for (job, seen) in &mut jobs {
                // Pairs with the source writer's increment after each commit.
                let commits = job.source.commit_word().load(Ordering::Acquire);
                if std::mem::replace(seen, commits) != commits || sweep {
                    job.run();
                }
            }
            let words = jobs
                .iter()
                .map(|(job, seen)| (job.source.commit_word(), *seen));
            futex_wait_any([(&self.bell, bell)].into_iter().chain(words), LONGEST_SLEEP);
        }
    }
}

impl Job {
    fn run(&self) {
        let mut slot = lock(&self.work);
        let Some(work) = &mut *slot else { return };
        let outcome = match (&mut work.copy, &*work.replica) {
            (Kind::Grains(copy), Writer::Grains(to)) => copy.catch_up(to, &mut work.counts),
            (Kind::Samples(copy), Writer::Samples(to)) => copy.catch_up(to, &mut work.counts),
            _ => unreachable!("`plan` pairs each copy with its kind of replica"),
        };
        let stage = match outcome {
            Ok(()) => Stage::Running,
            Err(grainline::Error::Gone { .. }) => Stage::Over,
            Err(cause) => Stage::Failed(cause.to_string()),
        };
        *lock(&self.shown) = (work.counts.clone(), stage.clone());
        if stage != Stage::Running {
            *slot = None;
        }
    }
}

struct Copying {
    job: Arc<Job>,
    worker: Arc<Worker>,
}

impl Transfer for Copying {
    fn progress(&self) -> Progress {
        let (counts, stage) = lock(&self.job.shown).clone();
        Progress {
            stage,
            totals: counts.totals,
            head: counts.head,
            idle: counts.moved_at.map(|at| at.elapsed()),
            path: Some("local-copy"),
            peer_path: None,
        }
    }

    fn stop(self: Box<Self>) -> Progress {
        *lock(&self.job.work) = None;
        self.progress()
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        lock(&self.worker.jobs).retain(|job| !Arc::ptr_eq(job, &self.job));
        self.worker.ring();
        *lock(&self.job.work) = None;
    }
}
