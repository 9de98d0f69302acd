//! The invariants of what this crate parses, for property tests and fuzzers. No socket is opened.

use std::net::SocketAddr;
use std::sync::Arc;

use grainline::{Definition, FlowId, Rate};
use grainline_property::Target;
use serde_json::{Value, json};

use crate::host_table::HostTable;
use crate::messages::{Change, Reply, Request, Update};
use crate::route::{Contents, plan};
use crate::{Take, peers};

/// Lines that are taken as another node's updates, and as takes of the flows that those list.
pub const MESSAGES: Target = Target {
    seeds: messages,
    check: check_messages,
};

/// A file of routes.
pub const ROUTES: Target = Target {
    seeds: files,
    check: check_file,
};

fn video(name: &str) -> Definition {
    let builder = Definition::video(96, 8, Rate::hz(50)).id(FlowId::from_name(name));
    builder.label(name).group(name, "Video").build().unwrap()
}

fn files() -> Vec<Vec<u8>> {
    let source = json!({"flow": video("A").id(), "via": "a:1", "name": "A", "host": "studio"});
    let definition: Value = serde_json::from_str(video("Out").json()).unwrap();
    let later = json!([{"at": 2, "source": source, "return_after_ms": 5}, {"at": 1}]);
    let route = json!({"definition": definition, "backup": source, "scheduled": later});
    let file = json!({"version": 1, "routes": [route], "withheld": [video("B").id()]});
    vec![file.to_string().into()]
}

/// What is loaded is saved as a file that loads the same.
fn check_file(input: &[u8]) -> bool {
    let saved = Contents::parse(input).map(|contents| contents.text());
    saved.is_ok_and(|saved| {
        assert_eq!(Contents::parse(saved.as_bytes()).unwrap().text(), saved);
        true
    })
}

fn messages() -> Vec<Vec<u8>> {
    let flow = |name| {
        let (id, hint) = (FlowId::from_name(name), format!("{name}:Video"));
        let summary = json!({"id": id, "label": name, "media_type": "", "rate": "",
            "group_hints": [hint], "state": "live"});
        json!({"type": "flow", "flow": {"summary": summary, "definition": video(name).json(),
            "generation": 1, "commit_batch": 1, "sync_batch": 1, "intermittent": false, "via": []}})
    };
    let route = json!({"destination": video("B").id(), "label": "B", "group_hints": [], "host": "",
        "source": {"flow": video("Out").id()}, "scheduled": [], "on_air": "main",
        "is_switching": false, "failovers": 0});
    let take = |to, from, backup: Option<&str>| {
        let mut take = Take::new(to, from);
        take.backup = backup.map(Into::into);
        json!(Request::Change(Change::Take(take)))
    };
    let peers = Arc::new(vec![("b".into(), SocketAddr::from(([127, 0, 0, 1], 1)))]);
    let lines = [
        flow("A"),
        flow("B"),
        json!({"type": "routes", "routes": [route], "withheld": [video("A").id()]}),
        json!(Update::Peers { peers }),
        take("Out", "A", Some("A@a:1")),
        take("Out:Video", "B", None),
        take("New", "A:Video", Some("B")),
        json!(Update::FlowGone {
            id: video("A").id()
        }),
        json!(Reply::Part("{}".into())),
    ];
    vec![String::from_iter(lines.map(|line| format!("{line}\n"))).into()]
}

/// A listed flow is found at its host. A take gives no destination itself as a source, and no two
/// destinations one id.
fn check_messages(input: &[u8]) -> bool {
    let (hosts, ours) = (HostTable::default(), video("Out"));
    input.split_inclusive(|&byte| byte == b'\n').all(|line| {
        if let Ok(update) = serde_json::from_slice(line) {
            let _ = hosts.edit("a", |listing| peers::change(listing, update));
            assert!((hosts.network().flows.iter()).all(|flow| hosts.locate(flow.id).is_some()));
        } else if let Ok(Request::Change(Change::Take(take))) = serde_json::from_slice(line) {
            let planned = plan(&take, &[&ours], &hosts.network()).unwrap_or_default();
            for (at, one) in planned.iter().enumerate() {
                let id = one.definition.id();
                assert!(one.feed.sources().all(|source| source.flow != id));
                assert!(
                    planned[..at]
                        .iter()
                        .all(|other| other.definition.id() != id)
                );
            }
        } else {
            return serde_json::from_slice::<Request>(line).is_ok()
                || serde_json::from_slice::<Reply>(line).is_ok();
        }
        true
    })
}

#[test]
fn messages_keep_their_invariants() {
    MESSAGES.test(1000);
}

#[test]
fn files_keep_their_invariants() {
    ROUTES.test(1000);
}
