//! Threads that sleep on the commit words of many source flows, and tell the link which have moved.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use grainline::os::{futex, spawn_without_signals};
use grainline::{FlowId, Reader};
use parking_lot::Mutex;

use super::event_loop::EventLoop;
use crate::{Error, Result};

/// Each sleep costs time for each word, so larger groups would make the cost grow faster than the
/// number of flows.
const GROUP_SIZE: usize = 64;
/// On a link with several groups, commits that follow another within this time are sent together.
/// A wake-up and a packet for each would cost several times what the grains do.
const BATCH_TIME: Duration = Duration::from_millis(1);
/// How long a thread waits for another's batches before it looks whether its group has closed.
const STANDBY: Duration = Duration::from_millis(500);

struct Member {
    flow: FlowId,
    reader: Reader,
    /// The commit word when the flow was last looked at.
    seen: AtomicU32,
}

impl Member {
    fn has_moved(&self) -> bool {
        let word = self.reader.commit_counter().load();
        self.seen.load(Relaxed) != word && self.seen.swap(word, Relaxed) != word
    }
}

struct Group {
    /// `None` once the last member has left, and with it the thread.
    members: Mutex<Option<Vec<Arc<Member>>>>,
    /// Counts changes to the members.
    revision: AtomicU32,
}

impl Group {
    fn revise(&self) {
        self.revision.fetch_add(1, Release);
        futex::wake(&self.revision);
    }

    fn collect_moved(&self, moved: &mut Vec<FlowId>) {
        let members = self.members.lock();
        let members = members.iter().flatten();
        moved.extend(members.filter(|one| one.has_moved()).map(|one| one.flow));
    }

    fn run(&self, link: &Shared) {
        let (mut members, mut moved) = (Vec::new(), Vec::new());
        loop {
            let revision = self.revision.load(Acquire);
            match &*self.members.lock() {
                Some(current) => members.clone_from(current),
                None => return,
            }
            let words = (members.iter())
                .map(|member| (member.reader.commit_counter(), member.seen.load(Relaxed)));
            futex::wait_any(
                words.chain([((&self.revision).into(), revision)]),
                Duration::from_secs(60),
            );
            // Batches may go on for ever, and must not keep the rings of flows that leave.
            members.clear();
            self.collect_moved(&mut moved);
            if link.report(&mut moved) && link.groups.lock().len() > 1 {
                link.send_batches(&mut moved);
            }
        }
    }
}

struct Shared {
    event_loop: Arc<EventLoop>,
    groups: Mutex<Vec<Weak<Group>>>,
    /// Held by the thread that looks at every group.
    batching: Mutex<()>,
}

impl Shared {
    fn report(&self, moved: &mut Vec<FlowId>) -> bool {
        let any = !moved.is_empty();
        if any {
            self.event_loop.touch(moved.drain(..));
        }
        any
    }

    /// Returns once a batch is empty. One thread does the work, and the others wait for it.
    fn send_batches(&self, moved: &mut Vec<FlowId>) {
        let Some(_turn) = self.batching.try_lock() else {
            return drop(self.batching.try_lock_for(STANDBY));
        };
        loop {
            std::thread::sleep(BATCH_TIME);
            self.groups.lock().retain(|group| {
                let group = group.upgrade();
                group.map(|group| group.collect_moved(moved)).is_some()
            });
            if !self.report(moved) {
                return;
            }
        }
    }
}

/// A sender's watching threads.
pub(crate) struct Watchers(Arc<Shared>);

impl Watchers {
    pub fn new(event_loop: Arc<EventLoop>) -> Self {
        Self(Arc::new(Shared {
            event_loop,
            groups: Mutex::default(),
            batching: Mutex::default(),
        }))
    }

    /// Reports every commit from now until the result is dropped.
    pub fn watch(&self, flow: FlowId, reader: Reader) -> Result<Watch> {
        let seen = reader.commit_counter().load().into();
        let member = Arc::new(Member { flow, reader, seen });
        let join = |group: &Arc<Group>| {
            let mut members = group.members.lock();
            let open = members.as_mut().filter(|all| all.len() < GROUP_SIZE);
            open.map(|members| members.push(member.clone())).is_some()
        };
        let mut groups = self.0.groups.lock();
        groups.retain(|group| group.strong_count() > 0);
        if let Some(group) = groups.iter().filter_map(Weak::upgrade).find(join) {
            group.revise();
            return Ok(Watch { group, member });
        }
        let group = Arc::new(Group {
            members: Mutex::new(Some(vec![member.clone()])),
            revision: 0.into(),
        });
        groups.push(Arc::downgrade(&group));
        let (own, link) = (group.clone(), self.0.clone());
        spawn_without_signals("grainline-watch", move || own.run(&link))
            .map_err(Error::system("start a watching thread"))?;
        Ok(Watch { group, member })
    }
}

/// One flow's place in a group.
pub(crate) struct Watch {
    group: Arc<Group>,
    member: Arc<Member>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.group.members.lock().take_if(|members| {
            members.retain(|member| !Arc::ptr_eq(member, &self.member));
            members.is_empty()
        });
        self.group.revise();
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watch")
    }
}
