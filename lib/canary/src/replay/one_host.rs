//! The routes that have both ends in this process, and so one clock.

use std::thread::scope;
use std::time::Duration;

use anyhow::Result;
use grainline::{FlowId, Interrupt};
use grainline_mirror::{ApiOptions, PullerBuilder, Server};

use super::clock_offsets::ClockOffsets;
use super::footprint::Footprint;
use super::measure::measure;
use super::player::Player;
use super::run_checker::RunChecker;
use super::scratch_domain::ScratchDomain;
use super::settings::{Progress, Replay, is_interruption};
use super::workload::Workload;
use crate::report::Report;

impl Replay<'_> {
    /// Writers and readers share the rings.
    pub fn local(&self, workload: &Workload) -> Result<Report> {
        Footprint::of_sources(&workload.trace).require_in(&self.domain)?;
        let (scratch, session) = (ScratchDomain::new(&self.domain)?, FlowId::random());
        self.repeat(self.report(workload, "local"), |run, _| {
            let run_plan = workload.run_plan(session, run);
            let mut player = Player::new(&scratch.domain, run_plan)?;
            let checker = RunChecker::new(&scratch.domain, run_plan, self.wait);
            let (commit_times, arrivals) = checker.during(|| {
                let present = player.present().len();
                let are_attached = || Ok((checker.attached() >= present).then_some(()));
                self.wait_for(self.patience, are_attached, || "the readers".into())?;
                (self.progress)(Progress::Playing(run, workload.runs));
                player.play(&self.interrupt)
            })?;
            Ok(measure(
                run_plan,
                &commit_times,
                &arrivals,
                &ClockOffsets::default(),
            ))
        })
    }

    /// A server and a puller stand between writers and readers, on the loopback interface.
    pub fn loopback(
        &self,
        workload: &Workload,
        configure: impl Fn(PullerBuilder) -> PullerBuilder + Send,
    ) -> Result<Report> {
        let (trace, domain) = (&workload.trace, &self.domain);
        (Footprint::of_sources(trace) + Footprint::of_replicas(trace, domain))
            .require_in(domain)?;
        let scratch = ScratchDomain::new(&self.domain)?;
        let server = Server::builder(scratch.domain.clone());
        let server = server.api(ApiOptions::new("127.0.0.1:0")).start()?;
        let source = server.url().parse()?;
        // Whichever end stops first stops the other.
        let ends = Replay {
            interrupt: Interrupt::new(),
            ..self.clone()
        };
        let (sent, received) = scope(|scope| {
            let sender = scope.spawn(|| ends.serve(workload, &scratch.domain, &server));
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
