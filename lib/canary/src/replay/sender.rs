//! The end of a link that plays.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use grainline::{Domain, FlowId};
use grainline_mirror::{LinkState, Server, ServerBuilder, TransferState};

use super::footprint::Footprint;
use super::messages::{self, Plan};
use super::player::Player;
use super::scratch_domain::ScratchDomain;
use super::settings::{Progress, Replay};
use super::workload::Workload;

/// Time for the receiver's readers to attach, and for a few heartbeats on the idle link.
const SETTLE: Duration = Duration::from_millis(400);
const SETTLE_EACH: Duration = Duration::from_millis(1);

impl Replay<'_> {
    /// Serves the workload to one [`receive`](Self::receive), which makes the report.
    pub fn send(
        &self,
        workload: &Workload,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Result<()> {
        Footprint::of_sources(&workload.trace).require_in(&self.domain)?;
        let scratch = ScratchDomain::new(&self.domain)?;
        let server = configure(Server::builder(scratch.domain.clone())).start()?;
        (self.progress)(Progress::Listening(server.url()));
        self.serve(workload, &scratch.domain, &server)
    }

    pub(super) fn serve(
        &self,
        workload: &Workload,
        domain: &Domain,
        server: &Server,
    ) -> Result<()> {
        let session = FlowId::random();
        let plan = Plan::encode(workload, session)?;
        // The receiver may need these until it takes up the next start signal.
        let mut earlier = (
            messages::publish(domain, messages::plan_id(), "canary", &plan)?,
            None,
        );
        drop(plan);
        for run in 1.. {
            let run_plan = workload.run_plan(session, run);
            let start_signal = messages::publish(
                domain,
                messages::start_signal_id(run_plan),
                &run_plan.group(),
                &[],
            )?;
            let awaited = match run {
                1 => "a receiver; start `grainline canary replay --from` on the other host",
                _ => "the receiver to go on",
            };
            match self.wait_until_taken(server, &[start_signal.id()], awaited) {
                // The receiver may have left without a word, and has all that it needs.
                _ if run > workload.runs => break,
                outcome => outcome?,
            }
            drop(earlier);
            let mut player = Player::new(domain, run_plan)?;
            self.wait_until_taken(server, &player.present(), "the receiver to take the flows")?;
            let flows = workload.trace.flows.len() as u32;
            self.interrupt.sleep(SETTLE + SETTLE_EACH * flows)?;
            (self.progress)(Progress::Playing(run, workload.runs));
            let commit_times = messages::encode_commit_times(&player.play(&self.interrupt)?);
            let commit_times = messages::publish(
                domain,
                messages::commit_times_id(run_plan),
                &run_plan.group(),
                &commit_times,
            )?;
            earlier = (commit_times, Some(player));
        }
        Ok(())
    }

    fn wait_until_taken(&self, server: &Server, flows: &[FlowId], awaited: &str) -> Result<()> {
        let is_taken = || {
            server.status().links.iter().any(|link| {
                let moving = [TransferState::Flowing, TransferState::Idle];
                let taken = link
                    .flows
                    .iter()
                    .filter(|flow| moving.contains(&flow.state));
                let taken: HashSet<_> = taken.map(|flow| flow.id).collect();
                link.state == LinkState::Up && flows.iter().all(|id| taken.contains(id))
            })
        };
        let attempt = || Ok(is_taken().then_some(()));
        self.wait_for(self.patience, attempt, || awaited.into())
    }
}
