//! The invariants of a session's messages, for property tests and fuzzers. No link is made.

use std::io::ErrorKind;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use grainline::{Definition, FlowId, Rate};
use grainline_property::{Target, assert_printable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};

use super::{Catalog, Failure, FromPuller, FromServer, Hearing, Inbox, Subscription, Upstream};
use crate::catalog::summarize;
use crate::{Selection, SourceState};

/// Each input is taken as all that a server says, and as all that a puller says.
pub const SESSION: Target = Target {
    seeds,
    check: |input| from_server(input) | from_puller(input),
};

fn line(message: &impl Serialize) -> Vec<u8> {
    [serde_json::to_vec(message).unwrap(), vec![b'\n']].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let id = FlowId::from_name("camera");
    let definition = Definition::ancillary(Rate::hz(50)).id(id).build().unwrap();
    let offer = json!({"version": 1, "providers": ["verbs", "tcp"], "rdma_addresses": ["::1"]});
    let flow = line(&json!({"type": "flow", "flow": {
        "summary": summarize(&definition, SourceState::Live), "definition": definition.json(),
        "generation": 1, "commit_batch": 1, "sync_batch": 1, "via": ["a"],
    }}));
    let server = [
        line(&json!({"type": "welcome", "offer": offer, "domain": "a"})),
        flow.clone(),
        line(&FromServer::Listed),
        line(&FromServer::Gone { id }),
        flow,
        line(&FromServer::LinkFailed {
            reason: "no".into(),
        }),
        line(&FromServer::Pong),
    ];
    let subscription = Subscription {
        selection: Selection::none().flow(id).group("a:b"),
        tag: 1,
        timeout_ms: 1000,
    };
    let invite = |location| {
        line(&json!({"type": "invite", "invitation": {
            "version": 1, "provider": "tcp", "lanes": 1, "location": location, "secret": vec![7; 16],
        }}))
    };
    let puller = [
        line(&FromPuller::Subscribe(subscription)),
        invite(json!({"listener": "127.0.0.1:9"})),
        invite(json!({"endpoints": [[1, 2]]})),
        line(&FromPuller::Ping),
    ];
    [&server[..], &puller, &[server.concat(), puller.concat()]].concat()
}

/// Hands on each message, which must survive being written again. Says whether all were sound.
fn read<T: Serialize + DeserializeOwned>(input: &[u8], mut handle: impl FnMut(T)) -> bool {
    let mut inbox = Inbox::new(input);
    loop {
        let polled = pin!(inbox.next::<T>()).poll(&mut Context::from_waker(Waker::noop()));
        match polled {
            Poll::Ready(Ok(message)) => {
                let written = line(&message);
                assert_eq!(
                    line(&serde_json::from_slice::<T>(&written).unwrap()),
                    written
                );
                handle(message);
            }
            Poll::Ready(Err(error)) => {
                assert_printable(&error);
                return error.kind() == ErrorKind::UnexpectedEof;
            }
            Poll::Pending => unreachable!("a slice is always ready"),
        }
    }
}

/// The keeper sees no flow before the listing is complete, and then exactly those not withdrawn.
fn from_server(input: &[u8]) -> bool {
    let (upstream, mut first_listing) = (Upstream::default(), Catalog::default());
    let (faults, mut fault) = mpsc::channel(1);
    let mut hearing = Hearing {
        upstream: &upstream,
        identity: "b",
        welcome: Some(oneshot::channel().0),
        listed: watch::channel(false).0,
        faults,
    };
    let (mut expected, mut is_listed) = (std::collections::BTreeSet::new(), false);
    read(input, |message: FromServer| {
        let added = match &message {
            FromServer::Flow { flow } => Some(flow.summary.id),
            _ => None,
        };
        if let FromServer::Gone { id } = &message {
            expected.remove(id);
        }
        is_listed |= matches!(message, FromServer::Listed);
        match hearing.hear(message, &mut first_listing) {
            Ok(()) => expected.extend(added),
            Err(Failure::Transient(why) | Failure::Rejected(why)) => assert_printable(&why),
        }
        if let Ok(why) = fault.try_recv() {
            assert_printable(&why);
        }
        let shown = expected.iter().filter(|_| is_listed);
        assert!(upstream.update(|view| view.catalog.keys().eq(shown)));
    })
}

fn from_puller(input: &[u8]) -> bool {
    read(input, |message| {
        if let FromPuller::Invite { invitation } = message {
            assert!(format!("{invitation:?}").contains("secret: hidden"));
        }
    })
}

#[test]
fn messages_keep_their_invariants() {
    SESSION.test(2000);
}
