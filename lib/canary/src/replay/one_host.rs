//! The routes that have both ends in this process, and so one clock.

use std::thread::scope;
use std::time::Duration;

use anyhow::Result;
use grainline::{FlowId, Interrupt};
use grainline_mirror::{ApiOptions, PullerBuilder, Server};

use super::audience::Audience;
use super::clock::Clocks;
use super::player::Player;
use super::programme::Programme;
use super::room::Needs;
use super::score::score;
use super::settings::{Progress, Replay, is_interruption};
use super::stage::Stage;
use crate::report::Report;

impl Replay<'_> {
    /// Writers and readers share the rings.
    pub fn local(&self, programme: &Programme) -> Result<Report> {
        Needs::of_sources(&programme.trace).require_in(&self.domain)?;
        let (stage, session) = (Stage::new(&self.domain)?, FlowId::random());
        self.repeat(self.report(programme, "local"), |run, _| {
            let script = programme.script(session, run);
            let mut player = Player::new(&stage.domain, script)?;
            let audience = Audience::new(&stage.domain, script, self.wait);
            let (stamps, arrivals) = audience.during(|| {
                let present = player.present().len();
                let is_seated = || Ok((audience.attached() >= present).then_some(()));
                self.wait_for(self.patience, is_seated, || "the readers".into())?;
                (self.progress)(Progress::Playing(run, programme.runs));
                player.play(&self.interrupt)
            })?;
            Ok(score(script, &stamps, &arrivals, &Clocks::default()))
        })
    }

    /// A server and a puller stand between writers and readers, on the loopback interface.
    pub fn loopback(
        &self,
        programme: &Programme,
        configure: impl Fn(PullerBuilder) -> PullerBuilder + Send,
    ) -> Result<Report> {
        let (trace, domain) = (&programme.trace, &self.domain);
        (Needs::of_sources(trace) + Needs::of_replicas(trace, domain)).require_in(domain)?;
        let stage = Stage::new(&self.domain)?;
        let server = Server::builder(stage.domain.clone());
        let server = server.api(ApiOptions::new("127.0.0.1:0")).start()?;
        let source = server.url().parse()?;
        // Whichever end stops first stops the other.
        let ends = Replay {
            interrupt: Interrupt::new(),
            ..self.clone()
        };
        let (sent, received) = scope(|scope| {
            let sender = scope.spawn(|| ends.serve(programme, &stage.domain, &server));
            let receiver = scope.spawn(|| ends.pull(&source, configure, "loopback"));
            while !(sender.is_finished() || receiver.is_finished())
                && self.interrupt.sleep(Duration::from_millis(50)).is_ok()
            {}
            ends.interrupt.raise();
            let sent = sender.join().expect("the sender panicked");
            (sent, receiver.join().expect("the receiver panicked"))
        });
        match (sent, received) {
            (Err(error), Ok(mut report)) if !is_interruption(&error) => {
                report.cut_short = Some(format!("{error:#}"));
                Ok(report)
            }
            (Err(error), Err(_)) if !is_interruption(&error) => Err(error),
            (_, received) => received,
        }
    }
}
