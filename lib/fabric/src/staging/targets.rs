//! The memory that a receiver's lanes may write to, by key. It does for the memory and stream
//! carriers what registration does for libfabric.

use std::collections::HashMap;
use std::sync::Arc;

use grainline::payload::Region;
use parking_lot::{Condvar, Mutex, RwLock};

/// The key of one grain of a channel. `serial` is not 0.
pub(crate) fn target_key(channel: u32, serial: u32) -> u64 {
    u64::from(channel) << 32 | u64::from(serial)
}

/// A grain's place. Without a region, what is written to it is thrown away.
pub(crate) struct Target(RwLock<Option<Region>>);

impl Target {
    /// Copies `source` to `offset`.
    ///
    /// # Safety
    /// `source` is valid.
    pub unsafe fn write(&self, offset: u64, source: Region) -> Result<(), String> {
        let guard = self.0.read();
        let Some(region) = *guard else { return Ok(()) };
        if offset.saturating_add(source.len() as u64) > region.len() as u64 {
            return Err("the peer sent a write outside its grain".into());
        }
        let part = region.slice(offset as usize, source.len());
        // SAFETY: the caller's promise, and the region is not withdrawn while the guard is held.
        unsafe { part.copy_from(source) }.map_err(|error| error.to_string())
    }
}

#[derive(Default)]
struct Table {
    targets: HashMap<u64, Arc<Target>>,
    /// Withdrawn targets that nobody holds, so that a grain costs no allocation.
    spare: Vec<Arc<Target>>,
    is_closed: bool,
}

impl Table {
    fn get(&self, key: u64) -> Option<Arc<Target>> {
        let whole_channel = || self.targets.get(&(key >> 32 << 32));
        self.targets.get(&key).or_else(whole_channel).cloned()
    }
}

#[derive(Default)]
pub(crate) struct Targets {
    table: Mutex<Table>,
    changed: Condvar,
}

impl Targets {
    /// Lets lanes write to `region` until the result is dropped.
    ///
    /// # Safety
    /// The region stays mapped until then.
    pub unsafe fn expose(self: &Arc<Self>, key: u64, region: Region) -> TargetRegistration {
        self.insert(key, Some(region))
    }

    /// Throws away the writes to any further grain of a channel until the result is dropped.
    pub fn discard(self: &Arc<Self>, channel: u32) -> TargetRegistration {
        self.insert(target_key(channel, 0), None)
    }

    fn insert(self: &Arc<Self>, key: u64, region: Option<Region>) -> TargetRegistration {
        let mut table = self.table.lock();
        let target = table.spare.pop();
        let target = target.unwrap_or_else(|| Arc::new(Target(RwLock::new(None))));
        *target.0.write() = region;
        table.targets.insert(key, target.clone());
        self.changed.notify_all();
        TargetRegistration {
            targets: self.clone(),
            key,
            target,
        }
    }

    #[cfg(any(test, fuzzing))]
    pub fn get(&self, key: u64) -> Option<Arc<Target>> {
        self.table.lock().get(key)
    }

    /// Waits until the key is exposed; `None` once the link has closed.
    pub fn wait(&self, key: u64) -> Option<Arc<Target>> {
        let mut table = self.table.lock();
        while !table.is_closed {
            if let Some(target) = table.get(key) {
                return Some(target);
            }
            self.changed.wait(&mut table);
        }
        None
    }

    pub fn close(&self) {
        self.table.lock().is_closed = true;
        self.changed.notify_all();
    }
}

/// Dropping it waits for a copy that is under way, and lets no further one begin.
pub(crate) struct TargetRegistration {
    targets: Arc<Targets>,
    key: u64,
    target: Arc<Target>,
}

impl Drop for TargetRegistration {
    fn drop(&mut self) {
        *self.target.0.write() = None;
        let mut table = self.targets.table.lock();
        table.targets.remove(&self.key);
        if Arc::strong_count(&self.target) == 1 {
            table.spare.push(self.target.clone());
        }
    }
}
