//! The thread that fills one destination. It takes each index whole from one input, and only then
//! looks at the next, so neither a take nor a failure can mix two sources or leave an index out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Release};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use grainline::os::futex;
use grainline::{Definition, Error, Rate, Reader, Writer};
use parking_lot::{Condvar, Mutex};

use super::input::{Availability, Input};
use super::timed_take::{PATIENCE, TimedTake};
use crate::context::{Context, spawn};
use crate::{OnAir, RouteStatus};

const MAIN: usize = 0;
const BACKUP: usize = 1;
const RETURN_AFTER: Duration = Duration::from_secs(10);
/// A main source that fails again this soon after its return must be sound for twice as long.
const RELAPSE: Duration = Duration::from_secs(300);
const MOST_DOUBLINGS: u32 = 6;
/// How long a take waits for its main source while it could have the backup.
const PATIENCE_WITH_BACKUP: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_millis(500);
/// Inputs beyond these are looked at without being waited for.
const MOST_WAITED_FOR: usize = 64;
const USER_DATA_LEN: usize = 4068;

/// A running thread. Dropping it releases the destination.
pub(super) struct Switch {
    pub control: Arc<SwitchControl>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub(crate) struct SwitchControl {
    pub(super) state: Mutex<SwitchState>,
    switched: Condvar,
    wake: AtomicU32,
}

#[derive(Default)]
pub(super) struct SwitchState {
    pub current: Option<Arc<TimedTake>>,
    pub pending: Vec<Arc<TimedTake>>,
    pub status: RouteStatus,
    is_stopping: bool,
}

impl SwitchControl {
    /// Waits until no take for now is pending, and the last one's source has delivered or has had
    /// its time to.
    pub fn wait(&self, until: Instant) {
        let state = &mut self.state.lock();
        (self.switched).wait_while_until(state, |state| state.is_switching(), until);
        let current = state.current.clone();
        if let Some(take) = current.filter(|take| take.feed.lock().source.is_some()) {
            let is_dark = |state: &mut SwitchState| state.status.on_air == OnAir::Nothing;
            (self.switched).wait_while_until(state, is_dark, until.min(take.made_at + PATIENCE));
        }
    }

    /// Adds a take, and withdraws those that `is_void` names.
    pub(super) fn queue(&self, take: Option<Arc<TimedTake>>, is_void: impl Fn(&TimedTake) -> bool) {
        let mut state = self.state.lock();
        (state.pending.extract_if(.., |old| is_void(old))).for_each(|old| old.withdraw());
        state.pending.extend(take);
        self.switched.notify_all();
        self.wake.fetch_add(1, Release);
        futex::wake(&self.wake);
    }
}

impl SwitchState {
    pub fn is_switching(&self) -> bool {
        self.pending.iter().any(|take| take.at.is_none())
    }
}

impl Switch {
    pub fn start(
        context: Arc<Context>,
        definition: Definition,
        writer: Writer,
    ) -> crate::Result<Self> {
        let control = Arc::<SwitchControl>::default();
        let next = match (&writer, writer.head()) {
            (Writer::Grains(grains), Some(head)) if grains.is_finished(head) => head + 1,
            (_, head) => head.unwrap_or(0),
        };
        let thread = SwitchThread {
            control: control.clone(),
            rate: definition.rate(),
            context,
            definition,
            writer,
            next,
            current: None,
            pending: Vec::new(),
            on_air: MAIN,
            returned_at: None,
            doublings: 0,
            status: RouteStatus::default(),
        };
        let thread = Some(spawn("route", || thread.run())?);
        Ok(Self { control, thread })
    }

    /// Whether it has given up, because the destination was deleted or damaged.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        self.control.state.lock().is_stopping = true;
        self.control.queue(None, |_| true);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A take, with its sources open.
struct Inputs {
    take: Arc<TimedTake>,
    both: [Input; 2],
}

impl Inputs {
    fn is_delivering(&self, now: Instant) -> bool {
        self.both.iter().any(|input| input.is_delivering(now))
    }

    fn has_any(&self, index: u64, now: Instant) -> bool {
        (self.both.iter()).any(|input| matches!(input.has(index, now), Availability::Media(_)))
    }
}

struct SwitchThread {
    control: Arc<SwitchControl>,
    context: Arc<Context>,
    definition: Definition,
    rate: Rate,
    writer: Writer,
    /// The first index that the destination lacks.
    next: u64,
    current: Option<Inputs>,
    pending: Vec<Inputs>,
    on_air: usize,
    returned_at: Option<Instant>,
    doublings: u32,
    status: RouteStatus,
}

impl SwitchThread {
    fn run(mut self) {
        let control = self.control.clone();
        let (wake, mut checked_at) = (futex::Word::from(&control.wake), Instant::now());
        loop {
            let (woken, now) = (wake.load(), Instant::now());
            if now - checked_at >= IDLE {
                checked_at = now;
                if self.writer.is_gone() {
                    return;
                }
            }
            if !self.observe(now) {
                return;
            }
            let has_more = self.put_on_air(now) || self.fill(now);
            self.report(now);
            if has_more {
                continue;
            }
            let all = || (self.current.iter().chain(&self.pending)).flat_map(|one| &one.both);
            let due = all().filter_map(|input| input.due_at(now)).min();
            let wait = due.map_or(IDLE, |due| due.saturating_duration_since(Instant::now()));
            // Other members of a group may settle a take meanwhile.
            let longest = match self.pending.is_empty() {
                true => IDLE,
                false => Duration::from_millis(10),
            };
            let commits = all()
                .filter_map(|input| Some((input.reader.as_ref()?.commit_counter(), input.commits)));
            let words = commits.take(MOST_WAITED_FOR).chain([(wake, woken)]);
            futex::wait_any(words, wait.min(longest));
        }
    }

    /// Takes in new takes and commits. Says whether to go on.
    fn observe(&mut self, now: Instant) -> bool {
        let state = self.control.state.lock();
        (self.pending).retain(|one| {
            state
                .pending
                .iter()
                .any(|take| Arc::ptr_eq(take, &one.take))
        });
        for take in &state.pending {
            if !self.pending.iter().any(|one| Arc::ptr_eq(&one.take, take)) {
                let (take, both) = (take.clone(), [Input::new(), Input::new()]);
                self.pending.push(Inputs { take, both });
            }
        }
        let goes_on = !state.is_stopping;
        drop(state);
        for Inputs { take, both } in self.current.iter_mut().chain(&mut self.pending) {
            let (feed, to) = (take.feed.lock(), (&self.context.domain, &self.definition));
            both[MAIN].observe(feed.source.as_ref(), to, now);
            both[BACKUP].observe(feed.backup.as_ref(), to, now);
        }
        goes_on
    }

    /// Puts a take on air if its instant has come, and says whether it did.
    fn put_on_air(&mut self, now: Instant) -> bool {
        let (next, rate) = (self.next, self.rate);
        let old_goes_on = (self.current.as_ref())
            .is_some_and(|old| old.is_delivering(now) || old.has_any(next, now));
        let due = self.pending.iter().enumerate().find_map(|(at, new)| {
            let Inputs { take, both } = new;
            let can_follow = |input: &Input| {
                input.is_delivering(now) && (!old_goes_on || input.reaches_back_to(next))
            };
            let waited = now.saturating_duration_since(take.made_at);
            let feed = take.feed.lock();
            let has_nothing_to_wait_for = feed.source.is_none()
                || (!old_goes_on && feed.backup.is_none() && both[MAIN].reader.is_some());
            drop(feed);
            let is_ready = can_follow(&both[MAIN])
                || (can_follow(&both[BACKUP]) && waited >= PATIENCE_WITH_BACKUP)
                || waited >= PATIENCE
                || has_nothing_to_wait_for;
            let instant = take.report(rate.time_of(next), is_ready)?;
            let index = rate.index_at(instant);
            let has_come = || {
                take.at.is_none() || new.has_any(index, now) || grainline::time::now() >= instant
            };
            (next >= index || (!old_goes_on && has_come())).then_some((at, index))
        });
        let Some((at, index)) = due else {
            return false;
        };
        let (new, mut state) = (self.pending.swap_remove(at), self.control.state.lock());
        if state
            .pending
            .iter()
            .any(|take| Arc::ptr_eq(take, &new.take))
        {
            let ended = state
                .pending
                .extract_if(.., |take| take.order <= new.take.order);
            ended.for_each(|take| take.withdraw());
            self.next = next.max(index);
            (self.on_air, self.returned_at, self.doublings) = (MAIN, None, 0);
            self.status.switched_at_index = Some(self.next).filter(|&index| index > 0);
            self.status.on_air = match new.both[MAIN].is_delivering(now) {
                true => OnAir::Main,
                false => OnAir::Nothing,
            };
            (self.status.source_fault, self.status.backup_fault) = (None, None);
            (state.current, state.status) = (Some(new.take.clone()), self.status.clone());
            self.control.switched.notify_all();
            drop(state);
            self.current = Some(new);
        }
        true
    }

    /// Fills or passes the next index if it can, and says whether it did.
    fn fill(&mut self, now: Instant) -> bool {
        let Some(Inputs { take, both }) = &self.current else {
            return false;
        };
        let (next, other) = (self.next, 1 - self.on_air);
        let has = both.each_ref().map(|input| input.has(next, now));
        let return_after =
            (take.feed.lock().return_after_ms).map_or(RETURN_AFTER, Duration::from_millis);
        let main_is_back = self.on_air == BACKUP
            && matches!(has[MAIN], Availability::Media(_) | Availability::Coming)
            && both[MAIN].sound_for(now) >= Some(return_after.saturating_mul(1 << self.doublings));
        let cannot_wait = both[self.on_air].is_late(now) && both[other].is_losing(next);
        // A gap is given up on only when waiting for the other source would cost what follows it.
        let can_wait = |with_gap: usize, end| {
            both[1 - with_gap].may_resume(now) && !both[with_gap].is_losing(end)
        };
        match (has[self.on_air], has[other]) {
            _ if main_is_back => self.change_over(now, "is no longer needed"),
            (Availability::Media(end), _) => return self.copy(end),
            (Availability::Coming, Availability::Media(_)) if cannot_wait => {
                self.change_over(now, "is late")
            }
            (Availability::Coming, _)
            | (Availability::Gap(_) | Availability::Nothing, Availability::Coming) => return false,
            (Availability::Gap(_), Availability::Media(_)) => {
                self.change_over(now, "has left media out")
            }
            (Availability::Earlier(_), Availability::Media(_) | Availability::Coming) => {
                self.change_over(now, "has gone back")
            }
            (Availability::Nothing, Availability::Media(_) | Availability::Earlier(_)) => {
                self.change_over(now, "has stopped")
            }
            (Availability::Gap(end), Availability::Nothing) if can_wait(self.on_air, end) => {
                return false;
            }
            (Availability::Nothing, Availability::Gap(end)) if can_wait(other, end) => {
                return false;
            }
            (Availability::Gap(end), Availability::Gap(other)) => self.pass(end.min(other)),
            (Availability::Gap(end), _) | (Availability::Nothing, Availability::Gap(end)) => {
                self.pass(end)
            }
            (Availability::Earlier(index), _) => {
                self.warn("its source runs more than a second behind it, so it goes back in time");
                self.next = index;
            }
            (Availability::Nothing, Availability::Nothing) => return false,
        }
        true
    }

    fn change_over(&mut self, now: Instant, why: &str) {
        self.on_air = 1 - self.on_air;
        self.status.switched_at_index = Some(self.next);
        if self.on_air == BACKUP {
            self.doublings = match self.returned_at.is_some_and(|at| now - at < RELAPSE) {
                true => (self.doublings + 1).min(MOST_DOUBLINGS),
                false => 0,
            };
            self.status.failovers += 1;
            (self.current.iter_mut()).for_each(|inputs| inputs.both[MAIN].mark_failed());
            self.warn(&format!(
                "the backup is on air, since the main source {why}"
            ));
        } else {
            self.returned_at = Some(now);
            let label = self.definition.label();
            let news = format!("route {label}: the main source is on air, since the backup {why}");
            self.context.events.info(news);
        }
    }

    /// `end`, or less, so that the current sources fill nothing that belongs to a pending take.
    fn claim(&self, end: u64) -> u64 {
        let until = self.rate.time_of(end);
        let instants = (self.pending.iter()).filter_map(|one| one.take.report(until, false));
        instants.fold(end, |end, instant| end.min(self.rate.index_at(instant)))
    }

    /// Leaves out the indices before `end`, which no source has.
    fn pass(&mut self, end: u64) {
        let settled = self.pending.iter().filter_map(|one| one.take.instant());
        let end = settled.fold(end, |end, instant| end.min(self.rate.index_at(instant)));
        // The next commit marks them too, but readers would wait for that.
        if let (Writer::Grains(writer), 1) = (&self.writer, end.saturating_sub(self.next)) {
            let _ = writer.write_invalid(self.next);
        }
        self.next = self.next.max(end);
    }

    fn copy(&mut self, end: u64) -> bool {
        let end = match &self.writer {
            Writer::Samples(writer) => end.min(self.next + writer.layout().max_window() as u64 / 2),
            Writer::Grains(_) => end,
        };
        let end = self.claim(end);
        let inputs = self.current.as_ref().filter(|_| end > self.next);
        let Some(reader) = inputs.and_then(|one| one.both[self.on_air].reader.as_ref()) else {
            return true;
        };
        match copy(reader, &self.writer, self.next, end) {
            Ok(()) => (self.next, self.status.destination_fault) = (end, None),
            // The next look shows what has become of it.
            Err(Error::Overwritten { .. } | Error::TooLate { .. } | Error::TooEarly { .. }) => {
                std::thread::sleep(Duration::from_micros(200));
            }
            Err(cause) => {
                if self.status.destination_fault.is_none() {
                    self.warn(&format!("cannot copy from its source: {cause}"));
                    self.status.destination_fault = Some(cause.to_string());
                }
                self.pass(end);
            }
        }
        true
    }

    fn report(&mut self, now: Instant) {
        if let Some(Inputs { both, .. }) = &self.current {
            let status = &mut self.status;
            let faults = [&mut status.source_fault, &mut status.backup_fault];
            for ((input, known), name) in both.iter().zip(faults).zip(["source", "backup"]) {
                let fault = input.fault(now);
                if known.as_deref() != fault {
                    *known = fault.map(Into::into);
                    let (label, events) = (self.definition.label(), &self.context.events);
                    match fault {
                        Some(fault) => events.warn(format!("route {label}: its {name} {fault}")),
                        None => events.info(format!("route {label}: its {name} is back")),
                    }
                }
            }
            let input = &both[self.on_air];
            if input.is_delivering(now) {
                status.on_air = [OnAir::Main, OnAir::Backup][self.on_air];
            } else if input.fault(now).is_some() {
                status.on_air = OnAir::Nothing;
            }
        }
        let published = &mut self.control.state.lock().status;
        if *published != self.status {
            published.clone_from(&self.status);
            self.control.switched.notify_all();
        }
    }

    fn warn(&self, text: &str) {
        (self.context.events).warn(format!("route {}: {text}", self.definition.label()));
    }
}

fn copy(from: &Reader, to: &Writer, index: u64, end: u64) -> grainline::Result<()> {
    match (from, to) {
        (Reader::Grains(reader), Writer::Grains(writer)) => {
            let (grain, mut user_data) = (reader.try_get(index)?, [0; USER_DATA_LEN]);
            grain.read_user_data(&mut user_data)?;
            let mut loan = writer.open(index)?;
            loan.clear();
            loan.set_user_data(&user_data)?;
            loan.set_flags(grain.flags());
            loan.copy_from(&grain, 0..u16::MAX)?;
            loan.commit()
        }
        (Reader::Samples(reader), Writer::Samples(writer)) => {
            let window = reader.try_get(end, (end - index) as usize)?;
            let mut loan = writer.open(end, window.len())?;
            loan.copy_from(&window)?;
            loan.commit()
        }
        _ => from
            .clone()
            .into_grains()
            .and(from.clone().into_samples())
            .map(drop),
    }
}
