//! Threads that sleep on the commit words of many source flows, and tell the link which have moved.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use grainline::raw::{futex_wait_any, futex_wake, spawn_without_signals};
use grainline::{FlowId, Reader};

use super::hub::Hub;
use super::side::Command;
use super::tally::lock;
use crate::{Error, Result};

/// Each sleep costs time for each word, so larger groups would make the cost grow faster than the
/// number of flows.
const GROUP_SIZE: usize = 64;

#[derive(Clone)]
struct Member {
    key: u64,
    flow: FlowId,
    reader: Reader,
    /// The commit word when the flow was last looked at.
    seen: u32,
}

#[derive(Default)]
struct Roll {
    members: Vec<Member>,
    next_key: u64,
    /// The last member has left, and with it the thread.
    is_closed: bool,
}

#[derive(Default)]
struct Group {
    roll: Mutex<Roll>,
    /// Counts changes to the roll.
    revision: AtomicU32,
}

impl Group {
    fn revise(&self) {
        self.revision.fetch_add(1, Release);
        futex_wake(&self.revision);
    }

    fn run(&self, hub: &Hub) {
        let (mut members, mut revision) = (Vec::<Member>::new(), None);
        loop {
            let current = self.revision.load(Acquire);
            if revision.replace(current) != Some(current) {
                let roll = lock(&self.roll);
                if roll.is_closed {
                    return;
                }
                let keep_seen = |member: &Member| {
                    members
                        .iter()
                        .find(|known| known.key == member.key)
                        .unwrap_or(member)
                        .clone()
                };
                members = roll.members.iter().map(keep_seen).collect();
            }
            let mut moved = members.iter_mut().filter_map(|member| {
                let word = member.reader.commit_word().load(Acquire);
                (std::mem::replace(&mut member.seen, word) != word)
                    .then_some(Command::Touch(member.flow))
            });
            if let Some(first) = moved.next() {
                hub.command([first].into_iter().chain(moved));
            }
            let words = members
                .iter()
                .map(|member| (member.reader.commit_word(), member.seen));
            futex_wait_any(
                words.chain([(&self.revision, current)]),
                Duration::from_secs(60),
            );
        }
    }
}

/// A sender's watching threads.
pub(crate) struct Watchers {
    hub: Arc<Hub>,
    groups: Mutex<Vec<Weak<Group>>>,
}

impl Watchers {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self {
            hub,
            groups: Mutex::default(),
        }
    }

    /// Reports every commit from now until the result is dropped.
    pub fn watch(&self, flow: FlowId, reader: Reader) -> Result<Watch> {
        let seen = reader.commit_word().load(Acquire);
        let join = |group: Arc<Group>| {
            let mut roll = lock(&group.roll);
            if roll.is_closed || roll.members.len() == GROUP_SIZE {
                return None;
            }
            roll.next_key += 1;
            let key = roll.next_key;
            roll.members.push(Member {
                key,
                flow,
                reader: reader.clone(),
                seen,
            });
            drop(roll);
            group.revise();
            Some(Watch { group, key })
        };
        let mut groups = lock(&self.groups);
        groups.retain(|group| group.strong_count() > 0);
        loop {
            if let Some(watch) = groups.iter().filter_map(Weak::upgrade).find_map(join) {
                return Ok(watch);
            }
            let (group, hub) = (Arc::new(Group::default()), self.hub.clone());
            groups.push(Arc::downgrade(&group));
            let spawned = spawn_without_signals("grainline-watch", move || group.run(&hub));
            spawned.map_err(|source| Error::System {
                action: "start a watching thread",
                source,
            })?;
        }
    }
}

/// One flow's place in a group.
pub(crate) struct Watch {
    group: Arc<Group>,
    key: u64,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut roll = lock(&self.group.roll);
        roll.members.retain(|member| member.key != self.key);
        roll.is_closed = roll.members.is_empty();
        drop(roll);
        self.group.revise();
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watch")
    }
}
