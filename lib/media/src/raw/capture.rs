//! Follows a flow for as long as asked, and hands its media to a copier.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use grainline::{
    Domain, Error, Event, FlowId, Interrupt, ReaderOptions, SkipCause, Start, WaitPolicy,
};

use super::copier::Copier;
use super::output::Output;
use super::timeline::{Captured, LossPolicy};
use crate::units::{counted, span};

/// How long a flow may be quiet before a single take looks for its writer.
const QUIET: Duration = Duration::from_millis(250);

/// What to copy, and when to stop.
#[derive(Debug, Clone)]
pub struct Capture {
    /// The flow, which need not exist yet.
    pub flow: FlowId,
    /// Where in the ring to begin.
    pub start: Start,
    /// How to wait for each commit.
    pub wait: WaitPolicy,
    /// The device through which to read a device flow, if not the writer's.
    pub device: Option<u32>,
    /// Stop after this many frames, samples or grains.
    pub count: Option<u64>,
    /// Fail if nothing arrives for this long.
    pub timeout: Option<Duration>,
    /// Stop when the writer has left and all is read, instead of waiting for the next one.
    pub once: bool,
    /// What to do about a loss.
    pub missing: LossPolicy,
}

impl Capture {
    /// Copies until one of the stated ends, or until `interrupt` is raised.
    pub fn run(&self, domain: &Domain, output: Output, interrupt: &Interrupt) -> Result<Captured> {
        let (flow, patience) = (self.flow, self.timeout.unwrap_or(Duration::MAX));
        let waited = || span(patience.as_secs_f64());
        match domain.reader_with(flow, &ReaderOptions::new().interrupt(interrupt.clone())) {
            Err(
                refused @ Error::NotFound {
                    refusal: Some(_), ..
                },
            ) => tracing::warn!("{refused}"),
            Err(Error::NotFound { .. } | Error::Gone { .. }) => {
                tracing::info!("waiting for flow {flow} in {:?}", domain.path());
            }
            _ => {}
        }
        // Making a GPU context takes longer than a ring lasts, so it must come before the first grain.
        let options = ReaderOptions::new()
            .import_at_open(true)
            .wait(self.wait)
            .interrupt(interrupt.clone());
        let options = self.device.into_iter().fold(options, ReaderOptions::device);
        let mut follower = domain.follow(flow).start(self.start).options(options);
        let (mut progressed, mut writer_left) = (Instant::now(), false);
        match follower.next(patience) {
            Err(Error::Interrupted) => return Ok(Captured::new("frame")),
            attached => attached?,
        };
        let Some(reader) = follower.reader() else {
            bail!(
                "flow {flow} did not appear in {:?} within {}",
                domain.path(),
                waited()
            );
        };
        let mut copier = Copier::new(self, reader, output, interrupt)?;

        while copier.timeline.remaining() > 0 && !interrupt.is_raised() {
            let mut wait = patience.saturating_sub(progressed.elapsed());
            wait = wait.min(copier.timeline.until_outage());
            let event = match follower.next(if self.once { wait.min(QUIET) } else { wait }) {
                Err(Error::Interrupted) => break,
                event => event?,
            };
            let has_media = matches!(event, Some(Event::Grain(_) | Event::Samples(_)));
            match event {
                Some(Event::Grain(grain)) => copier.grain(&grain)?,
                Some(Event::Samples(window)) => copier.window(&window)?,
                Some(Event::Attached(_)) => {
                    copier.attach(follower.reader().context("attached without a reader")?)?;
                }
                Some(Event::Detached) if copier.is_damaged() => {
                    let damage = format!("flow {flow} is damaged: its files were cut short");
                    ensure!(!self.once, damage);
                    copier.detach();
                    tracing::warn!("{damage}; waiting for a writer to replace it");
                }
                Some(Event::Detached) if self.once => return self.ended(copier),
                Some(Event::Detached) => {
                    copier.detach();
                    copier.timeline.writer_left();
                    tracing::info!("flow {flow} is gone; waiting for its next writer");
                }
                Some(Event::Skipped(skip)) => {
                    copier.timeline.missed(skip.first + skip.count, skip.cause);
                    // After an overrun there is media at the head, which must not wait for filling.
                    if skip.cause != SkipCause::Overrun {
                        copier.timeline.keep_time()?;
                    }
                }
                Some(_) => {}
                // The wait in between has shown that its last commit is read.
                None if writer_left => return self.ended(copier),
                None if progressed.elapsed() >= patience => {
                    copier.timeline.finish()?;
                    bail!(
                        "flow {flow} delivered nothing for {}; `grainline info` tells whether it has a writer",
                        waited()
                    );
                }
                None if self.once && !domain.is_active(flow).unwrap_or(false) => writer_left = true,
                None => copier.timeline.keep_time()?,
            }
            if has_media {
                (progressed, writer_left) = (Instant::now(), false);
            }
        }
        copier.timeline.finish()
    }

    fn ended(&self, mut copier: Copier) -> Result<Captured> {
        copier.timeline.writer_left();
        let captured = copier.timeline.finish()?;
        if let Some(count) = self.count.filter(|&count| captured.read < count) {
            let (read, wanted) = (captured.read, counted(count, &captured.unit));
            bail!("flow {} ended after {read} of {wanted}", self.flow);
        }
        Ok(captured)
    }
}
