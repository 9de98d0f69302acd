//! The end of a link that plays.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use grainline::{Domain, FlowId};
use grainline_mirror::{LinkState, Server, ServerBuilder, TransferState};

use super::mail::{self, Plan};
use super::player::Player;
use super::programme::Programme;
use super::room::Needs;
use super::settings::{Progress, Replay};
use super::stage::Stage;

/// Time for the receiver's readers to attach, and for a few heartbeats on the idle link.
const SETTLE: Duration = Duration::from_millis(400);
const SETTLE_EACH: Duration = Duration::from_millis(1);

impl Replay<'_> {
    /// Serves the programme to one [`receive`](Self::receive), which makes the report.
    pub fn send(
        &self,
        programme: &Programme,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Result<()> {
        Needs::of_sources(&programme.trace).require_in(&self.domain)?;
        let stage = Stage::new(&self.domain)?;
        let server = configure(Server::builder(stage.domain.clone())).start()?;
        (self.progress)(Progress::Listening(server.url()));
        self.serve(programme, &stage.domain, &server)
    }

    pub(super) fn serve(
        &self,
        programme: &Programme,
        domain: &Domain,
        server: &Server,
    ) -> Result<()> {
        let session = FlowId::random();
        let plan = Plan::encode(programme, session)?;
        // The receiver may need these until it takes up the next cue.
        let mut earlier = (mail::post(domain, mail::plan_id(), "canary", &plan)?, None);
        drop(plan);
        for run in 1.. {
            let script = programme.script(session, run);
            let cue = mail::post(domain, mail::cue_id(script), &script.group(), &[])?;
            let awaited = match run {
                1 => "a receiver; start `grainline canary replay --from` on the other host",
                _ => "the receiver to go on",
            };
            match self.wait_until_taken(server, &[cue.id()], awaited) {
                // The receiver may have left without a word, and has all that it needs.
                _ if run > programme.runs => break,
                outcome => outcome?,
            }
            drop(earlier);
            let mut player = Player::new(domain, script)?;
            self.wait_until_taken(server, &player.present(), "the receiver to take the flows")?;
            let flows = programme.trace.lives.len() as u32;
            self.interrupt.sleep(SETTLE + SETTLE_EACH * flows)?;
            (self.progress)(Progress::Playing(run, programme.runs));
            let stamps = mail::encode_stamps(&player.play(&self.interrupt)?);
            let stamps = mail::post(domain, mail::stamps_id(script), &script.group(), &stamps)?;
            earlier = (stamps, Some(player));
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
