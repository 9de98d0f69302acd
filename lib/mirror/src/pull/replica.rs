//! The life of one replica: filled while its source is there, left writerless for the grace time
//! when it is not, then removed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{FlowId, Writer};

use super::store::Store;
use super::upstream::{Carrier, Transfer};
use crate::catalog::{SourceFlow, quiet_after};
use crate::rate::Log;
use crate::tally::{Stage, Tally};
use crate::text::printable;
use crate::{SourceState, TransferState, TransferStatus};

/// How long a transfer, and then the writer, outlast the source: enough for the last grains to
/// arrive, and for a quick restart to go unnoticed.
const LINGER: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);
const CHECK_FILES: Duration = Duration::from_secs(1);

/// What all replicas of a puller share.
pub(super) struct Context {
    pub store: Store,
    pub grace: Duration,
    /// Apart, so that the news of a large domain does not use up the allowance for its faults.
    pub news: Log,
    pub faults: Log,
}

pub(super) struct Replica {
    id: FlowId,
    tally: Tally,
    /// Declared before the writer, so that it is dropped first.
    running: Option<Running>,
    writer: Option<Arc<Writer>>,
    /// Whether the flow of this id in the domain is ours to remove.
    owned: bool,
    /// The source flow that the writer, the retry time and `drained` refer to.
    generation: Option<u64>,
    /// Whether what a writerless source holds has been fetched.
    drained: bool,
    /// Whether the source flow is new since the link came up, and so wanted from its beginning.
    awaited: bool,
    unfed_since: Option<Instant>,
    retry: Option<(Instant, Duration)>,
    files_checked: Instant,
    reported: Reported,
}

struct Running {
    transfer: Box<dyn Transfer>,
    quiet: Duration,
    /// When the source accepted it.
    since: Option<Instant>,
}

/// What the log has said of this flow, so that it says nothing twice.
#[derive(Default)]
struct Reported {
    line: String,
    lost: u64,
    lost_at: Option<Instant>,
}

impl Replica {
    /// `owned`: whether an earlier run has left this replica in the domain.
    pub fn new(id: FlowId, owned: bool) -> Self {
        Self {
            id,
            tally: Tally::continuing(TransferStatus::new(id)),
            running: None,
            writer: None,
            owned,
            generation: None,
            drained: false,
            awaited: false,
            unfed_since: None,
            retry: None,
            files_checked: Instant::now(),
            reported: Reported::default(),
        }
    }

    /// For a flow that has appeared while the link was up.
    pub fn awaited(self, awaited: bool) -> Self {
        Self { awaited, ..self }
    }

    pub fn status(&self) -> &TransferStatus {
        &self.tally.status
    }

    pub fn is_on_disk(&self) -> bool {
        self.owned
    }

    /// Ends the transfer, keeping its counts.
    pub fn detach(&mut self) {
        if let Some(running) = self.running.take() {
            let mut last = running.transfer.stop();
            if running.since.is_none() && last.head.is_some() {
                self.unfed_since = None;
            }
            last.stage = Stage::Over;
            self.tally.observe(&last, running.quiet);
            self.tally.settle();
        }
    }

    /// Ends the transfer and gives up the writer's lock; says whether it was held.
    fn release(&mut self, context: &Context) -> bool {
        self.detach();
        let Some(writer) = self.writer.take() else {
            return false;
        };
        context.store.release(writer);
        true
    }

    /// Lets go of the replica and removes it.
    pub fn remove(&mut self, context: &Context) -> bool {
        let held = self.release(context);
        std::mem::take(&mut self.owned)
            && context.store.remove(self.id).unwrap_or_else(|cause| {
                context
                    .faults
                    .warn(format!("cannot remove the replica of {}: {cause}", self.id));
                false
            }) | held
    }

    /// Does whatever is due. `carrier` is absent while the link is down.
    pub fn step(
        &mut self,
        context: &Context,
        carrier: Option<&dyn Carrier>,
        source: Option<&SourceFlow>,
    ) {
        let now = Instant::now();
        let offered = carrier.zip(source);
        if let Some((_, source)) = offered {
            self.notice(context, source);
        }
        self.awaited = carrier.is_some() && (self.awaited || source.is_none());
        self.check_files(context, now);
        self.observe(context, now);

        let written =
            offered.is_some_and(|(_, flow)| flow.summary.state != SourceState::Writerless);
        self.drained &= !written;
        if let Some(running) = &self.running {
            let lingered = |since: Option<Instant>| since.is_some_and(|at| now - at >= LINGER);
            if !written
                && lingered(self.unfed_since)
                && (offered.is_none() || lingered(running.since))
            {
                self.detach();
                self.drained = true;
            }
        } else if let Some((carrier, source)) = offered
            && !self.drained
            && self.retry.is_none_or(|(at, _)| at <= now)
            && let Err(why) = self.attach(context, carrier, source)
        {
            self.refused(context, &printable(&why));
        }

        if written
            && self
                .running
                .as_ref()
                .is_some_and(|running| running.since.is_some())
        {
            self.unfed_since = None;
        } else {
            let unfed = now - *self.unfed_since.get_or_insert(now);
            if self.running.is_none() {
                self.rest(context, unfed);
                self.explain(context, carrier.is_some(), source);
            }
        }
    }

    fn notice(&mut self, context: &Context, source: &SourceFlow) {
        if self.generation.replace(source.generation) != Some(source.generation) {
            // The new flow may have another layout. If it has not, the replica is rejoined.
            self.release(context);
            (self.drained, self.retry) = (false, None);
            self.tally.status.label = crate::text::clip(&source.summary.label).into();
        }
    }

    /// Starts over if someone has deleted the replica under its writer.
    fn check_files(&mut self, context: &Context, now: Instant) {
        if let Some(writer) = &self.writer
            && now - self.files_checked >= CHECK_FILES
        {
            self.files_checked = now;
            if writer.is_gone() {
                self.release(context);
                self.owned = false;
            }
        }
    }

    fn observe(&mut self, context: &Context, now: Instant) {
        let Some(running) = &mut self.running else {
            return;
        };
        let progress = running.transfer.progress();
        self.tally.observe(&progress, running.quiet);
        match progress.stage {
            Stage::Starting => {}
            Stage::Running if running.since.is_some() => {}
            Stage::Running => {
                (running.since, self.unfed_since) = (Some(now), None);
                (self.retry, self.awaited) = (None, false);
                let path = progress.path.unwrap_or_default();
                let line = match progress.peer_path {
                    Some(peer) => format!("replicating (path: {peer} at the source, {path} here)"),
                    None => format!("replicating (path: {path})"),
                };
                self.report(line, |line| context.news.info(line));
            }
            Stage::Over => {
                self.detach();
                // Time for the catalog to say what has become of the source.
                self.retry = Some((now + FIRST_RETRY, FIRST_RETRY));
            }
            Stage::Failed(why) => {
                self.detach();
                self.refused(context, &why);
            }
        }
        let lost =
            self.tally.status.totals.lost - self.reported.lost.min(self.tally.status.totals.lost);
        if lost > 0
            && self
                .reported
                .lost_at
                .is_none_or(|at| now - at >= Duration::from_secs(10))
        {
            context.faults.warn(format!(
                "flow {}: {lost} grains or samples were lost",
                self.id
            ));
            (self.reported.lost, self.reported.lost_at) = (self.reported.lost + lost, Some(now));
        }
    }

    fn attach(
        &mut self,
        context: &Context,
        carrier: &dyn Carrier,
        source: &SourceFlow,
    ) -> Result<(), String> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(
                context
                    .store
                    .open(source)
                    .map_err(|cause| cause.to_string())?
                    .into(),
            ),
        };
        self.owned = true;
        let from_oldest = self.awaited || source.summary.state == SourceState::Writerless;
        let transfer = carrier.carry(writer.clone(), from_oldest)?;
        self.running = Some(Running {
            transfer,
            quiet: quiet_after(writer.info().rate),
            since: None,
        });
        Ok(())
    }

    fn refused(&mut self, context: &Context, why: &str) {
        let pause = self
            .retry
            .map_or(FIRST_RETRY, |(_, pause)| (pause * 2).min(LAST_RETRY));
        self.retry = Some((Instant::now() + pause, pause));
        // A replica that has never held media would only mislead.
        if self
            .writer
            .as_ref()
            .is_some_and(|writer| writer.head().is_none())
        {
            self.remove(context);
        }
        self.tally.set(TransferState::Refused, Some(why));
        self.report(format!("refused: {why}"), |line| context.faults.warn(line));
    }

    /// Releases, and later removes, a replica that has gone without a source for `unfed`.
    fn rest(&mut self, context: &Context, unfed: Duration) {
        if unfed >= context.grace {
            if self.remove(context) {
                let line = format!("replica removed after {:?} without a source", context.grace);
                self.report(line, |line| context.news.info(line));
            }
        } else if unfed >= LINGER {
            // The lock is what says "live" to other programs. A device replica keeps it, since its
            // memory would go with its writer; it shows as stalled.
            self.writer
                .take_if(|writer| writer.info().device_index.is_none());
        }
    }

    fn explain(&mut self, context: &Context, linked: bool, source: Option<&SourceFlow>) {
        let why = match source {
            _ if !linked => {
                return self
                    .tally
                    .set(TransferState::Broken, Some("the link is down"));
            }
            None => "the source has no such flow",
            Some(_) if self.drained => "the source flow has no writer",
            Some(_) => return,
        };
        if self.tally.status.reason.as_deref() != Some(why) {
            self.tally.set(TransferState::Waiting, Some(why));
            self.report(format!("waiting: {why}"), |line| context.news.info(line));
        }
    }

    fn report(&mut self, line: String, log: impl FnOnce(String)) {
        if self.reported.line != line {
            log(match self.tally.status.label.as_str() {
                "" => format!("flow {}: {line}", self.id),
                label => format!("flow {} ({:.60}): {line}", self.id, label),
            });
            self.reported.line = line;
        }
    }
}
