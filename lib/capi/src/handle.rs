//! Handles that can be checked.
//!
//! C sees a pointer, but a handle is a number: a kind, and a key in that kind's table. Nothing is ever
//! read through it, so a stale, foreign or made-up value is simply not found. A look-up takes no
//! lock, and pins the value so that another thread's release cannot free it during a call.

use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ptr;
use std::sync::LazyLock;

use sharded_slab::{Config, Entry, Slab};

use crate::error::{Failure, Outcome};
use crate::status::MXL_ERR_UNKNOWN;

// The lowest three bits stay clear, since bindings expect pointers to be aligned.
const KEY_SHIFT: u32 = 3;
const KIND_SHIFT: u32 = 56;

/// Keys that fit between the two shifts.
pub struct Keys;

impl Config for Keys {
    const MAX_PAGES: usize = 12;
    const RESERVED_BITS: usize = (usize::BITS - KIND_SHIFT + KEY_SHIFT) as usize;
}

/// A value that stays alive, even if its handle is released meanwhile.
pub type Pinned<T> = Entry<'static, T, Keys>;

/// A handle's top byte. No address has one of these, so the reference's handles are refused too.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    Instance = 0x61,
    Reader,
    Writer,
    SyncGroup,
    FabricsInstance,
    FabricsTarget,
    FabricsTargetInfo,
    FabricsInitiator,
    Group,
    Exchange,
}

/// What C holds in place of a `T`.
#[repr(transparent)]
pub struct Handle<T>(*mut c_void, PhantomData<fn() -> T>);

// SAFETY: the pointer is a number, and is never dereferenced.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub const NULL: Self = Self(ptr::null_mut(), PhantomData);

    fn new(kind: Kind, key: usize) -> Self {
        let bits = (kind as usize) << KIND_SHIFT | key << KEY_SHIFT;
        Self(ptr::without_provenance_mut(bits), PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    fn key(self) -> usize {
        (self.0.addr() % (1 << KIND_SHIFT)) >> KEY_SHIFT
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// The live values of one kind of handle.
pub struct Table<T> {
    kind: Kind,
    values: LazyLock<Slab<T, Keys>>,
}

impl<T> Table<T> {
    pub const fn new(kind: Kind) -> Self {
        Self {
            kind,
            values: LazyLock::new(Slab::new_with_config),
        }
    }

    pub fn insert(&self, value: T) -> Outcome<Handle<T>> {
        let key = self.values.insert(value).ok_or(Failure::fixed(
            MXL_ERR_UNKNOWN,
            "too many handles of this kind are in use; release some",
        ))?;
        Ok(Handle::new(self.kind, key))
    }

    /// The value behind `handle`, unless that is NULL, released, of another kind or made up.
    #[inline]
    pub fn get(&'static self, handle: Handle<T>) -> Option<Pinned<T>> {
        (handle == Handle::new(self.kind, handle.key())).then(|| self.values.get(handle.key()))?
    }

    /// Ends `handle`. Its value is dropped with the last pin, which may be the one returned.
    pub fn remove(&'static self, handle: Handle<T>) -> Option<Pinned<T>> {
        self.get(handle)
            .filter(|_| self.values.remove(handle.key()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::thread;

    use super::*;

    fn table<T>(kind: Kind) -> &'static Table<T> {
        Box::leak(Box::new(Table::new(kind)))
    }

    #[test]
    fn only_a_live_handle_of_the_right_kind_is_found() {
        let (readers, writers) = (table(Kind::Reader), table(Kind::Writer));
        let (reader, writer) = (readers.insert(1).unwrap(), writers.insert(2).unwrap());
        assert_eq!(readers.get(reader).as_deref(), Some(&1));
        assert!(readers.get(writer).is_none());
        assert!(readers.get(Handle::NULL).is_none());
        for bit in 0..usize::BITS {
            let damaged = Handle(reader.0.map_addr(|bits| bits ^ 1 << bit), PhantomData);
            assert!(readers.get(damaged).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn a_released_handle_stays_dead_when_its_slot_is_reused() {
        let table = table(Kind::Reader);
        let old = table.insert(1).unwrap();
        assert!(table.remove(old).is_some());
        let new = table.insert(2).unwrap();
        assert!(table.get(old).is_none() && table.remove(old).is_none());
        assert_eq!(table.get(new).as_deref(), Some(&2));
    }

    #[test]
    fn a_pin_outlasts_the_release() {
        let (table, value) = (table(Kind::Reader), Arc::new(()));
        let handle = table.insert(value.clone()).unwrap();
        let pin = table.get(handle).unwrap();
        table.remove(handle);
        assert!(table.get(handle).is_none());
        assert_eq!(Arc::strong_count(&value), 2);
        drop(pin);
        assert_eq!(Arc::strong_count(&value), 1);
    }

    #[test]
    fn a_table_holds_65536_handles_and_refuses_when_it_is_full() {
        let table = table(Kind::Reader);
        let handles: Vec<_> = (0..1 << 20).map_while(|n| table.insert(n).ok()).collect();
        assert!((1 << 16..1 << 20).contains(&handles.len()));
        assert_eq!(table.remove(handles[40_000]).as_deref(), Some(&40_000));
        assert!(table.insert(0).is_ok());
    }

    #[test]
    fn racing_releases_drop_each_value_once() {
        let (table, value) = (table(Kind::Reader), Arc::new(()));
        let handles: Vec<_> = (0..20_000)
            .map(|n| table.insert((n, value.clone())).unwrap())
            .collect();
        let release_all = || {
            let released = handles.iter().enumerate().filter(|&(n, &handle)| {
                assert!(table.get(handle).is_none_or(|pin| pin.0 == n));
                table.remove(handle).is_some()
            });
            released.count()
        };
        let released: usize = thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(release_all));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert!(released >= handles.len());
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
