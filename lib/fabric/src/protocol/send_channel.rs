//! A flow at the sender, once both ends have it.

use std::sync::Arc;
use std::time::Duration;

use super::output::{COPY_POLL, Listed, Output};
use super::pulse::Now;
use super::send_grains::GrainSender;
use super::send_samples::SampleSender;
use super::steps::Steps;
use crate::link::options::SendOptions;
use crate::link::status::End;
use crate::link::tally::Tally;

pub(super) enum Stream {
    Grains(GrainSender),
    Samples(SampleSender),
}

pub(super) struct Channel {
    pub(super) stream: Stream,
    pub(super) tally: Arc<Tally>,
    pub(super) options: SendOptions,
    pub(super) listed: Listed,
    pub(super) is_ready: bool,
    /// Whether to find out if the source still exists, which may take a system call.
    pub(super) is_suspect: bool,
    /// Set while the last writes leave.
    pub(super) ending: Option<End>,
}

impl Channel {
    /// Does all that can be done now, and says how soon to come back unprompted.
    pub(super) fn advance(
        &mut self,
        output: &mut Output,
        now: Now,
    ) -> Result<Option<Duration>, End> {
        let (delay, is_exhausted) = match &mut self.stream {
            Stream::Grains(grains) => {
                grains.report(output, now)?;
                if self.ending.is_some() {
                    return Ok(None);
                }
                grains.plan(now)?;
                grains.report(output, now)?;
                grains.steps.stage()?;
                let is_copying = grains.steps.is_next_ready()? == Some(false);
                (
                    is_copying.then_some(COPY_POLL),
                    self.is_suspect && grains.is_exhausted(),
                )
            }
            Stream::Samples(_) if self.ending.is_some() => return Ok(None),
            Stream::Samples(samples) => (
                samples.send(output, now),
                self.is_suspect && samples.is_exhausted(),
            ),
        };
        self.is_suspect = false;
        if is_exhausted {
            Err(End::SourceGone)
        } else {
            Ok(delay)
        }
    }

    pub(super) fn steps(&mut self) -> Option<&mut Steps> {
        if let Stream::Grains(grains) = &mut self.stream {
            Some(&mut grains.steps)
        } else {
            None
        }
    }

    pub(super) fn can_post(&mut self) -> bool {
        self.steps()
            .is_some_and(|steps| steps.is_next_ready() == Ok(Some(true)))
    }
}
