//! Threads that sleep on the commit words of many source flows, and tell the link which have moved.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use grainline::os::{futex, spawn_without_signals};
use grainline::{FlowId, Reader};
use parking_lot::Mutex;

use super::driver::Driver;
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
struct Members {
    members: Vec<Member>,
    next_key: u64,
    /// The last member has left, and with it the thread.
    is_closed: bool,
}

#[derive(Default)]
struct Group {
    list: Mutex<Members>,
    /// Counts changes to the list.
    revision: AtomicU32,
}

impl Group {
    fn revise(&self) {
        self.revision.fetch_add(1, Release);
        futex::wake(&self.revision);
    }

    fn run(&self, driver: &Driver) {
        let (mut members, mut revision) = (Vec::<Member>::new(), None);
        loop {
            let current = self.revision.load(Acquire);
            if revision.replace(current) != Some(current) {
                let list = self.list.lock();
                if list.is_closed {
                    return;
                }
                let keep_seen = |member: &Member| {
                    members
                        .iter()
                        .find(|known| known.key == member.key)
                        .unwrap_or(member)
                        .clone()
                };
                members = list.members.iter().map(keep_seen).collect();
            }
            let mut moved = members.iter_mut().filter_map(|member| {
                let word = member.reader.commit_counter().load();
                (std::mem::replace(&mut member.seen, word) != word).then_some(member.flow)
            });
            if let Some(first) = moved.next() {
                driver.touch([first].into_iter().chain(moved));
            }
            let words = members
                .iter()
                .map(|member| (member.reader.commit_counter(), member.seen));
            futex::wait_any(
                words.chain([((&self.revision).into(), current)]),
                Duration::from_secs(60),
            );
        }
    }
}

/// A sender's watching threads.
pub(crate) struct Watchers {
    driver: Arc<Driver>,
    groups: Mutex<Vec<Weak<Group>>>,
}

impl Watchers {
    pub fn new(driver: Arc<Driver>) -> Self {
        Self {
            driver,
            groups: Mutex::default(),
        }
    }

    /// Reports every commit from now until the result is dropped.
    pub fn watch(&self, flow: FlowId, reader: Reader) -> Result<Watch> {
        let seen = reader.commit_counter().load();
        let join = |group: Arc<Group>| {
            let mut list = group.list.lock();
            if list.is_closed || list.members.len() == GROUP_SIZE {
                return None;
            }
            list.next_key += 1;
            let key = list.next_key;
            list.members.push(Member {
                key,
                flow,
                reader: reader.clone(),
                seen,
            });
            drop(list);
            group.revise();
            Some(Watch { group, key })
        };
        let mut groups = self.groups.lock();
        groups.retain(|group| group.strong_count() > 0);
        loop {
            if let Some(watch) = groups.iter().filter_map(Weak::upgrade).find_map(join) {
                return Ok(watch);
            }
            let (group, driver) = (Arc::new(Group::default()), self.driver.clone());
            groups.push(Arc::downgrade(&group));
            let spawned = spawn_without_signals("grainline-watch", move || group.run(&driver));
            spawned.map_err(Error::system("start a watching thread"))?;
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
        let mut list = self.group.list.lock();
        list.members.retain(|member| member.key != self.key);
        list.is_closed = list.members.is_empty();
        drop(list);
        self.group.revise();
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watch")
    }
}
