//! The server's half of a session.

use std::io;
use std::sync::{Arc, mpsc as std_mpsc};
use std::time::Duration;

use grainline_fabric::{Invitation, LinkOptions, Offer};
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::sending::{self, Wake};
use super::state::{Record, State};
use crate::Selection;
use crate::catalog::{Catalog, identity};
use crate::channel::{Inbox, outbox};
use crate::http::{Ends, Stream};
use crate::protocol::{FromPuller, FromServer, TIMEOUTS, connect_timeout};
use crate::sync::blocking;

/// The puller notices a dead link first, and the link has its own heartbeat. This margin only
/// bounds how long a silent puller holds a session.
const PATIENCE: Duration = Duration::from_secs(5);

type Outbox = mpsc::Sender<FromServer>;

pub(super) async fn run(state: Arc<State>, stream: impl Stream, ends: Ends) {
    let (reader, writer) = tokio::io::split(stream);
    let mut inbox = Inbox::new(reader);
    let subscription = match timeout(PATIENCE, inbox.next()).await {
        Ok(Ok(FromPuller::Subscribe(wish))) if wish.selection.fault().is_none() => wish,
        Ok(Err(cause)) if cause.kind() != io::ErrorKind::InvalidData => return,
        _ => {
            return state
                .log
                .warn(format!("refused {}: no valid subscription", ends.remote));
        }
    };
    let silence =
        Duration::from_millis(subscription.timeout_ms).clamp(*TIMEOUTS.start(), *TIMEOUTS.end());
    let options = (state.link.clone())
        .bind(ends.local.ip())
        .timeout(silence)
        .connect_timeout(connect_timeout(silence));
    let record = state.claim(format!("{}/{:08x}", ends.remote.ip(), subscription.tag));

    let (outbox, sending) = outbox(writer);
    let (invite, invited) = oneshot::channel();
    let reason = tokio::select! {
        cause = sending => cause.to_string(),
        reason = listen(inbox, &outbox, invite, silence + PATIENCE) => reason,
        () = announce(&state, &subscription.selection, &outbox) => "the server stopped".into(),
        reason = async {
            let reason = link(&state, &record, options, &outbox, invited).await;
            record.broken(&reason);
            let _ = outbox.send(FromServer::LinkFailed { reason: reason.clone() }).await;
            // The puller hangs up once it has read why.
            tokio::time::sleep(PATIENCE).await;
            reason
        } => reason,
    };
    record.broken(&reason);
}

/// Answers the puller until it leaves, and says why it did.
async fn listen(
    mut inbox: Inbox<impl AsyncRead + Unpin>,
    outbox: &Outbox,
    invite: oneshot::Sender<Invitation>,
    silence: Duration,
) -> String {
    let mut invite = Some(invite);
    loop {
        let step = async {
            match inbox.next().await? {
                FromPuller::Ping => drop(outbox.send(FromServer::Pong).await),
                FromPuller::Invite { invitation } => {
                    let once = invite
                        .take()
                        .ok_or(io::Error::other("a second invitation"))?;
                    let _ = once.send(invitation);
                }
                FromPuller::Subscribe(_) => return Err(io::Error::other("a second subscription")),
                FromPuller::Unknown => {}
            }
            Ok(())
        };
        match timeout(silence, step).await {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => return cause.to_string(),
            Err(_) => return format!("the puller has been silent for {silence:?}"),
        }
    }
}

/// Reports each difference between the catalog and what the puller has been told. A puller that
/// reads slowly gets the latest state, not a backlog.
async fn announce(state: &State, selection: &Selection, outbox: &Outbox) {
    let mut catalog = state.catalog.clone();
    let mut told = Catalog::default();
    let mut listed = Some(FromServer::Listed);
    loop {
        let mut now = catalog.borrow_and_update().clone();
        now.retain(|flow| selection.includes(&flow.summary));
        let gone = told
            .keys()
            .filter(|id| !now.contains_key(id))
            .map(|&id| FromServer::Gone { id });
        let changed = (now.iter())
            .filter(|(id, flow)| told.get(id).is_none_or(|old| !Arc::ptr_eq(old, flow)))
            .map(|(_, flow)| FromServer::Flow { flow: flow.clone() });
        let news: Vec<_> = gone.chain(changed).chain(listed.take()).collect();
        for message in news {
            let _ = outbox.send(message).await;
        }
        told = now;
        if catalog.changed().await.is_err() {
            return;
        }
    }
}

/// Offers a link, and feeds it until it breaks. Dropping the future closes the link.
async fn link(
    state: &Arc<State>,
    record: &Record,
    options: LinkOptions,
    outbox: &Outbox,
    invited: oneshot::Receiver<Invitation>,
) -> String {
    let offering = options.clone();
    match blocking(move || Offer::new(&offering)).await {
        Ok(offer) => {
            let domain = identity(&state.domain);
            let _ = outbox.send(FromServer::Welcome { offer, domain }).await;
        }
        Err(cause) => return cause.to_string(),
    }
    let Ok(invitation) = invited.await else {
        return "no invitation".into();
    };

    let (wake, wakes) = std_mpsc::channel();
    let _stop = StopOnDrop(wake.clone());
    let options = options.on_event(move |event| drop(wake.send(Wake::Link(event))));
    let (state, record) = (state.clone(), record.clone());
    blocking(move || sending::feed(&state, &record, &options, &invitation, &wakes)).await
}

struct StopOnDrop(std_mpsc::Sender<Wake>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Wake::Stop);
    }
}
