//! Gives each client of a node a thread, which takes its requests and sends the answers.

use std::sync::Arc;

use grainline::FlowId;
use grainline_session::Session;

use crate::context::spawn;
use crate::messages::{HEARTBEAT, Reply, Request, proof_name};
use crate::requests::Rights;
use crate::state::NodeState;
use crate::{Error, Result};

/// On the port, and as many in the domain, so that neither can keep the other out.
const MAX_CLIENTS: usize = 1024;
/// Of each part of an answer, which JSON's escaping can make six times as long.
const PART_BYTES: usize = 512 << 10;

const NOT_A_WRITER: &str = "changing routes takes the right to write in the domain";

/// The clients that have come in one way.
#[derive(Default)]
pub(crate) struct ClientSessions {
    /// Each client's thread holds a clone.
    running: Arc<()>,
}

impl ClientSessions {
    pub fn count(&self) -> usize {
        Arc::strong_count(&self.running) - 1
    }

    /// `rights` is none for a client that came through the domain.
    pub fn admit(
        &self,
        state: Arc<NodeState>,
        session: Session<Request, Reply>,
        rights: Option<Rights>,
    ) {
        if self.count() >= MAX_CLIENTS {
            let why = format!("it has {MAX_CLIENTS} clients already");
            return drop(session.send(Reply::End(Err(Error::Unavailable(why)))));
        }
        let running = self.running.clone();
        let _ = spawn("node-client", move || {
            let _ = serve(&state, &session, rights);
            drop((state, session, running));
        });
    }
}

fn serve(
    state: &NodeState,
    session: &Session<Request, Reply>,
    rights: Option<Rights>,
) -> Result<()> {
    let secret = FlowId::random();
    let proof = state.context.domain.path().join(proof_name(secret));
    session.set_heartbeat(HEARTBEAT);
    session.send(Reply::Welcome { secret })?;
    while !state.stop.is_raised() {
        let Some(request) = session.recv_timeout(HEARTBEAT / 4)? else {
            continue;
        };
        let rights = rights.unwrap_or_else(|| match proof.symlink_metadata() {
            Ok(_) => Rights::ThisNode,
            Err(_) => Rights::ReadOnly(NOT_A_WRITER),
        });
        let answer = state.answer(request, rights);
        if rights == Rights::ThisNode {
            // In case the client has been killed meanwhile.
            let _ = std::fs::remove_file(&proof);
        }
        let mut rest = answer.as_deref().unwrap_or_default();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            session.send(Reply::Part(part.into()))?;
            rest = after;
        }
        session.send(Reply::End(answer.map(drop)))?;
    }
    Ok(())
}
