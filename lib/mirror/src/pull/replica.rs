//! The life of one replica. It is filled while its source is there, and held, stalled, while the
//! source is out of reach. Once the source is known to have no writer, neither has the replica.
//! After the grace time without a source it is removed.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::FlowId;
use grainline_fabric::{End, FlowState, Incoming, LinkState, ReceiveOptions, Receiver};
use grainline_session::ThrottledLog;

use super::store::{HeldReplica, Store};
use crate::catalog::SourceFlow;
use crate::status::{DAMAGED, MAX_CHARS, printable};
use crate::transfer_counters::TransferCounters;
use crate::{SourceState, TransferState, TransferStatus};

/// How long a transfer, and then the writer, outlast the source, so that a quick restart goes
/// unnoticed.
const LINGER: Duration = Duration::from_millis(500);
/// How long a transfer waits for more of such a source's last media, which a slow link holds up.
const LAST_MEDIA_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);
const FILES_INTERVAL: Duration = Duration::from_secs(1);
const LOSS_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// What all replicas of a puller share.
pub(super) struct Context {
    pub store: Store,
    pub grace: Duration,
    /// Apart, so that the news of a large domain does not use up the allowance for its faults.
    pub news: ThrottledLog,
    pub faults: ThrottledLog,
}

pub(super) struct Replica {
    id: FlowId,
    counters: TransferCounters,
    /// Declared before the writer, so that it is dropped first.
    transfer: Option<Transfer>,
    held: Option<HeldReplica>,
    /// Whether the flow of this id in the domain is ours to remove.
    pub owned: bool,
    /// The source flow as last heard of.
    source: Option<Arc<SourceFlow>>,
    /// Whether what a writerless source holds has been fetched.
    drained: bool,
    /// Whether the source flow is new since the link came up, and so wanted from its beginning.
    from_oldest: bool,
    unfed_since: Option<Instant>,
    /// When to try again, and after how long a pause.
    retry: Option<(Instant, Duration)>,
    files_checked_at: Instant,
    logged: Logged,
}

struct Transfer {
    incoming: Incoming,
    accepted_at: Option<Instant>,
}

/// What the log has said of this flow, so that it says nothing twice.
#[derive(Default)]
struct Logged {
    line: String,
    lost: u64,
    lost_at: Option<Instant>,
}

impl Replica {
    pub fn new(id: FlowId, from_oldest: bool) -> Self {
        Self {
            id,
            counters: TransferCounters::continuing(TransferStatus::new(id)),
            transfer: None,
            held: None,
            owned: false,
            source: None,
            drained: false,
            from_oldest,
            unfed_since: None,
            retry: None,
            files_checked_at: Instant::now(),
            logged: Logged::default(),
        }
    }

    /// One that an earlier run has left in the domain. It is held at once, to keep `gc` away.
    pub fn left_behind(id: FlowId, store: &Store) -> Self {
        Self {
            held: store.hold(id),
            owned: true,
            ..Self::new(id, false)
        }
    }

    pub fn status(&self) -> &TransferStatus {
        &self.counters.status
    }

    /// Ends the transfer. The next link is asked for the flow at once, whatever this one said.
    pub fn lose_link(&mut self) {
        self.detach();
        self.retry = None;
    }

    /// Ends the transfer, keeping its counts. Gives the last index that it skipped.
    pub fn detach(&mut self) -> Option<u64> {
        let transfer = self.transfer.take()?;
        let last = transfer.incoming.stop();
        if transfer.accepted_at.is_none() && last.head.is_some() {
            self.unfed_since = None;
        }
        self.counters.observe(&last);
        if self.status().state != TransferState::Refused {
            self.counters.set(TransferState::Waiting, None);
        }
        // The next transfer resumes at the head, and would count again what this one skipped beyond it.
        if let Some((held, skipped_to)) = self.held.as_ref().zip(last.skipped_to)
            && let grainline::Writer::Grains(writer) = &*held.writer
            && last.lost > 0
            && writer.head().is_some_and(|head| {
                head < skipped_to || (head == skipped_to && !writer.is_finished(head))
            })
        {
            let _ = writer.write_invalid(skipped_to);
        }
        last.skipped_to
    }

    fn head(&self) -> Option<u64> {
        self.held.as_ref()?.writer.head()
    }

    /// Ends the transfer and gives up the writer's lock; says whether it was held.
    pub fn release(&mut self, context: &Context) -> bool {
        self.detach();
        let held = self.held.take();
        held.map(|held| context.store.release(held)).is_some()
    }

    /// Lets go of the replica and removes it; says whether there was one.
    pub fn remove(&mut self, context: &Context) -> bool {
        let was_held = self.release(context);
        std::mem::take(&mut self.owned)
            && context.store.remove(self.id).unwrap_or_else(|cause| {
                let line = format!("cannot remove the replica of {}: {cause}", self.id);
                context.faults.warn(line);
                false
            }) | was_held
    }

    /// Does whatever is due, and says whether it started a transfer, which may have been slow.
    /// `link` and `source` are absent while the link is down.
    pub fn step(
        &mut self,
        context: &Context,
        link: Option<&Receiver>,
        source: Option<&Arc<SourceFlow>>,
    ) -> bool {
        let now = Instant::now();
        if let Some(source) = source {
            self.follow_source(context, source);
        }
        self.from_oldest = link.is_some() && (self.from_oldest || source.is_none());
        self.check_files(context, now);
        if let Some(link) = link {
            self.observe(context, link, now);
        }
        self.log_losses(context, now);

        let state = source.map(|source| source.summary.state);
        let is_written = matches!(state, Some(SourceState::Live | SourceState::Stalled));
        let mut has_started = false;
        self.drained &= !is_written;
        if let Some(transfer) = &self.transfer {
            // The sender ends the transfer of a removed flow, once all of it is sent or counted.
            let is_complete = source.is_some_and(|source| self.head() >= source.head);
            let wait = match is_complete {
                true => LINGER,
                false => LAST_MEDIA_TIMEOUT,
            };
            let lingered = |since: Option<Instant>| since.is_some_and(|at| now - at >= wait);
            if !is_written
                && lingered(self.unfed_since)
                && (state != Some(SourceState::Writerless) || lingered(transfer.accepted_at))
                && (is_complete
                    || (transfer.incoming.status().idle).is_none_or(|idle| idle >= wait))
            {
                let reached = self.detach().max(self.head());
                if let Some(last) = source.and_then(|source| source.head) {
                    (self.counters).abandon(reached.map_or(1, |at| last.saturating_sub(at)));
                }
                self.drained = true;
            }
        } else if let Some((link, source)) = link.zip(source)
            && state != Some(SourceState::Damaged)
            && !self.drained
            && self.retry.is_none_or(|(at, _)| at <= now)
        {
            match self.attach(context, link, source) {
                Ok(()) => has_started = true,
                Err(cause) => self.refused(context, link, &printable(&cause.to_string())),
            }
        }

        let is_accepted = (self.transfer.as_ref()).is_some_and(|one| one.accepted_at.is_some());
        if is_written && is_accepted {
            self.unfed_since = None;
        } else {
            let unfed = now - *self.unfed_since.get_or_insert(now);
            if self.transfer.is_none() {
                let has_ended =
                    link.is_some() && state.is_none_or(|state| state == SourceState::Writerless);
                self.expire(context, unfed, has_ended);
                self.explain(context, link.is_some(), state);
            }
        }
        has_started
    }

    /// Acts on a source flow that is new, or whose definition or hops have changed.
    fn follow_source(&mut self, context: &Context, source: &Arc<SourceFlow>) {
        let known = self.source.replace(source.clone());
        if known.as_ref().is_some_and(|old| Arc::ptr_eq(old, source)) {
            return;
        }
        let label = grainline::text::clip(&source.summary.label, MAX_CHARS);
        self.counters.status.label = label.into();
        if source.summary.state == SourceState::Damaged {
            return;
        }
        // Nothing of a damaged listing has been acted on.
        let known = known.filter(|old| old.summary.state != SourceState::Damaged);
        if (known.as_ref()).is_none_or(|old| old.generation != source.generation) {
            self.detach();
            (self.drained, self.retry) = (false, None);
        }
        // A writer may have come and gone unseen.
        self.drained &= (known.as_ref()).is_some_and(|old| old.head == source.head);
        if known.is_none_or(|old| old.definition != source.definition || old.via != source.via)
            && (self.held.as_ref()).is_some_and(|held| context.store.update(held, source).is_err())
        {
            // Its media means something else now, so the next transfer gets a new replica.
            self.release(context);
        }
    }

    /// Starts over if someone has deleted or cut the replica under its writer.
    fn check_files(&mut self, context: &Context, now: Instant) {
        if let Some(held) = &self.held
            && now - self.files_checked_at >= FILES_INTERVAL
        {
            self.files_checked_at = now;
            if held.writer.is_gone() {
                self.remove(context);
            }
        }
    }

    fn observe(&mut self, context: &Context, link: &Receiver, now: Instant) {
        let Some(transfer) = &mut self.transfer else {
            return;
        };
        let flow = transfer.incoming.status();
        self.counters.observe(&flow);
        match flow.state {
            FlowState::Waiting => {}
            FlowState::Ended(End::Refused(why) | End::Failed(why)) => {
                self.detach();
                self.refused(context, link, &printable(&why));
            }
            FlowState::Ended(_) => {
                self.detach();
                // Time for the catalog to say what has become of the source.
                self.retry = Some((now + FIRST_RETRY, FIRST_RETRY));
            }
            _ if transfer.accepted_at.is_some() => {}
            _ => {
                (transfer.accepted_at, self.unfed_since) = (Some(now), None);
                (self.retry, self.from_oldest) = (None, false);
                let [here, there] =
                    [flow.path, flow.peer_path].map(|path| path.map_or("", |path| path.as_str()));
                let line = format!("replicating (path: {there} at the source, {here} here)");
                self.log(line, |line| context.news.info(line));
            }
        }
    }

    fn log_losses(&mut self, context: &Context, now: Instant) {
        let (total, logged) = (self.counters.status.totals.lost, &mut self.logged);
        if total > logged.lost && (logged.lost_at).is_none_or(|at| now - at >= LOSS_LOG_INTERVAL) {
            let lost = total - logged.lost;
            let line = format!("flow {}: {lost} grains or samples were lost", self.id);
            context.faults.warn(line);
            (logged.lost, logged.lost_at) = (total, Some(now));
        }
    }

    fn attach(
        &mut self,
        context: &Context,
        link: &Receiver,
        source: &SourceFlow,
    ) -> Result<(), Box<dyn Error>> {
        let held = match &mut self.held {
            Some(held) => held,
            none => none.insert(context.store.open(source)?),
        };
        self.owned = true;
        let mut options = ReceiveOptions::new();
        if self.from_oldest || source.summary.state == SourceState::Writerless {
            options = options.from_oldest();
        }
        self.transfer = Some(Transfer {
            incoming: link.add(held.writer.clone(), options)?,
            accepted_at: None,
        });
        self.counters.begin(held.writer.info().rate);
        Ok(())
    }

    fn refused(&mut self, context: &Context, link: &Receiver, why: &str) {
        if let LinkState::Broken(_) = link.status().state {
            return self.counters.set(TransferState::Broken, None);
        }
        let pause = (self.retry).map_or(FIRST_RETRY, |(_, pause)| (pause * 2).min(LAST_RETRY));
        self.retry = Some((Instant::now() + pause, pause));
        // A replica that has never held media would only mislead.
        if (self.held.as_ref()).is_some_and(|held| held.writer.head().is_none()) {
            self.remove(context);
        }
        self.counters.set(TransferState::Refused, Some(why));
        self.log(format!("refused: {why}"), |line| context.faults.warn(line));
    }

    /// Releases, and later removes, a replica that has gone without a source for `unfed`.
    fn expire(&mut self, context: &Context, unfed: Duration, source_has_ended: bool) {
        if unfed >= context.grace {
            if self.remove(context) {
                let line = format!("replica removed after {:?} without a source", context.grace);
                self.log(line, |line| context.news.info(line));
            }
        } else if source_has_ended && unfed >= LINGER {
            // The lock tells other programs that more may come, and keeps `gc` away. A device
            // replica keeps it even now, since its memory would go with its writer.
            (self.held).take_if(|held| held.writer.info().device_index.is_none());
        }
    }

    fn explain(&mut self, context: &Context, is_linked: bool, source: Option<SourceState>) {
        let (state, why) = match source {
            _ if !is_linked => {
                return (self.counters).set(TransferState::Broken, Some("the link is down"));
            }
            None => (TransferState::Waiting, "the source has no such flow"),
            Some(SourceState::Damaged) => (TransferState::Damaged, DAMAGED),
            Some(_) if self.drained => (TransferState::Waiting, "the source flow has no writer"),
            Some(_) => return,
        };
        self.counters.set(state, Some(why));
        self.log(format!("waiting: {why}"), |line| match state {
            TransferState::Damaged => context.faults.warn(line),
            _ => context.news.info(line),
        });
    }

    fn log(&mut self, line: String, log: impl FnOnce(String)) {
        if self.logged.line != line {
            log(match grainline::text::clip(&self.status().label, 60) {
                "" => format!("flow {}: {line}", self.id),
                label => format!("flow {} ({}): {line}", self.id, printable(label)),
            });
            self.logged.line = line;
        }
    }
}
