//! The end of a link that checks.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use grainline::{Domain, FlowId, time};
use grainline_mirror::{
    LinkState, LinkStatus, Puller, PullerBuilder, Selection, Source, TransferState,
};

use super::clock_offsets::ClockOffsets;
use super::footprint::Footprint;
use super::measure::measure;
use super::messages::{self, Plan};
use super::run_checker::RunChecker;
use super::run_plan::RunPlan;
use super::scratch_domain::ScratchDomain;
use super::settings::Replay;
use crate::report::{Configuration, Link, Report, Run};

/// How long the receiver stays after the last run, for the sender to see that it is done.
const LINGER: Duration = Duration::from_secs(5);

type Connect<'a> = &'a dyn Fn(Selection) -> Result<Puller>;

impl Replay<'_> {
    /// Checks what a [`send`](Self::send) at `source` plays. The trace comes from there too.
    pub fn receive(
        &self,
        source: &Source,
        configure: impl Fn(PullerBuilder) -> PullerBuilder,
    ) -> Result<Report> {
        self.pull(source, configure, "remote")
    }

    pub(super) fn pull(
        &self,
        source: &Source,
        configure: impl Fn(PullerBuilder) -> PullerBuilder,
        route: &str,
    ) -> Result<Report> {
        let scratch = ScratchDomain::new(&self.domain)?;
        let domain = &scratch.domain;
        let connect = |selection| {
            let puller = Puller::builder(source.clone(), selection, domain.clone());
            Ok(configure(puller).remove_on_stop(true).start()?)
        };
        let puller = connect(Selection::none().flow(messages::plan_id()))?;
        let awaited = format!("`grainline canary replay --listen` at {source}");
        let plan = self.wait_for_message(
            puller,
            domain,
            messages::plan_id(),
            self.patience,
            &awaited,
            |_| {},
        )?;
        let (plan, workload) = Plan::decode(plan.0).context("cannot use the sender's plan")?;
        Footprint::of_replicas(&workload.trace, domain).require_in(&self.domain)?;

        let mut report = self.report(&workload, route);
        report.optimised &= plan.optimised;
        report.configuration.sender = plan.machine;
        let run_plan = |run| workload.run_plan(plan.session, run);
        let report = self.repeat(report, |run, configuration| {
            self.check_run(domain, run_plan(run), &connect, configuration)
        })?;
        if report.cut_short.is_none() && route == "remote" {
            // Only a courtesy to the sender, so a failure changes nothing.
            let _ = self.announce_end(run_plan(workload.runs + 1), &connect);
        }
        Ok(report)
    }

    /// Each run has a link of its own, so that the luck of one connection is part of the spread.
    fn check_run(
        &self,
        domain: &Domain,
        run_plan: RunPlan,
        connect: Connect,
        configuration: &mut Configuration,
    ) -> Result<Run> {
        let (mut clocks, mut reconnects) = (ClockOffsets::default(), 0);
        let has_two_clocks = configuration.route == "remote";
        let provider_of = |link: &Option<Link>| link.as_ref().map(|link| link.provider.clone());
        let mut seen = None;
        let observe = |link: &LinkStatus| {
            if has_two_clocks {
                clocks.note(time::now(), link);
            }
            reconnects = link.reconnects;
            if let Some(provider) = link
                .provider
                .as_ref()
                .filter(|_| link.state == LinkState::Up)
            {
                seen = Some(Link {
                    provider: provider.clone(),
                    lanes: link.lanes,
                    history_us: domain.history().as_micros() as u64,
                });
            }
        };
        let limit = 2 * self.patience + 2 * Duration::from_micros(run_plan.trace.duration);
        let awaited = format!("the end of run {}", run_plan.run);
        let ((commit_times, _puller), arrivals) = RunChecker::new(domain, run_plan, self.wait)
            .during(|| {
                let puller = connect(Selection::none().group(run_plan.group()))?;
                self.wait_for_message(
                    puller,
                    domain,
                    messages::commit_times_id(run_plan),
                    limit,
                    &awaited,
                    observe,
                )
            })?;
        ensure!(
            !(has_two_clocks && clocks.is_empty()),
            "the link gave no measure of the sender's clock"
        );
        // A puller falls back to another provider by itself, and a report is of one.
        if let Some((before, now)) = provider_of(&configuration.link).zip(provider_of(&seen)) {
            ensure!(
                before == now,
                "the link went from {before} to {now}; give --provider"
            );
        }
        configuration.link = configuration.link.take().or(seen);
        let commit_times = messages::decode_commit_times(&commit_times, run_plan.trace)?;
        Ok(Run {
            reconnects,
            ..measure(run_plan, &commit_times, &arrivals, &clocks)
        })
    }

    /// Waits for a message, and gives the puller back with it.
    fn wait_for_message(
        &self,
        puller: Puller,
        domain: &Domain,
        id: FlowId,
        limit: Duration,
        awaited: &str,
        mut observe: impl FnMut(&LinkStatus),
    ) -> Result<(Vec<u8>, Puller)> {
        let mut last_sound = Instant::now();
        let attempt = || {
            let link = puller.status();
            observe(&link);
            match link_failure(&link) {
                None => last_sound = Instant::now(),
                Some(cause) if last_sound.elapsed() > self.patience => {
                    bail!(
                        "gave up after {:?} waiting for {awaited}: {cause}",
                        self.patience
                    )
                }
                Some(_) => {}
            }
            let message = messages::read(domain, id)?;
            Ok((message.is_some() || puller.is_finished()).then_some(message))
        };
        let explain = || match link_failure(&puller.status()) {
            Some(cause) => format!("{awaited}: {cause}"),
            None => awaited.into(),
        };
        match self.wait_for(limit, attempt, explain)? {
            Some(message) => Ok((message, puller)),
            None => {
                puller.stop()?;
                bail!("the link ended while waiting for {awaited}")
            }
        }
    }

    fn announce_end(&self, run_plan: RunPlan, connect: Connect) -> Result<()> {
        let (puller, mut was_up) = (connect(Selection::none().group(run_plan.group()))?, false);
        let has_left = || {
            let is_up = puller.status().state == LinkState::Up;
            Ok((std::mem::replace(&mut was_up, is_up) && !is_up).then_some(()))
        };
        self.wait_for(LINGER, has_left, String::new)
    }
}

/// Why media cannot travel.
fn link_failure(link: &LinkStatus) -> Option<String> {
    let mut flows = link.flows.iter();
    match flows.find(|flow| flow.state == TransferState::Refused) {
        _ if link.state != LinkState::Up => Some(link.reason.clone().unwrap_or("no link".into())),
        Some(refused) => refused.reason.clone(),
        None => None,
    }
}
