//! Follows a flow for as long as asked, and hands its media to a recorder.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use grainline::{Domain, Error, Event, FlowId, Interrupt, ReaderOptions, Start, WaitPolicy};

use super::output::Output;
use super::recorder::{Captured, Recorder};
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
    /// Fail at the first loss, instead of counting it.
    pub strict: bool,
}

impl Capture {
    /// Copies until one of the stated ends, or until `interrupt` is raised.
    pub fn run(&self, domain: &Domain, output: Output, interrupt: &Interrupt) -> Result<Captured> {
        let flow = self.flow;
        if let Err(Error::NotFound { .. } | Error::Gone { .. }) = domain.reader(flow) {
            tracing::info!("waiting for flow {flow} in {:?}", domain.path());
        }
        // Making a GPU context takes longer than a ring lasts, so it must come before the first grain.
        let options = ReaderOptions::new()
            .import_at_open(true)
            .wait(self.wait)
            .interrupt(interrupt.clone());
        let options = self.device.into_iter().fold(options, ReaderOptions::device);
        let mut follower = domain.follow(flow).start(self.start).options(options);
        let mut recorder = Recorder::new(flow, output, self.count, self.strict);
        let patience = self.timeout.unwrap_or(Duration::MAX);
        let (mut progressed, mut writer_left) = (Instant::now(), false);

        while recorder.remaining() > 0 && !interrupt.is_raised() {
            let left = patience.saturating_sub(progressed.elapsed());
            let event = match follower.next(if self.once { left.min(QUIET) } else { left }) {
                Err(Error::Interrupted) => break,
                event => event?,
            };
            let (before, attached) = (recorder.remaining(), follower.reader().is_some());
            match event {
                // The wait in between has shown that its last commit is read.
                None if writer_left => return self.ended(recorder.finish()),
                None if progressed.elapsed() < patience => {
                    writer_left = self.once && attached && !domain.is_active(flow).unwrap_or(false);
                }
                None if attached => bail!(
                    "flow {flow} delivered nothing for {}; `grainline info` tells whether it has a writer",
                    span(patience.as_secs_f64())
                ),
                None => bail!(
                    "flow {flow} did not appear in {:?} within {}",
                    domain.path(),
                    span(patience.as_secs_f64())
                ),
                Some(Event::Attached(_)) => {
                    recorder.attach(follower.reader().context("attached without a reader")?)?;
                }
                Some(Event::Detached) if self.once => return self.ended(recorder.finish()),
                Some(Event::Detached) => {
                    recorder.detach();
                    tracing::info!("flow {flow} is gone; waiting for its next writer");
                }
                Some(Event::Grain(grain)) => recorder.grain(&grain)?,
                Some(Event::Samples(window)) => recorder.window(&window)?,
                Some(Event::Skipped(skip)) => recorder.cause = skip.cause,
                Some(_) => {}
            }
            if recorder.remaining() < before {
                (progressed, writer_left) = (Instant::now(), false);
            }
        }
        Ok(recorder.finish())
    }

    fn ended(&self, captured: Captured) -> Result<Captured> {
        if let Some(count) = self.count {
            let wanted = counted(count, &captured.unit);
            bail!(
                "flow {} ended after {} of {wanted}",
                self.flow,
                captured.read
            );
        }
        Ok(captured)
    }
}
